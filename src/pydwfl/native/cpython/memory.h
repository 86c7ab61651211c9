/* The memory of a running process or of a core, in that target's word size and byte order. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PD_BLOCK_BYTES = 4096, PD_CACHED_BLOCKS = 127 };

typedef struct {
    uint64_t address;
    size_t size;
    const uint8_t *bytes;
} pd_dumped_range;

/* Reads go through a cache of blocks, since a system call costs far more than the bytes that it copies. */
typedef struct {
    int32_t tid;                   /* any living thread of the process */
    const pd_dumped_range *ranges; /* or else a core's memory; the first range that has an address counts */
    size_t range_count;
    size_t word_size;
    bool is_big_endian;

    bool has_failed; /* set by any read that fails, which gives zeros */
    uint64_t block_ends[PD_CACHED_BLOCKS];
    uint8_t blocks[PD_CACHED_BLOCKS][PD_BLOCK_BYTES];
} pd_target_memory;

/* Empties the cache and clears `has_failed`. */
void pd_target_forget(pd_target_memory *memory);

/* The cached byte at an address. The rest of its block follows it, until the next read. */
const uint8_t *pd_target_peek(pd_target_memory *memory, uint64_t address);

void pd_target_read(pd_target_memory *memory, uint64_t address, size_t size, uint8_t *bytes);

/* An unsigned integer of up to 8 bytes. */
uint64_t pd_target_integer(pd_target_memory *memory, uint64_t address, size_t size);
