/* What DWARF calls a function, which may be another of its aliases than the symbol table's best. */
#pragma once
#include "elfutils/libdw_addresses.h"

/* Of the function outside any namespace that holds the address; NULL if there is none. */
const char *pd_source_name(Dwarf *dwarf, uint64_t address);
