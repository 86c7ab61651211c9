/* Hash functions, and the operations on a pd_index, which uses open addressing. */
#pragma once
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "common/index.h"

#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

static inline uint64_t mixed(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * GOLDEN_RATIO;
    return hash ^ hash >> 32;
}

/* A quicker hash, of a few bits. */
static inline uint64_t top_bits(uint64_t word, unsigned count)
{
    return word * GOLDEN_RATIO >> (64 - count);
}

static inline uint32_t hash_of_bytes(uint64_t hash, const void *bytes, size_t size)
{
    uint64_t word;
    size_t at = 0;
    for (; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, (const char *)bytes + at, sizeof word);
        hash = mixed(hash, word);
    }
    for (word = 0; at < size; at++)
        word = word << 8 | ((const unsigned char *)bytes)[at];
    return (uint32_t)mixed(mixed(hash, size), word);
}

static inline void index_place(pd_index *index, pd_index_slot entry)
{
    uint32_t at = entry.hash;
    while (index->slots[at & (index->size - 1)].number)
        at++;
    index->slots[at & (index->size - 1)] = entry;
}

/* Indexes the array's next item. False when out of memory. */
static inline bool index_add(pd_index *index, uint32_t hash)
{
    if (index->used >= index->size / 2) {
        pd_index larger = {.size = index->size ? 2 * index->size : 1024, .used = index->used};
        if (!larger.size || !(larger.slots = calloc(larger.size, sizeof *larger.slots)))
            return false;
        for (uint32_t i = 0; i < index->size; i++)
            if (index->slots[i].number)
                index_place(&larger, index->slots[i]);
        free(index->slots);
        *index = larger;
    }
    index_place(index, (pd_index_slot){hash, ++index->used});
    return true;
}

static inline void index_prefetch(const pd_index *index, uint32_t hash)
{
    if (index->size)
        __builtin_prefetch(&index->slots[hash & (index->size - 1)]);
}

/* The number of the next item with this hash, or 0. `at` starts as the hash. */
static inline uint32_t index_next(const pd_index *index, uint32_t hash, uint32_t *at)
{
    while (index->size) {
        pd_index_slot slot = index->slots[(*at)++ & (index->size - 1)];
        if (!slot.number || slot.hash == hash)
            return slot.number;
    }
    return 0;
}
