/* Samples added up by stack. A stack is a context and a list of frames, all of them plain numbers here. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "common/index.h"

typedef struct {
    uint64_t samples, period;
    uint64_t start; /* in `frames`, innermost first */
    uint32_t depth, context;
} pd_total;

/* An entry as a pickled Profile holds it, in the host's byte order. This is a file format: never change it. */
typedef struct {
    uint64_t samples, period, start;
    uint32_t depth, context;
} pd_stored_total;

typedef struct {
    pd_total *entries;
    size_t count, capacity;
    uint32_t *frames;
    size_t frame_count, frame_capacity;
    pd_index index;
    uint32_t latest; /* the number of the entry that was last added to */
} pd_totals;

/* Context n becomes contexts[n], and frame n becomes frames[starts[n]] up to frames[starts[n + 1]].
 * Without `starts` it becomes frames[n]. */
typedef struct {
    const uint32_t *contexts, *starts, *frames;
    uint32_t *entries; /* if set, receives the new number of each entry */
} pd_renumbering;

enum { PD_LARGEST_GROUP = 32 };

void pd_totals_clear(pd_totals *totals);

/* These five return false when out of memory. */
bool pd_totals_add(pd_totals *totals, uint32_t context, const uint32_t *frames, uint32_t depth,
                   uint64_t samples, uint64_t period);
bool pd_totals_add_group(pd_totals *totals, const pd_total *group, size_t count, const uint32_t *frames);
bool pd_totals_merge(pd_totals *totals, const pd_totals *other, const pd_renumbering *renumbering);
bool pd_totals_copy(pd_totals *totals, const pd_totals *other);
bool pd_totals_load(pd_totals *totals, const pd_stored_total *stored, size_t count, const uint32_t *frames);

/* `stored` must have room for every entry. */
void pd_totals_store(const pd_totals *totals, pd_stored_total *stored);

/* Orders by context, then by frames from the outermost. The index is left stale, so nothing may be added. */
void pd_totals_sort(pd_totals *totals);
