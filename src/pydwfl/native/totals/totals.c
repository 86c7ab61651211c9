#define _GNU_SOURCE /* qsort_r */
#include "totals/totals.h"

#include "common/internal/grow.h"
#include "common/internal/hashing.h"

void pd_totals_clear(pd_totals *totals)
{
    free(totals->entries);
    free(totals->frames);
    free(totals->index.slots);
    *totals = (pd_totals){0};
}

/* Reserves `depth` frames after the last stack. A second call with the same depth returns the same place. */
static uint32_t *room_for(pd_totals *totals, size_t depth)
{
    uint32_t *frames = grown(totals->frames, &totals->frame_capacity, totals->frame_count + depth, sizeof *frames);
    if (!frames)
        return NULL;
    totals->frames = frames;
    return frames + totals->frame_count;
}

static bool add_hashed(pd_totals *totals, pd_total added, const uint32_t *frames, uint32_t hash)
{
    size_t size = added.depth * sizeof *frames;
    for (uint32_t at = hash, number; (number = index_next(&totals->index, hash, &at));) {
        pd_total *entry = &totals->entries[number - 1];
        if (entry->context == added.context && entry->depth == added.depth &&
            (!size || memcmp(totals->frames + entry->start, frames, size) == 0)) {
            entry->samples += added.samples;
            entry->period += added.period;
            totals->latest = number - 1;
            return true;
        }
    }
    pd_total *entries = grown(totals->entries, &totals->capacity, totals->count + 1, sizeof *entries);
    if (entries)
        totals->entries = entries;
    uint32_t *room = room_for(totals, added.depth);
    if (!entries || !room || !index_add(&totals->index, hash))
        return false;
    if (size)
        memmove(room, frames, size);
    added.start = totals->frame_count;
    totals->latest = (uint32_t)totals->count;
    entries[totals->count++] = added;
    totals->frame_count += added.depth;
    return true;
}

static uint32_t hash_of(const pd_total *entry, const uint32_t *frames)
{
    return hash_of_bytes(entry->context, frames, entry->depth * sizeof *frames);
}

bool pd_totals_add(pd_totals *totals, uint32_t context, const uint32_t *frames, uint32_t depth,
                   uint64_t samples, uint64_t period)
{
    pd_total added = {samples, period, 0, depth, context};
    return add_hashed(totals, added, frames, hash_of(&added, frames));
}

/* Finding a stack takes three dependent loads (slot, entry, frames), and each misses the cache. Prefetching each
 * level for the whole group lets those misses overlap. */
bool pd_totals_add_group(pd_totals *totals, const pd_total *group, size_t count, const uint32_t *frames)
{
    uint32_t hashes[PD_LARGEST_GROUP], likely[PD_LARGEST_GROUP];
    for (size_t i = 0; i < count; i++)
        index_prefetch(&totals->index, hashes[i] = hash_of(&group[i], frames + group[i].start));
    for (size_t i = 0; i < count; i++)
        if ((likely[i] = index_next(&totals->index, hashes[i], &(uint32_t){hashes[i]})))
            __builtin_prefetch(&totals->entries[likely[i] - 1]);
    for (size_t i = 0; i < count; i++)
        if (likely[i]) {
            const pd_total *entry = &totals->entries[likely[i] - 1];
            __builtin_prefetch(totals->frames + entry->start);
            __builtin_prefetch(totals->frames + entry->start + entry->depth);
        }
    for (size_t i = 0; i < count; i++)
        if (!add_hashed(totals, group[i], frames + group[i].start, hashes[i]))
            return false;
    return true;
}

static bool add_renumbered(pd_totals *totals, pd_total entry, const uint32_t *frames,
                           const pd_renumbering *renumbering)
{
    const uint32_t *starts = renumbering->starts;
    size_t depth = starts ? 0 : entry.depth;
    for (uint32_t i = 0; starts && i < entry.depth; i++)
        depth += starts[frames[i] + 1] - starts[frames[i]];
    uint32_t *room = depth <= UINT32_MAX ? room_for(totals, depth) : NULL, *next = room;
    if (!room)
        return false;
    for (uint32_t i = 0; i < entry.depth; i++) {
        if (!starts)
            *next++ = renumbering->frames[frames[i]];
        else
            for (uint32_t at = starts[frames[i]], end = starts[frames[i] + 1]; at < end; at++)
                *next++ = renumbering->frames[at];
    }
    return pd_totals_add(totals, renumbering->contexts[entry.context], room, (uint32_t)depth, entry.samples,
                         entry.period);
}

bool pd_totals_merge(pd_totals *totals, const pd_totals *other, const pd_renumbering *renumbering)
{
    for (size_t n = 0; n < other->count; n++) {
        if (!add_renumbered(totals, other->entries[n], other->frames + other->entries[n].start, renumbering))
            return false;
        if (renumbering->entries)
            renumbering->entries[n] = totals->latest;
    }
    return true;
}

bool pd_totals_copy(pd_totals *totals, const pd_totals *other)
{
    for (size_t n = 0; n < other->count; n += PD_LARGEST_GROUP) {
        size_t count = other->count - n < PD_LARGEST_GROUP ? other->count - n : PD_LARGEST_GROUP;
        if (!pd_totals_add_group(totals, other->entries + n, count, other->frames))
            return false;
    }
    return true;
}

bool pd_totals_load(pd_totals *totals, const pd_stored_total *stored, size_t count, const uint32_t *frames)
{
    for (; count; count--, stored++)
        if (!pd_totals_add(totals, stored->context, frames + stored->start, stored->depth, stored->samples,
                           stored->period))
            return false;
    return true;
}

void pd_totals_store(const pd_totals *totals, pd_stored_total *stored)
{
    for (size_t n = 0; n < totals->count; n++) {
        const pd_total *entry = &totals->entries[n];
        stored[n] = (pd_stored_total){entry->samples, entry->period, entry->start, entry->depth, entry->context};
    }
}

static int compare(const void *left, const void *right, void *all_frames)
{
    const pd_total *a = left, *b = right;
    const uint32_t *frames = all_frames;
    if (a->context != b->context)
        return a->context < b->context ? -1 : 1;
    for (uint32_t i = a->depth, j = b->depth; i && j; i--, j--)
        if (frames[a->start + i - 1] != frames[b->start + j - 1])
            return frames[a->start + i - 1] < frames[b->start + j - 1] ? -1 : 1;
    return (a->depth > b->depth) - (a->depth < b->depth);
}

void pd_totals_sort(pd_totals *totals)
{
    if (totals->count)
        qsort_r(totals->entries, totals->count, sizeof *totals->entries, compare, totals->frames);
}
