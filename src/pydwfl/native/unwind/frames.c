/* The growing columns that hold the frames. */
#include "common/internal/grow.h"
#include "unwind/walk.h"

void pd_walk_clear(pd_walk *walk)
{
    free(walk->frames.sites);
    free(walk->frames.pcs);
    free(walk->frames.sps);
    free(walk->frames.vias);
    walk->frames = (pd_frames){0};
}

static bool make_room(pd_frames *frames)
{
    size_t needed = frames->count + 1, old = frames->capacity, capacities[] = {old, old, old, old};
    void *sites = grown(frames->sites, &capacities[0], needed, sizeof *frames->sites);
    void *pcs = grown(frames->pcs, &capacities[1], needed, sizeof *frames->pcs);
    void *sps = grown(frames->sps, &capacities[2], needed, sizeof *frames->sps);
    void *vias = grown(frames->vias, &capacities[3], needed, sizeof *frames->vias);
    frames->sites = sites ? sites : frames->sites;
    frames->pcs = pcs ? pcs : frames->pcs;
    frames->sps = sps ? sps : frames->sps;
    frames->vias = vias ? vias : frames->vias;
    if (sites && pcs && sps && vias)
        frames->capacity = capacities[0];
    return sites && pcs && sps && vias;
}

bool pd_walk_push(pd_walk *walk, uint32_t site, uint64_t pc, pd_via via)
{
    pd_frames *frames = &walk->frames;
    if (site == PD_NO_SITE || (frames->count == frames->capacity && !make_room(frames)))
        return false;
    frames->sites[frames->count] = walk->site = site;
    frames->pcs[frames->count] = pc;
    frames->sps[frames->count] = 0;
    frames->vias[frames->count++] = (uint8_t)via;
    return true;
}
