/* Lists for indexes that hold many short ones, where grow.h would reserve too much.
 * Zeroed, a list is empty; its owner frees `items`. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define LIST(type) struct { type *items; uint32_t count, capacity; }

/* Adds an item, and says whether there was memory for it. */
#define APPEND(list, ...)                                                                                 \
    ({                                                                                                    \
        void *room = list_with_room((list).items, (list).count, &(list).capacity, sizeof *(list).items); \
        if (room) {                                                                                       \
            (list).items = room;                                                                          \
            (list).items[(list).count++] = __VA_ARGS__;                                                   \
        }                                                                                                 \
        room != NULL;                                                                                     \
    })

static inline void *list_with_room(void *items, uint32_t count, uint32_t *capacity, size_t item_size)
{
    if (count < *capacity)
        return items;
    uint32_t larger = count ? 2 * count : 4;
    size_t size;
    if (larger < count || __builtin_mul_overflow(larger, item_size, &size) || !(items = realloc(items, size)))
        return NULL;
    *capacity = larger;
    return items;
}
