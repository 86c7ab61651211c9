/* Arrays that double. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

/* `array` with room for `needed` items, or null, in which case the old one is still valid. */
static inline void *grown(void *array, size_t *capacity, size_t needed, size_t item_size)
{
    if (needed <= *capacity && array)
        return array;
    if (needed > SIZE_MAX / 2 / item_size)
        return NULL;
    size_t doubled = needed < 8 ? 16 : 2 * needed;
    void *larger = realloc(array, doubled * item_size);
    if (larger)
        *capacity = doubled;
    return larger;
}
