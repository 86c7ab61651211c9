/* The code that each FDE covers. libdw gives only the extent of a row. */
#pragma once
#include "dwfl/cfi_guard.h"

typedef struct {
    uint64_t start, end;
} pd_cfi_function;

/* Lists the FDEs of a table loaded at `address`, sorted by start. With `found` null, only counts them. */
size_t pd_cfi_functions(uint8_t *table, size_t size, pd_cfi_format format, uint64_t address, pd_cfi_function *found);

/* The search table of an .eh_frame_hdr loaded at `address`: pairs of 32-bit distances, to a function and its FDE. */
typedef struct {
    uint8_t *pairs;
    size_t count;
    uint64_t address;
} pd_cfi_index;

/* Like pd_cfi_starts, but reads only the FDEs that the index leads to. */
void pd_cfi_indexed_starts(uint8_t *table, size_t size, pd_cfi_format format, uint64_t address, pd_cfi_index index,
                           const uint64_t *addresses, size_t address_count, uint64_t *starts);

/* For each address, the start of the function among `sorted` that covers it, or 0. */
void pd_cfi_starts(const pd_cfi_function *sorted, size_t count, const uint64_t *addresses, size_t address_count,
                   uint64_t *starts);
