#include "unwind/links.h"

#include "common/internal/hashing.h"

enum { SHARED_FRAMES = 2 };  /* a third is no surer, and is often cut off where frames are large */
enum { LIFETIME = 1 << 14 }; /* of an unused link, in stacks */
enum { FEWEST_SLOTS = 1 << 6, MOST_SLOTS = 1 << 16 };

void pd_links_clear(pd_links *links)
{
    free(links->slots);
    *links = (pd_links){0};
}

/* Hashes the frames just before `end`. A site, unlike a PC, is not mistaken for code later mapped in its place. */
static uint64_t key_of(const pd_links *links, const pd_frames *frames, size_t end)
{
    uint64_t key = mixed(0, links->thread);
    for (size_t frame = end - SHARED_FRAMES; frame < end; frame++)
        key = mixed(mixed(key, frames->sps[frame]), frames->sites[frame]);
    return key | UINT64_C(1) << 63;
}

/* The slot that has the key, or else the empty one where it belongs. */
static pd_link *slot_of(const pd_links *links, uint64_t key)
{
    for (uint64_t at = key;; at++) {
        pd_link *link = &links->slots[at & (links->size - 1)];
        if (link->key == key || !link->key)
            return link;
    }
}

static uint32_t count_younger(const pd_links *links, uint32_t age)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < links->size; i++)
        count += links->slots[i].key && links->clock - links->slots[i].used < age;
    return count;
}

/* Moves the links worth keeping to a table that they fill by a quarter at most. */
static bool make_room(pd_links *links)
{
    uint32_t age = LIFETIME, count, size = FEWEST_SLOTS;
    while ((count = count_younger(links, age)) > MOST_SLOTS / 4)
        age /= 2;
    while (size < 4 * count)
        size *= 2;
    pd_links old = *links;
    pd_link *slots = calloc(size, sizeof *slots);
    if (!slots)
        return false;
    *links = (pd_links){slots, size, count, old.clock, old.thread};
    for (uint32_t i = 0; i < old.size; i++)
        if (old.slots[i].key && old.clock - old.slots[i].used < age)
            *slot_of(links, old.slots[i].key) = old.slots[i];
    free(old.slots);
    return true;
}

static bool remember(pd_links *links, pd_link link)
{
    if (links->count >= links->size / 2 && !make_room(links))
        return false;
    pd_link *slot = slot_of(links, link.key);
    links->count += !slot->key;
    *slot = link;
    return true;
}

bool pd_links_learn(pd_links *links, const pd_frames *frames, uint32_t depth, bool is_complete)
{
    uint32_t now = ++links->clock;
    if (depth <= SHARED_FRAMES)
        return true;
    /* The innermost frame is left out: it has no return address, and other stacks seldom end in it. */
    for (size_t caller = frames->count - depth + 1 + SHARED_FRAMES; caller < frames->count; caller++) {
        uint64_t sp = frames->sps[caller];
        pd_link link = {key_of(links, frames, caller), frames->pcs[caller], sp, frames->sites[caller], now};
        if (sp > frames->sps[caller - 1] && !remember(links, link)) /* so links never form a cycle */
            return false;
    }
    return !is_complete || remember(links, (pd_link){key_of(links, frames, frames->count), 0, 0, PD_NO_SITE, now});
}

static pd_link *link_above(pd_links *links, const pd_frames *frames, size_t end, uint32_t depth)
{
    if (depth < SHARED_FRAMES || !links->count || !frames->sps[end - 1])
        return NULL;
    pd_link *link = slot_of(links, key_of(links, frames, end));
    return link->key && links->clock - link->used < LIFETIME ? link : NULL;
}

bool pd_links_lead_on(pd_links *links, const pd_frames *frames, size_t end, uint32_t depth)
{
    return link_above(links, frames, end, depth);
}

pd_end pd_links_follow(pd_links *links, pd_walk *walk, uint32_t depth)
{
    pd_frames *frames = &walk->frames;
    for (pd_link *link; (link = link_above(links, frames, frames->count, depth)); depth++) {
        link->used = links->clock;
        if (link->site == PD_NO_SITE)
            return PD_STITCHED;
        if (depth >= walk->max_depth)
            return PD_MAX_STACK;
        if (!pd_walk_push(walk, link->site, link->pc, PD_VIA_STITCHED))
            return PD_ENDS;
        frames->sps[frames->count - 1] = link->sp;
    }
    return PD_TRUNCATED;
}
