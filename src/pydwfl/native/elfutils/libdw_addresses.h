/* libdw's searches by address. */
#pragma once
#include "elfutils/libdw_info.h"

Dwarf_Die *dwarf_addrdie(Dwarf *dwarf, Dwarf_Addr address, Dwarf_Die *root);
int dwarf_haspc(Dwarf_Die *die, Dwarf_Addr address);
