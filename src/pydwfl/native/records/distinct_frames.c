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

static uint32_t shared_callers(const pd_frames *frames, const pd_row *one, const pd_row *other)
{
    uint32_t i = one->end_frame, j = other->end_frame;
    while (i > one->first_frame && j > other->first_frame && frames->pcs[i - 1] == frames->pcs[j - 1] &&
           frames->sites[i - 1] == frames->sites[j - 1] && frames->vias[i - 1] == frames->vias[j - 1])
        i--, j--;
    return one->end_frame - i;
}

bool pd_distinct_frames_number(pd_distinct_frames *distinct, const pd_batcher *batcher, uint32_t *shared,
                               uint32_t *added, uint32_t *numbers)
{
    const pd_frames *frames = &batcher->walk->frames;
    for (uint32_t n = 0; n < batcher->row_count; n++) {
        const pd_row *row = &batcher->rows[n];
        shared[n] = n ? shared_callers(frames, row, row - 1) : 0;
        added[n] = row->end_frame - row->first_frame - shared[n];
        for (size_t i = row->end_frame - shared[n]; i-- > row->first_frame;) {
            pd_distinct_frame frame = {frames->pcs[i], frames->sites[i], frames->vias[i]};
            uint32_t number = intern_frame(distinct, frame);
            if (!number)
                return false;
            *numbers++ = number - 1;
        }
    }
    return true;
}
