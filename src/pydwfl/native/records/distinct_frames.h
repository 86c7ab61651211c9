/* Numbers the distinct frames of many stacks, so that Python makes the objects for each only once. */
#pragma once
#include "unwind/walk.h"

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

/* Finds or adds each of the walk's frames, and puts its position in `numbers`. False when out of memory. */
bool pd_distinct_frames_number(pd_distinct_frames *distinct, const pd_walk *walk, uint32_t *numbers);
