#include "records/internal/survey.h"

#include <string.h>

#include "common/internal/grow.h"
#include "records/internal/stitch.h"

enum { ALL_COUNTED = 1024, THEN_ONE_IN = 17 }; /* samples */

static bool count_uses(pd_batcher *batcher, const pd_row *row, uint64_t weight)
{
    size_t old = batcher->use_count;
    pd_site_use *uses = grown(batcher->uses, &batcher->use_count, batcher->walk->sites->count, sizeof *uses);
    if (!uses)
        return false;
    batcher->uses = uses;
    memset(uses + old, 0, (batcher->use_count - old) * sizeof *uses);
    const uint32_t *sites = batcher->walk->frames.sites;
    for (uint32_t frame = row->first_frame; frame < row->end_frame; frame++)
        uses[sites[frame]].frames += weight;
    if (row->first_frame < row->end_frame) {
        pd_site_use *last = &uses[sites[row->end_frame - 1]];
        uses[sites[row->first_frame]].leaves += weight;
        last->no_unwind_info += row->end == PD_NO_UNWIND_INFO ? weight : 0;
        last->bad_frame += row->end == PD_BAD_FRAME ? weight : 0;
    }
    return true;
}

/* `highest` is an address that its stack is known to reach. */
static void count_truncated(pd_batcher *batcher, uint64_t highest, uint64_t weight)
{
    const pd_memory *copy = &batcher->walk->memory;
    pd_truncations *truncations = &batcher->truncations;
    uint64_t need = highest > copy->start + copy->size ? highest - copy->start : copy->size + 1;
    uint64_t part = (need - 1) / PD_NEED_STEP;
    truncations->count += weight;
    if (batcher->sample.stack_is_short)
        truncations->short_copies += weight;
    else
        truncations->by_need[part < PD_NEEDS ? part : PD_NEEDS - 1] += weight;
}

static bool is_surveyed(uint64_t ordinal)
{
    return ordinal <= ALL_COUNTED || ordinal % THEN_ONE_IN == 0;
}

bool survey_passes_over(pd_batcher *batcher)
{
    if (is_surveyed(batcher->sample_count + 1))
        return false;
    batcher->sample_count++;
    return true;
}

bool survey_sample(pd_batcher *batcher, const pd_row *row)
{
    uint64_t weight = ++batcher->sample_count <= ALL_COUNTED ? 1 : THEN_ONE_IN;
    if (!is_surveyed(batcher->sample_count))
        return true;
    const pd_walk *walk = batcher->walk;
    uint64_t highest = row->end == PD_TRUNCATED ? walk->frames.sps[row->end_frame - 1] : 0;
    pd_end end = batcher->stitching.is_on ? row->end : stitch_on_trial(batcher, &highest);
    if (row->end == PD_TRUNCATED) {
        count_truncated(batcher, highest > walk->unreadable ? highest : walk->unreadable, weight);
        batcher->truncations.would_stitch += end == PD_STITCHED ? weight : 0;
    }
    return end != PD_ENDS && count_uses(batcher, row, weight);
}
