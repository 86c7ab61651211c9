/* Small helpers around a Dwfl, for what would take many calls from Python. */
#pragma once
#include "elfutils/libdwfl.h"

/* With `system_debug_files`, debug files are found by build id under /usr/lib/debug; else never. */
Dwfl *pd_dwfl_begin(bool system_debug_files);

/* Reports an Elf that is already open. The module owns it from here on, even on failure. */
Dwfl_Module *pd_dwfl_report_open_elf(Dwfl *dwfl, const char *name, Elf *elf, Dwarf_Addr start, Dwarf_Addr end);

/* Whether libdw would crash in evaluating the CFI row for `address`. */
bool pd_dwfl_row_is_fatal(Dwfl *dwfl, Dwarf_Addr address);

/* The register that `frame` lacks for finding its return address by the row for `address`; or -1. */
int pd_dwfl_missing_register(Dwfl *dwfl, Dwfl_Frame *frame, Dwarf_Addr address);

/* Reads up to 64 registers. Bit n of the result says that values[n] is known. */
uint64_t pd_dwfl_frame_registers(Dwfl_Frame *frame, const uint16_t *numbers, unsigned count, uint64_t *values);
