/* Numbers the distinct frames of many samples, so that Python makes the objects for each only once. */
#pragma once
#include "records/batcher.h"

typedef struct {
    uint64_t pc;
    uint32_t site, via;
} pd_distinct_frame;

typedef struct {
    pd_distinct_frame *items;
    size_t count, capacity;
    pd_index index;
} pd_distinct_frames;

void pd_distinct_frames_clear(pd_distinct_frames *distinct);

/* Describes each row by how it differs from the one before. It has `shared[row]` of that one's outermost frames, and
 * `added[row]` more, whose positions in `distinct` are the next of `numbers`, outermost first. False when out of
 * memory. */
bool pd_distinct_frames_number(pd_distinct_frames *distinct, const pd_batcher *batcher, uint32_t *shared,
                               uint32_t *added, uint32_t *numbers);
