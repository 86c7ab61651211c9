#include "records/selection.h"

bool pd_ranges_hold(const pd_ranges *ranges, uint64_t number)
{
    for (uint32_t i = 0; i < ranges->count; i++)
        if (ranges->ranges[i].start <= number && number <= ranges->ranges[i].end)
            return true;
    return ranges->count == 0;
}

uint64_t pd_ranges_clip(const pd_ranges *ranges, uint64_t start, uint64_t *end)
{
    if (!ranges->count)
        return *end > start ? *end - start : 0;
    uint64_t inside = 0;
    for (const pd_range *range = ranges->ranges; range < ranges->ranges + ranges->count; range++) {
        uint64_t from = range->start > start ? range->start : start, to = range->end < *end ? range->end : *end;
        if (from < to) {
            inside += to - from;
            start = to;
        }
    }
    *end = start;
    return inside;
}
