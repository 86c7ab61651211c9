/* A recording is far larger than any cache, so the time goes in waiting for memory unless it is asked for early. */
#pragma once
#include <stdint.h>

enum { CACHE_LINE = 64 };

/* For bytes that are read once. The address is only a guess, and need not be mapped. */
static inline void prefetch(const void *base, uint64_t offset, unsigned size)
{
    for (unsigned done = 0; done < size; done += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)offset + done), 0, 0);
}
