/* Keeps libdw from opening files that we have not checked: it would trust any, and block on a FIFO. */
#pragma once
#include "elfutils/libdw_info.h"

/* Sets the dwz file of `dwarf`. If it is NULL, libdw does not look for one either. */
void pd_dwarf_set_dwz(Dwarf *dwarf, Dwarf *dwz);

/* Whether some unit keeps its entries in a .dwo or .dwp file. */
bool pd_dwarf_is_split(Dwarf *dwarf);

/* The root of a unit's entries, which for a skeleton is in its split file if that can be had.
   `folder` is where libdw takes the unit's own file to be, or NULL if it does not know. */
Dwarf_Die pd_dwarf_full_unit(Dwarf_Die *root, const char *folder);

typedef struct {
    Dwarf_CU *unit;
    const char *directory, *name; /* of its .dwo file; either may be NULL */
    bool is_found;                /* there or in a package */
} pd_skeleton;

/* Moves to the next unit that has a split file, or from zeros to the first. False after the last. */
bool pd_dwarf_next_skeleton(Dwarf *dwarf, const char *folder, pd_skeleton *skeleton);
