/* Which samples to keep, by their times and CPUs. Threads and events are selected in the thread contexts. */
#pragma once
#include "unwind/rule.h"

/* Inclusive ranges, in order of their starts. No ranges at all stand for every number. */
typedef struct {
    const pd_range *ranges;
    uint32_t count;
} pd_ranges;

bool pd_ranges_hold(const pd_ranges *ranges, uint64_t number);

/* How much of the span from `start` to `*end` lies in the ranges. Moves `*end` back to where that part ends. */
uint64_t pd_ranges_clip(const pd_ranges *ranges, uint64_t start, uint64_t *end);
