#include "dwfl/session.h"

#include <stdlib.h>

#include "common/internal/dwarf_ops.h"

#define UNUSED __attribute__((unused))

enum { MOST_FRAME_REGISTERS = 145 }; /* the largest of libdw's backends */

static int hand_over_elf(Dwfl_Module *module UNUSED, void **userdata, const char *name UNUSED,
                         Dwarf_Addr base UNUSED, char **path UNUSED, Elf **elf)
{
    *elf = *userdata;
    *userdata = NULL;
    return -1; /* no descriptor */
}

static int find_no_debug_file(Dwfl_Module *module UNUSED, void **userdata UNUSED, const char *name UNUSED,
                              Dwarf_Addr base UNUSED, const char *path UNUSED, const char *link UNUSED,
                              uint32_t crc UNUSED, char **found UNUSED)
{
    return -1;
}

Dwfl *pd_dwfl_begin(bool system_debug_files)
{
    /* Not dwfl_standard_find_debuginfo, which may start a download in the middle of a walk. */
    static const Dwfl_Callbacks by_build_id = {hand_over_elf, dwfl_build_id_find_debuginfo,
                                               dwfl_offline_section_address, NULL};
    static const Dwfl_Callbacks never = {hand_over_elf, find_no_debug_file, dwfl_offline_section_address, NULL};
    return dwfl_begin(system_debug_files ? &by_build_id : &never);
}

Dwfl_Module *pd_dwfl_report_open_elf(Dwfl *dwfl, const char *name, Elf *elf, Dwarf_Addr start, Dwarf_Addr end)
{
    Dwfl_Module *module = dwfl_report_module(dwfl, name, start, end);
    if (!module) {
        elf_end(elf);
        return NULL;
    }
    void **userdata;
    Dwarf_Addr bias;
    dwfl_module_info(module, &userdata, NULL, NULL, NULL, NULL, NULL, NULL);
    *userdata = elf;
    return dwfl_module_getelf(module, &bias) ? module : NULL;
}

static bool uses(const Dwarf_Op *ops, size_t count, uint8_t atom)
{
    for (size_t i = 0; i < count; i++)
        if (ops[i].atom == atom)
            return true;
    return false;
}

/* libdw follows a null pointer for DW_OP_deref_size in a CFA, and traps on DW_OP_div of INT64_MIN by -1. */
static bool row_is_fatal(Dwarf_Frame *row)
{
    Dwarf_Op scratch[3], *ops;
    size_t count;
    if (dwarf_frame_cfa(row, &ops, &count) == 0 &&
        (uses(ops, count, DW_OP_deref_size) || uses(ops, count, DW_OP_div)))
        return true;
    for (int number = 0; number < MOST_FRAME_REGISTERS; number++)
        if (dwarf_frame_register(row, number, scratch, &ops, &count) == 0 && uses(ops, count, DW_OP_div))
            return true;
    return false;
}

/* The row that libdw's unwinder would use, for the caller to free; or NULL. */
static Dwarf_Frame *row_at(Dwfl *dwfl, Dwarf_Addr address)
{
    Dwfl_Module *module = dwfl_addrmodule(dwfl, address);
    Dwarf_CFI *(*const tables[])(Dwfl_Module *, Dwarf_Addr *) = {dwfl_module_eh_cfi, dwfl_module_dwarf_cfi};
    for (size_t i = 0; module && i < sizeof tables / sizeof *tables; i++) {
        Dwarf_Addr bias;
        Dwarf_Frame *row;
        Dwarf_CFI *cfi = tables[i](module, &bias);
        if (cfi && dwarf_cfi_addrframe(cfi, address - bias, &row) == 0)
            return row;
    }
    return NULL;
}

bool pd_dwfl_row_is_fatal(Dwfl *dwfl, Dwarf_Addr address)
{
    Dwarf_Frame *row = row_at(dwfl, address);
    bool fatal = row && row_is_fatal(row);
    free(row);
    return fatal;
}

/* The register that a row's return address is in, or that its slot is found from; or -1. */
static int register_behind_return_address(Dwarf_Frame *row)
{
    Dwarf_Op scratch[3], *ops;
    size_t count;
    int column = dwarf_frame_info(row, NULL, NULL, NULL);
    if (dwarf_frame_register(row, column, scratch, &ops, &count) != 0)
        return -1;
    if (count == 0)
        return ops ? -1 : column; /* undefined, or unchanged */
    if (ops[0].atom == DW_OP_regx)
        return (int)ops[0].number;
    if (dwarf_frame_cfa(row, &ops, &count) == 0 && count > 0 && ops[0].atom == DW_OP_bregx)
        return (int)ops[0].number;
    return -1;
}

int pd_dwfl_missing_register(Dwfl *dwfl, Dwfl_Frame *frame, Dwarf_Addr address)
{
    Dwarf_Frame *row = row_at(dwfl, address);
    int number = row ? register_behind_return_address(row) : -1;
    free(row);
    Dwarf_Word value;
    return number >= 0 && dwfl_frame_reg(frame, (unsigned)number, &value) != 0 ? number : -1;
}

uint64_t pd_dwfl_frame_registers(Dwfl_Frame *frame, const uint16_t *numbers, unsigned count, uint64_t *values)
{
    uint64_t known = 0;
    for (unsigned i = 0; i < count && i < 64; i++)
        if (dwfl_frame_reg(frame, numbers[i], &values[i]) == 0)
            known |= UINT64_C(1) << i;
    return known;
}
