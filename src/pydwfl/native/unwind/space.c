#include "unwind/space.h"

#include <string.h>

#include "common/internal/grow.h"

pd_space *pd_space_new(void)
{
    return calloc(1, sizeof(pd_space));
}

void pd_space_free(pd_space *space)
{
    free(space->mappings);
    free(space);
}

static bool reserve(pd_space *space, size_t count)
{
    pd_mapping *mappings = grown(space->mappings, &space->capacity, count, sizeof *mappings);
    if (mappings)
        space->mappings = mappings;
    return mappings;
}

bool pd_space_copy(pd_space *copy, const pd_space *space)
{
    if (!reserve(copy, space->count))
        return false;
    for (copy->count = 0; copy->count < space->count; copy->count++) {
        copy->mappings[copy->count] = space->mappings[copy->count];
        copy->mappings[copy->count].binding = 0; /* generated code is each process's own */
    }
    return true;
}

static size_t first_ending_after(const pd_space *space, uint64_t address)
{
    size_t low = 0, high = space->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (space->mappings[middle].end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

pd_mapping *pd_space_first_in(const pd_space *space, uint64_t start, uint64_t end)
{
    size_t index = first_ending_after(space, start);
    return start < end && index < space->count && space->mappings[index].start < end ? &space->mappings[index] : NULL;
}

pd_mapping *pd_space_find(const pd_space *space, uint64_t address)
{
    return pd_space_first_in(space, address, address + 1);
}

/* Clears start..end, keeping what sticks out on either side, and puts `added` there if there is one. */
static bool replace(pd_space *space, uint64_t start, uint64_t end, const pd_mapping *added)
{
    if (start >= end)
        return true;
    size_t first = first_ending_after(space, start), after = first;
    while (after < space->count && space->mappings[after].start < end)
        after++;

    pd_mapping pieces[3];
    size_t count = 0;
    if (first < after && space->mappings[first].start < start) {
        pieces[count] = space->mappings[first];
        pieces[count++].end = start;
    }
    if (added)
        pieces[count++] = *added;
    if (first < after && space->mappings[after - 1].end > end) {
        pieces[count] = space->mappings[after - 1];
        pieces[count].offset += end - pieces[count].start;
        pieces[count++].start = end;
    }
    if (count == 0 && first == after)
        return true;

    size_t total = space->count - (after - first) + count;
    if (!reserve(space, total))
        return false;
    memmove(&space->mappings[first + count], &space->mappings[after], (space->count - after) * sizeof *pieces);
    memcpy(&space->mappings[first], pieces, count * sizeof *pieces);
    space->count = total;
    return true;
}

bool pd_space_map(pd_space *space, uint64_t start, uint64_t end, uint64_t offset, uint32_t key)
{
    return replace(space, start, end, &(pd_mapping){.start = start, .end = end, .offset = offset, .key = key});
}

bool pd_space_unmap(pd_space *space, uint64_t start, uint64_t end)
{
    return replace(space, start, end, NULL);
}
