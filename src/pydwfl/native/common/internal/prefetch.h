/* Prefetching. A recording is far larger than the CPU's caches, so reading it mostly waits for memory. */
#pragma once
#include <stdint.h>

enum { CACHE_LINE = 64 };

/* For bytes that are read once. The address is only a guess, and need not be mapped. */
static inline void prefetch(const void *base, uint64_t offset, unsigned size)
{
    for (unsigned done = 0; done < size; done += CACHE_LINE)
        __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)offset + done), 0, 0);
}
