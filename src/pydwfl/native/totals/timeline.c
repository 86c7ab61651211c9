#include "totals/timeline.h"

bool pd_timeline_widen(pd_timeline *timeline, uint64_t least_slice_time)
{
    unsigned doublings = 0;
    while (timeline->slice_time << doublings < least_slice_time)
        doublings++;
    if (!doublings)
        return true;
    pd_totals wide = {0}, *narrow = timeline->moments;
    for (const pd_total *moment = narrow->entries; moment < narrow->entries + narrow->count; moment++) {
        uint32_t slice = (uint32_t)((uint64_t)narrow->frames[moment->start] >> doublings);
        if (!pd_totals_add(&wide, moment->context, &slice, 1, moment->samples, moment->period)) {
            pd_totals_clear(&wide);
            return false;
        }
    }
    pd_totals_clear(narrow);
    *narrow = wide;
    timeline->slice_time <<= doublings;
    return true;
}

bool pd_timeline_add(pd_timeline *timeline, uint32_t stack, uint64_t time, uint64_t samples, uint64_t period)
{
    if (timeline->start == UINT64_MAX)
        timeline->start = time;
    uint64_t elapsed = time > timeline->start ? time - timeline->start : 0;
    if (!pd_timeline_widen(timeline, elapsed / PD_MOST_SLICES + 1))
        return false;
    uint32_t slice = (uint32_t)(elapsed / timeline->slice_time);
    return pd_totals_add(timeline->moments, stack, &slice, 1, samples, period);
}

void pd_timeline_moments(const pd_timeline *timeline, pd_moment *out)
{
    const pd_totals *all = timeline->moments;
    for (size_t n = 0; n < all->count; n++) {
        const pd_total *one = &all->entries[n];
        out[n] = (pd_moment){one->context, all->frames[one->start], (double)one->samples, (double)one->period};
    }
}
