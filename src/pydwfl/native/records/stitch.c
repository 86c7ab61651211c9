#include "records/internal/stitch.h"

#include "common/internal/grow.h"

static bool learn(pd_links *links, const pd_walk *walk)
{
    bool is_sound = walk->end == PD_COMPLETE || walk->end == PD_TRUNCATED;
    return !is_sound || pd_links_learn(links, &walk->frames, walk->depth, walk->end == PD_COMPLETE);
}

bool stitch_from_earlier(pd_batcher *batcher)
{
    pd_walk *walk = batcher->walk;
    pd_links *links = batcher->thread->links;
    if (!learn(links, walk))
        return false;
    if (walk->end == PD_TRUNCATED)
        walk->end = (uint8_t)pd_links_follow(links, walk, walk->depth);
    return walk->end != PD_ENDS;
}

bool stitch_keep_open(pd_batcher *batcher)
{
    pd_stitching *stitching = &batcher->stitching;
    pd_open_row *open = grown(stitching->open, &stitching->open_capacity, stitching->open_count + 1, sizeof *open);
    if (!open)
        return false;
    stitching->open = open;
    open[stitching->open_count++] = (pd_open_row){
        .links = batcher->thread->links,
        .row = batcher->row_count,
        .depth = (uint32_t)(batcher->walk->frames.count - batcher->first_user_frame),
        .chain = batcher->copy ? batcher->copy->latest : (pd_copied_chain){0},
    };
    return true;
}

/* Only the last stack in the walk's frames can grow. */
static bool copy_to_end(pd_walk *walk, pd_row *row)
{
    pd_frames *frames = &walk->frames;
    uint32_t first = (uint32_t)frames->count;
    for (uint32_t frame = row->first_frame; frame < row->end_frame; frame++) {
        if (!pd_walk_push(walk, frames->sites[frame], frames->pcs[frame], frames->vias[frame]))
            return false;
        frames->sps[frames->count - 1] = frames->sps[frame];
    }
    row->first_frame = first;
    return true;
}

bool stitch_from_later(pd_batcher *batcher)
{
    pd_walk *walk = batcher->walk;
    size_t count = batcher->stitching.open_count;
    batcher->stitching.open_count = 0;
    for (size_t i = 0; i < count; i++) {
        pd_open_row open = batcher->stitching.open[i];
        pd_row *row = &batcher->rows[open.row];
        if (!pd_links_lead_on(open.links, &walk->frames, row->end_frame, open.depth))
            continue;
        if (!copy_to_end(walk, row))
            return false;
        size_t first_added = walk->frames.count;
        if ((row->end = (uint8_t)pd_links_follow(open.links, walk, open.depth)) == PD_ENDS)
            return false;
        if (batcher->copy && !pd_copy_extend(batcher->copy, batcher->records, &open.chain, walk, first_added))
            return false;
        row->end_frame = (uint32_t)walk->frames.count;
        batcher->samples_by_end[PD_TRUNCATED]--;
        batcher->samples_by_end[row->end]++;
    }
    return !batcher->copy || pd_copy_settle(batcher->copy);
}

pd_end stitch_on_trial(pd_batcher *batcher, uint64_t *highest)
{
    pd_walk *walk = batcher->walk;
    pd_links *links = &batcher->stitching.trial_links;
    links->thread = (uint32_t)batcher->thread->tid;
    if (!learn(links, walk))
        return PD_ENDS;
    if (walk->end != PD_TRUNCATED)
        return walk->end;
    size_t count = walk->frames.count;
    pd_end end = pd_links_follow(links, walk, walk->depth);
    if (walk->frames.count > count && walk->frames.sps[walk->frames.count - 1] > *highest)
        *highest = walk->frames.sps[walk->frames.count - 1];
    walk->frames.count = count;
    return end;
}
