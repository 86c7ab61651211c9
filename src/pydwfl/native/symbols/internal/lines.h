/* A unit's line table, DWARF 2 to 5. Zeroed, it is empty.
 * libdw sorts the rows of all sequences together, which is slow, and mixes discarded code's with the real ones. */
#pragma once
#include "symbols/internal/spans.h"
#include "symbols/source.h"

/* Linkers give discarded code the address 0 or 1. */
enum { LOWEST_REAL_ADDRESS = 2 };

typedef struct {
    uint64_t address;
    uint32_t file, line;
} Row;

typedef struct {
    uint32_t first, end;
} Sequence;

typedef LIST(pd_source_file) Files;

typedef struct {
    Files files;
    LIST(Row) rows;
    LIST(Sequence) sequences;
    Spans spans; /* of the sequences */
} Lines;

/* A damaged table is read up to the damage. */
void lines_read(Lines *lines, const pd_line_sections *sections, uint64_t offset, const char *compilation);
void lines_free(Lines *lines);

pd_source_line lines_at(const Lines *lines, uint64_t address);
pd_source_line lines_in_file(const Lines *lines, uint64_t file, uint64_t line);
