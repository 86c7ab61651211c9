/* The name of a DWARF entry and the scope that it was declared in, to which no entry points. */
#pragma once
#include "elfutils/libdw_info.h"

typedef struct {
    const char *name;
    const char *linkage_name;
    bool is_namespace;
    /* The namespace, class or function around it. Its `addr` is NULL if there is none, or no need for one:
       in C, and where a linkage name says it all. */
    Dwarf_Die scope;
} pd_declaration;

typedef struct pd_scope_index pd_scope_index;

/* NULL if there is no memory. */
pd_scope_index *pd_scopes_create(void);
void pd_scopes_destroy(pd_scope_index *index);
pd_declaration pd_scopes_declaration(pd_scope_index *index, Dwarf_Die die);
