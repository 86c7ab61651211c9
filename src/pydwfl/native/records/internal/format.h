/* The sizes in perf's format, and loads and stores in a file's byte order. */
#pragma once
#include <string.h>

#include "records/constants.h"
#include "records/layout.h"

enum { HEADER_SIZE = 8, WORD = 8, BRANCH_SIZE = 24 };

#define CONTEXT(name) ((uint64_t)PD_CONTEXT_##name)
#define FIELD(name) (UINT64_C(1) << PD_FIELD_##name)

static inline uint16_t load16(const uint8_t *at, bool swapped)
{
    uint16_t value;
    memcpy(&value, at, sizeof value);
    return swapped ? __builtin_bswap16(value) : value;
}

static inline uint32_t load32(const uint8_t *at, bool swapped)
{
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return swapped ? __builtin_bswap32(value) : value;
}

static inline uint64_t load64(const uint8_t *at, bool swapped)
{
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return swapped ? __builtin_bswap64(value) : value;
}

static inline void store16(uint8_t *at, uint16_t value, bool swapped)
{
    value = swapped ? __builtin_bswap16(value) : value;
    memcpy(at, &value, sizeof value);
}

static inline void store32(uint8_t *at, uint32_t value, bool swapped)
{
    value = swapped ? __builtin_bswap32(value) : value;
    memcpy(at, &value, sizeof value);
}

static inline void store64(uint8_t *at, uint64_t value, bool swapped)
{
    value = swapped ? __builtin_bswap64(value) : value;
    memcpy(at, &value, sizeof value);
}

/* The size of one word for each bit of `mask`. */
static inline uint32_t words_for(uint64_t mask)
{
    return WORD * (uint32_t)__builtin_popcountll(mask);
}
