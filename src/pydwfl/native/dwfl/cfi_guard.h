/* Keeps corrupt call frame information from costing more than its own function. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    bool is_eh_frame; /* else .debug_frame */
    bool is_big_endian;
    unsigned address_size;
} pd_cfi_format;

/* libdw sizes a row by its highest register number, up to 2 GB, and copies it for each remembered state.
 * This overwrites each instruction that asks for far too much with one that libdw rejects. */
void pd_cfi_defuse(uint8_t *table, size_t size, pd_cfi_format format);
