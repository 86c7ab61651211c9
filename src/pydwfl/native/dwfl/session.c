#define _GNU_SOURCE /* pthread_getattr_np */
#include "dwfl/session.h"

#include <pthread.h>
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

const Dwfl_Callbacks *pd_dwfl_callbacks(void)
{
    static const Dwfl_Callbacks callbacks = {hand_over_elf, find_no_debug_file, dwfl_offline_section_address, NULL};
    return &callbacks;
}

typedef struct {
    Dwfl_Module **found;
    size_t count;
} module_list;

static int list_module(Dwfl_Module *module, void **userdata UNUSED, const char *name UNUSED, Dwarf_Addr base UNUSED,
                       void *argument)
{
    module_list *list = argument;
    if (list->found)
        list->found[list->count] = module;
    list->count++;
    return DWARF_CB_OK;
}

size_t pd_dwfl_modules(Dwfl *dwfl, Dwfl_Module **found)
{
    module_list list = {found, 0};
    dwfl_getmodules(dwfl, list_module, &list, 0);
    return list.count;
}

void pd_dwfl_set_userdata(Dwfl_Module *module, void *value)
{
    void **userdata;
    dwfl_module_info(module, &userdata, NULL, NULL, NULL, NULL, NULL, NULL);
    *userdata = value;
}

Dwfl_Module *pd_dwfl_report_open_elf(Dwfl *dwfl, const char *name, Elf *elf, Dwarf_Addr start, Dwarf_Addr end)
{
    Dwfl_Module *module = dwfl_report_module(dwfl, name, start, end);
    if (!module) {
        elf_end(elf);
        return NULL;
    }
    Dwarf_Addr bias;
    pd_dwfl_set_userdata(module, elf);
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

/* The row in one of a module's tables, for the caller to free; or NULL. */
static Dwarf_Frame *row_in(Dwarf_CFI *(*table)(Dwfl_Module *, Dwarf_Addr *), Dwfl_Module *module, Dwarf_Addr address)
{
    Dwarf_Addr bias;
    Dwarf_Frame *row;
    Dwarf_CFI *cfi = module ? table(module, &bias) : NULL;
    return cfi && dwarf_cfi_addrframe(cfi, address - bias, &row) == 0 ? row : NULL;
}

/* The row that libdw's unwinder would use. */
static Dwarf_Frame *row_at(Dwfl *dwfl, Dwarf_Addr address)
{
    Dwfl_Module *module = dwfl_addrmodule(dwfl, address);
    Dwarf_Frame *row = row_in(dwfl_module_eh_cfi, module, address);
    return row ? row : row_in(dwfl_module_dwarf_cfi, module, address);
}

bool pd_dwfl_has_eh_row(Dwfl_Module *module, Dwarf_Addr address)
{
    Dwarf_Frame *row = row_in(dwfl_module_eh_cfi, module, address);
    bool found = row;
    free(row);
    return found;
}

bool pd_dwfl_row_is_signal(Dwfl *dwfl, Dwarf_Addr address)
{
    Dwarf_Frame *row = row_at(dwfl, address);
    bool is_signal = false;
    if (row)
        dwarf_frame_info(row, NULL, NULL, &is_signal);
    free(row);
    return is_signal;
}

static Dwarf_Addr return_slot(Dwarf_Frame *row, Dwfl_Frame *frame)
{
    Dwarf_Op scratch[3], *ops, *cfa;
    size_t count, cfa_count;
    Dwarf_Word base;
    if (dwarf_frame_register(row, dwarf_frame_info(row, NULL, NULL, NULL), scratch, &ops, &count) != 0 ||
        ops != scratch || count == 0 || ops[0].atom != DW_OP_call_frame_cfa ||
        ops[count - 1].atom == DW_OP_stack_value || dwarf_frame_cfa(row, &cfa, &cfa_count) != 0 || cfa_count != 1 ||
        cfa->atom != DW_OP_bregx || dwfl_frame_reg(frame, (unsigned)cfa->number, &base) != 0)
        return 0;
    return base + cfa->number2 + (count > 1 ? ops[1].number : 0);
}

Dwarf_Addr pd_dwfl_return_slot(Dwfl *dwfl, Dwfl_Frame *frame, Dwarf_Addr address)
{
    Dwarf_Frame *row = row_at(dwfl, address);
    Dwarf_Addr slot = row ? return_slot(row, frame) : 0;
    free(row);
    return slot;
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

size_t pd_stack_room(void)
{
    static __thread void *lowest; /* kept, since the main thread's is read from /proc */
    static __thread size_t size;
    pthread_attr_t attributes;
    if (!size && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &lowest, &size);
        pthread_attr_destroy(&attributes);
    }
    size_t room = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)lowest;
    return room < size ? room : SIZE_MAX;
}

uint64_t pd_dwfl_frame_registers(Dwfl_Frame *frame, const uint16_t *numbers, unsigned count, uint64_t *values)
{
    uint64_t known = 0;
    for (unsigned i = 0; i < count && i < 64; i++)
        if (dwfl_frame_reg(frame, numbers[i], &values[i]) == 0)
            known |= UINT64_C(1) << i;
    return known;
}
