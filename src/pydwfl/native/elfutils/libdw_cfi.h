/* libdw's call frame information. */
#pragma once
#include "elfutils/libelf.h"

typedef uint64_t Dwarf_Addr;
typedef uint64_t Dwarf_Word;
typedef struct Dwarf Dwarf;
typedef struct Dwarf_CFI_s Dwarf_CFI;
typedef struct Dwarf_Frame_s Dwarf_Frame;

typedef struct {
    uint8_t atom;
    Dwarf_Word number;
    Dwarf_Word number2;
    Dwarf_Word offset;
} Dwarf_Op;

enum { DWARF_CB_OK = 0, DWARF_CB_ABORT = 1 };

int dwarf_cfi_addrframe(Dwarf_CFI *cfi, Dwarf_Addr address, Dwarf_Frame **frame);
int dwarf_frame_info(Dwarf_Frame *frame, Dwarf_Addr *start, Dwarf_Addr *end, bool *is_signal);
int dwarf_frame_cfa(Dwarf_Frame *frame, Dwarf_Op **ops, size_t *count);
int dwarf_frame_register(Dwarf_Frame *frame, int number, Dwarf_Op scratch[3], Dwarf_Op **ops, size_t *count);
