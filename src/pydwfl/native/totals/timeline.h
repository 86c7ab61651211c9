/* When the stacks of some totals were sampled. Time is cut into slices, which widen rather than grow in number. */
#pragma once
#include "totals/totals.h"

enum { PD_MOST_SLICES = 256, PD_NARROWEST_SLICE = 125000 };

typedef struct {
    pd_totals *moments;  /* each has a stack's number for its context, and a slice for its one frame */
    uint64_t slice_time; /* nanoseconds: PD_NARROWEST_SLICE times a power of two */
    uint64_t start;      /* the time of the first sample, or UINT64_MAX before it */
} pd_timeline;

typedef struct {
    double stack, slice, samples, period;
} pd_moment;

/* `out` must have room for all the moments. */
void pd_timeline_moments(const pd_timeline *timeline, pd_moment *out);

/* These two return false when out of memory. */
bool pd_timeline_add(pd_timeline *timeline, uint32_t stack, uint64_t time, uint64_t samples, uint64_t period);
bool pd_timeline_widen(pd_timeline *timeline, uint64_t least_slice_time);
