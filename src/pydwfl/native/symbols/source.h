/* Inlined calls and source lines by address. Each unit and each function is indexed when first needed. */
#pragma once
#include "elfutils/libdw_info.h"

/* Zero is unknown. The strings are libdw's, as integers so that Python can take them in bulk. */
typedef struct {
    uintptr_t directory; /* of the compilation */
    uintptr_t file;
    uintptr_t line;
} pd_source_line;

typedef struct {
    Dwarf_Die function;
    uint32_t caller; /* the inlined call that holds this one; 0 for the physical function */
    pd_source_line site;
} pd_inlined_call;

typedef struct pd_source_index pd_source_index;

/* NULL if there is no memory. Both are borrowed; `folder` is as for pd_dwarf_full_unit. */
pd_source_index *pd_source_create(Dwarf *dwarf, const char *folder);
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
