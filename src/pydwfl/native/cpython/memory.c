#define _GNU_SOURCE
#include "cpython/memory.h"

#include <string.h>
#include <sys/uio.h>

void pd_target_forget(pd_target_memory *memory)
{
    memset(memory->block_ends, 0, sizeof memory->block_ends);
    memory->has_failed = false;
}

/* A range from a file need not fill its first and last block. */
static bool fill_from_ranges(const pd_target_memory *memory, uint64_t start, uint8_t *block)
{
    for (size_t i = 0; i < memory->range_count; i++) {
        const pd_dumped_range *range = &memory->ranges[i];
        uint64_t gap = range->address > start ? range->address - start : 0;
        uint64_t skipped = start + gap - range->address;
        if (gap < PD_BLOCK_BYTES && skipped < range->size) {
            size_t left = range->size - skipped, room = PD_BLOCK_BYTES - gap;
            memset(block, 0, PD_BLOCK_BYTES);
            memcpy(block + gap, range->bytes + skipped, left < room ? left : room);
            return true;
        }
    }
    return false;
}

static bool fill(const pd_target_memory *memory, uint64_t start, uint8_t *block)
{
    if (memory->ranges)
        return fill_from_ranges(memory, start, block);
    struct iovec here = {block, PD_BLOCK_BYTES}, there = {(void *)(uintptr_t)start, PD_BLOCK_BYTES};
    return process_vm_readv(memory->tid, &here, 1, &there, 1, 0) == PD_BLOCK_BYTES;
}

const uint8_t *pd_target_peek(pd_target_memory *memory, uint64_t address)
{
    static const uint8_t zeros[PD_BLOCK_BYTES];
    uint64_t start = address - address % PD_BLOCK_BYTES, end = start + (PD_BLOCK_BYTES - 1);
    size_t slot = address / PD_BLOCK_BYTES % PD_CACHED_BLOCKS;
    if (memory->block_ends[slot] != end) {
        if (memory->has_failed || !fill(memory, start, memory->blocks[slot])) {
            memory->has_failed = true;
            memory->block_ends[slot] = 0;
            return zeros;
        }
        memory->block_ends[slot] = end;
    }
    return &memory->blocks[slot][address - start];
}

void pd_target_read(pd_target_memory *memory, uint64_t address, size_t size, uint8_t *bytes)
{
    for (size_t done = 0, part; done < size; done += part) {
        part = PD_BLOCK_BYTES - (address + done) % PD_BLOCK_BYTES;
        part = part < size - done ? part : size - done;
        memcpy(bytes + done, pd_target_peek(memory, address + done), part);
    }
}

uint64_t pd_target_integer(pd_target_memory *memory, uint64_t address, size_t size)
{
    uint8_t bytes[sizeof(uint64_t)];
    pd_target_read(memory, address, size, bytes);
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | bytes[memory->is_big_endian ? i : size - 1 - i];
    return value;
}
