/* The numbers of perf's format that the C files share, and loads in a file's byte order. */
#pragma once
#include <string.h>

#include "records/layout.h"

enum { HEADER_SIZE = 8, WORD = 8, BRANCH_SIZE = 24 };
enum { RECORD_SAMPLE = 9, RECORD_CALLCHAIN_DEFERRED = 22, FIRST_TOOL_RECORD = 64 };
enum { BRANCH_CALL_STACK = 1 << 11, BRANCH_HW_INDEX = 1 << 17, BRANCH_COUNTERS = 1 << 19 };

/* Markers in a call chain, which say whose addresses follow. */
#define CONTEXT_KERNEL ((uint64_t)-128)
#define CONTEXT_USER ((uint64_t)-512)
#define CONTEXT_DEFERRED ((uint64_t)-640)
#define CONTEXT_GUEST ((uint64_t)-2048)
#define LOWEST_CONTEXT ((uint64_t)-4095)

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

/* The size of one word for each bit of `mask`. */
static inline uint32_t words_for(uint64_t mask)
{
    return WORD * (uint32_t)__builtin_popcountll(mask);
}
