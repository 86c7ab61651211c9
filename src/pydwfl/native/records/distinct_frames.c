#include "records/distinct_frames.h"

#include "common/internal/grow.h"
#include "common/internal/hashing.h"

void pd_distinct_frames_clear(pd_distinct_frames *distinct)
{
    free(distinct->items);
    free(distinct->index.slots);
    *distinct = (pd_distinct_frames){0};
}

/* The frame's position plus one, or 0 when out of memory. */
static uint32_t intern_frame(pd_distinct_frames *distinct, pd_distinct_frame frame)
{
    uint32_t hash = (uint32_t)mixed(mixed(frame.site, frame.pc), frame.via), at = hash, number;
    while ((number = index_next(&distinct->index, hash, &at)))
        if (memcmp(&distinct->items[number - 1], &frame, sizeof frame) == 0)
            return number;
    pd_distinct_frame *items = grown(distinct->items, &distinct->capacity, distinct->count + 1, sizeof *items);
    if (items)
        distinct->items = items;
    if (!items || !index_add(&distinct->index, hash))
        return 0;
    items[distinct->count] = frame;
    return (uint32_t)++distinct->count;
}

bool pd_distinct_frames_number(pd_distinct_frames *distinct, const pd_walk *walk, uint32_t *numbers)
{
    const pd_frames *frames = &walk->frames;
    for (size_t i = 0; i < frames->count; i++) {
        uint32_t number = intern_frame(distinct, (pd_distinct_frame){frames->pcs[i], frames->sites[i], frames->vias[i]});
        if (!number)
            return false;
        numbers[i] = number - 1;
    }
    return true;
}
