#define _GNU_SOURCE /* qsort_r */
#include "output/paths.h"

#include <endian.h>
#include <string.h>

#include "common/internal/grow.h"

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

void pd_paths_clear(pd_paths *paths)
{
    free(paths->items);
    free(paths->steps);
}

static bool add_path(pd_paths *paths, const pd_total *entry, const uint32_t *frames, const pd_path_tables *tables)
{
    size_t depth = 0;
    for (uint32_t i = 0; i < entry->depth; i++)
        depth += tables->starts[frames[i] + 1] - tables->starts[frames[i]];
    uint32_t root = tables->roots[entry->context];
    root = root || depth ? root : tables->filler;
    depth += root != 0;
    uint32_t *steps = grown(paths->steps, &paths->step_capacity, paths->step_count + depth, sizeof *steps);
    if (!steps)
        return false;
    paths->steps = steps;
    uint32_t *next = steps + paths->step_count + (root != 0);
    for (uint32_t i = entry->depth; i > 0; i--)
        for (uint32_t at = tables->starts[frames[i - 1]], end = tables->starts[frames[i - 1] + 1]; at < end; at++)
            *next++ = htole32(pd_use(tables->uses, tables->sites[at]));
    if (root)
        steps[paths->step_count] = htole32(pd_use(tables->uses, root));
    paths->items[paths->count] = (pd_path){.samples = entry->samples,
                                           .period = entry->period,
                                           .start = paths->step_count,
                                           .depth = (uint32_t)depth,
                                           .context = tables->contexts[entry->context],
                                           .number = (uint32_t)paths->count};
    paths->count++;
    paths->step_count += depth;
    return true;
}

bool pd_paths_add(pd_paths *paths, const pd_totals *totals, const pd_path_tables *tables)
{
    pd_path *items = grown(paths->items, &paths->capacity, paths->count + totals->count, sizeof *items);
    if (!items)
        return false;
    paths->items = items;
    for (size_t n = 0; n < totals->count; n++)
        if (!add_path(paths, &totals->entries[n], totals->frames + totals->entries[n].start, tables))
            return false;
    return true;
}

static int compare(const void *left, const void *right, void *all_steps)
{
    const pd_path *a = left, *b = right;
    const uint32_t *steps = all_steps;
    int order = memcmp(steps + a->start, steps + b->start, (a->depth < b->depth ? a->depth : b->depth) * sizeof *steps);
    return order                      ? order
           : a->depth != b->depth     ? ORDER(a->depth, b->depth)
           : a->context != b->context ? ORDER(a->context, b->context)
           : a->samples != b->samples ? ORDER(a->samples, b->samples)
           : a->period != b->period   ? ORDER(a->period, b->period)
                                      : ORDER(a->number, b->number);
}

size_t pd_paths_sort(pd_paths *paths, pd_chain *chains, uint32_t *following, uint32_t *positions)
{
    if (paths->count)
        qsort_r(paths->items, paths->count, sizeof *paths->items, compare, paths->steps);
    size_t count = 0;
    for (size_t n = 0; n < paths->count; n++) {
        const pd_path *path = &paths->items[n];
        const uint32_t *steps = paths->steps + path->start;
        uint32_t shared = 0;
        while (n && shared < path->depth && shared < path[-1].depth && steps[shared] == paths->steps[path[-1].start + shared])
            shared++;
        chains[n] = (pd_chain){path->context, shared, path->depth - shared, (double)path->samples, (double)path->period};
        positions[path->number] = (uint32_t)n;
        memcpy(following + count, steps + shared, (path->depth - shared) * sizeof *steps);
        count += path->depth - shared;
    }
    return count;
}
