/* Inlined calls and source lines by address. Each unit and each function is indexed when first needed. */
#pragma once
#include "elfutils/libdw_info.h"

/* The parts of a source file's path, each relative to those before it. Any may be NULL. */
typedef struct {
    const char *compilation, *directory, *name;
} pd_source_file;

/* Zero is unknown. */
typedef struct {
    uintptr_t file; /* a pd_source_file *, as an integer so that Python can take many at once */
    uintptr_t line;
} pd_source_line;

typedef struct {
    Dwarf_Die function;
    uint32_t caller; /* the inlined call that holds this one; 0 for the physical function */
    pd_source_line site;
} pd_inlined_call;

typedef struct {
    uint8_t *bytes;
    size_t size;
} pd_section;

/* .debug_line and the sections that hold its names. */
typedef struct {
    pd_section line, line_str, str;
    bool is_big_endian;
} pd_line_sections;

typedef struct pd_source_index pd_source_index;

/* NULL if there is no memory. All are borrowed; `folder` is as for pd_dwarf_full_unit. */
pd_source_index *pd_source_create(Dwarf *dwarf, const char *folder, pd_line_sections sections);
void pd_source_destroy(pd_source_index *index);

/* For each address, the id of the innermost inlined call (0 for none) and the line.
   Either output may be NULL, and must otherwise be zeroed. A zero in `is_code` marks padding. */
void pd_source_find(pd_source_index *index, const uint64_t *addresses, const uint8_t *is_code, size_t count,
                    uint32_t *calls, pd_source_line *lines);
/* The function at an address; its `addr` is NULL if there is none, or if `must_inline` and it inlines no call. */
Dwarf_Die pd_source_host(pd_source_index *index, uint64_t address, bool must_inline);
/* `id` must come from this index, and not be 0. The site costs a line table, so it is optional. */
pd_inlined_call pd_source_call(pd_source_index *index, uint32_t id, bool with_site);

/* What describes an address: nothing, a unit whose split file was not read, or a whole unit. */
typedef enum { PD_NO_UNIT, PD_SKELETON_UNIT, PD_WHOLE_UNIT } pd_coverage;

pd_coverage pd_source_coverage(pd_source_index *index, uint64_t address);
