/* Small helpers around a Dwfl, for what would take many calls from Python. */
#pragma once
#include "elfutils/libdwfl.h"

/* Callbacks that never look for a file. */
const Dwfl_Callbacks *pd_dwfl_callbacks(void);

/* Lists the modules. With `found` null, only counts them. */
size_t pd_dwfl_modules(Dwfl *dwfl, Dwfl_Module **found);

void pd_dwfl_set_userdata(Dwfl_Module *module, void *value);

/* Reports an Elf that is already open. The module owns it from here on, even on failure. */
Dwfl_Module *pd_dwfl_report_open_elf(Dwfl *dwfl, const char *name, Elf *elf, Dwarf_Addr start, Dwarf_Addr end);

/* Whether libdw would crash in evaluating the CFI row for `address`. */
bool pd_dwfl_row_is_fatal(Dwfl *dwfl, Dwarf_Addr address);

/* Whether the module's .eh_frame covers `address`, so that libdw will not go on to its .debug_frame. */
bool pd_dwfl_has_eh_row(Dwfl_Module *module, Dwarf_Addr address);

/* Whether the row for `address` is that of a signal trampoline. */
bool pd_dwfl_row_is_signal(Dwfl *dwfl, Dwarf_Addr address);

/* Where the row for `address` has the return address of `frame`, if that is a register plus a constant; or 0. */
Dwarf_Addr pd_dwfl_return_slot(Dwfl *dwfl, Dwfl_Frame *frame, Dwarf_Addr address);

/* The register that `frame` lacks for finding its return address by the row for `address`; or -1. */
int pd_dwfl_missing_register(Dwfl *dwfl, Dwfl_Frame *frame, Dwarf_Addr address);

/* How many bytes are left on the calling thread's stack; SIZE_MAX if that is not known. */
size_t pd_stack_room(void);

/* Reads up to 64 registers. Bit n of the result says that values[n] is known. */
uint64_t pd_dwfl_frame_registers(Dwfl_Frame *frame, const uint16_t *numbers, unsigned count, uint64_t *values);
