/* A hash index into an array that is kept elsewhere. */
#pragma once
#include <stdint.h>

typedef struct {
    uint32_t hash;
    uint32_t number; /* one more than the item's position; 0 in a free slot */
} pd_index_slot;

typedef struct {
    pd_index_slot *slots;
    uint32_t size, used;
} pd_index;
