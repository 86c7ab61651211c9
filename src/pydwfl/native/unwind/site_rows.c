/* Fetches a site's CFI row, and picks out the rows that Python should check against the instructions. */
#include <stdlib.h>
#include <string.h>

#include "unwind/sites.h"

enum { BEFORE_POP = 48, AFTER_EPILOGUE = 256 }; /* how many bytes a site may lie from a pop that affects it */
enum { EPILOGUE_ROW = 16, EPILOGUE_ROWS = 48 };  /* the most bytes in an epilogue's row, and the most rows */

static bool is_frameless(const pd_rule *rule)
{
    const pd_cpu *cpu = rule->cpu;
    int64_t pushed_by_call = cpu->lr == PD_NO_SLOT ? cpu->word_size : 0;
    return rule->cfa.base == cpu->sp && rule->cfa.offset <= pushed_by_call + cpu->cfa_above_sp;
}

/* A function that makes a call has a frame, and code after the call. Without them this may be a signal
 * trampoline that lies just past another function's CFI, or the start of a thread. */
static bool is_odd_caller(uint64_t address, const pd_rule *rule, const pd_range *row)
{
    return is_frameless(rule) || !rule->return_address.load || row->end == address + 1;
}

/* Whether the row has no frame, yet has the return address on the stack. Either that slot is stale or the CFA is too
 * low. GCC writes such a row before a jump to the millicode that frees a frame. */
static bool has_freed_its_return_address(const pd_rule *rule)
{
    const pd_value *saved = &rule->return_address;
    return rule->cpu->millicode_lr != PD_NO_SLOT && rule->is_plain && is_frameless(rule) && saved->load;
}

/* Whether the frame is small enough to be one of assembly code, whose CFI may lose count of its pushes. That
 * includes a program's entry code, whose one row also covers any helper inside it. */
static bool may_be_hand_written(const pd_rule *rule)
{
    const pd_cpu *cpu = rule->cpu;
    return cpu->doubted_frame_size && rule->is_plain && rule->cfa.base == cpu->sp && !rule->cfa.load &&
           rule->cfa.offset <= cpu->doubted_frame_size;
}

static bool ends_return_thunk(const pd_module *module, uint64_t address, const pd_rule *rule)
{
    const pd_range *code = &module->code_range;
    uint8_t size = rule->cpu->return_thunk_end_size;
    return size && code->start + size <= address + 1 && address < code->end && !is_frameless(rule) &&
           memcmp(module->code + (address + 1 - size - code->start), rule->cpu->return_thunk_end, size) == 0;
}

/* The dynamic linker's resolver describes what the PLT pushed one instruction late, after its landing pad.
 * At the landing pad, this takes the next row instead. */
static void skip_landing_pad(Dwarf_CFI *cfi, pd_rule *rule, const pd_range *row)
{
    const pd_cpu *cpu = rule->cpu;
    pd_rule next;
    pd_range next_row;
    if (rule->is_plain && rule->count <= 1 && !rule->return_address.load && row->end - row->start <= 4 &&
        pd_rule_from_row(cfi, row->end, cpu, &next, &next_row) && next.is_plain &&
        next.cfa.offset == rule->cfa.offset && pd_rule_returns_from_above_cfa(&next)) {
        memcpy(rule, &next, sizeof next);
        rule->from_libdw = false;
    }
}

static uint8_t size_of_pop(const pd_rule *rule, const uint8_t *code)
{
    const pd_cpu *cpu = rule->cpu;
    uint32_t word;
    memcpy(&word, code, sizeof word);
    for (const pd_stack_adjustment *pop = cpu->adjustments; pop < cpu->adjustments + cpu->adjustment_count; pop++)
        if ((word & pop->mask) == pop->code && (pop->slot == PD_NO_SLOT || pop->slot == rule->cfa.base))
            return pop->size;
    return 0;
}

/* The end of a pop near `address` across which the CFI leaves the CFA unchanged, or 0. It looks far back, since
 * the code after an epilogue that the CFI omits may be a path that has no frame. */
static uint64_t missed_pop(const pd_module *module, Dwarf_CFI *cfi, uint64_t address, const pd_rule *rule,
                           const pd_range *row)
{
    const pd_range *code = &module->code_range;
    bool has_code = code->start <= row->start && row->start <= address && address < row->end && row->end <= code->end;
    if (!rule->cpu->adjustment_count || !rule->is_plain || is_frameless(rule) || !has_code)
        return 0;
    uint64_t at = address - row->start > AFTER_EPILOGUE ? address - AFTER_EPILOGUE : row->start, end = 0;
    for (; end < address && at < address + BEFORE_POP && row->end - at >= 4; at += 2) {
        uint8_t size = size_of_pop(rule, module->code + (at - code->start));
        pd_rule after;
        pd_range its_row;
        if (size && at + size < row->end && pd_rule_from_row(cfi, at + size, rule->cpu, &after, &its_row) &&
            after.cfa.base == rule->cfa.base && after.cfa.offset == rule->cfa.offset)
            end = at + size;
    }
    return end;
}

static bool is_saved(Dwarf_CFI *cfi, uint64_t address, int number)
{
    Dwarf_Frame *row;
    Dwarf_Op scratch[3], *ops;
    size_t count;
    if (dwarf_cfi_addrframe(cfi, address, &row) != 0)
        return false;
    bool has_rule = dwarf_frame_register(row, number, scratch, &ops, &count) == 0 && count > 0;
    free(row);
    return has_rule;
}

static bool saves_handler_registers(Dwarf_CFI *cfi, uint64_t address, const pd_rule *rule)
{
    const pd_cpu *cpu = rule->cpu;
    uint64_t saved = 0, usual = cpu->callee_saved | UINT64_C(1) << cpu->sp;
    for (const pd_value *value = rule->restored; value < rule->restored + rule->count; value++)
        saved |= (uint64_t)value->load << value->slot;
    return (saved & (cpu->handler_registers | ~usual)) == cpu->handler_registers &&
           (!cpu->handler_hint || is_saved(cfi, address, cpu->handler_hint));
}

/* Whether the function saves the registers that an exception handler is given. Late in an epilogue, a row no
 * longer shows the saves unless there is a red zone, so the rows before it are searched too. */
static bool may_install_handler(Dwarf_CFI *cfi, uint64_t address, const pd_rule *rule, pd_range row, bool is_activation)
{
    const pd_cpu *cpu = rule->cpu;
    if (!cpu->handler_registers)
        return false;
    if (saves_handler_registers(cfi, address, rule))
        return true;
    if (!is_activation || cpu->red_zone || (cpu->lr != PD_NO_SLOT && rule->return_address.load))
        return false;
    pd_rule earlier;
    uint32_t count = rule->count;
    for (int rows = 0; rows < EPILOGUE_ROWS && row.end - row.start <= EPILOGUE_ROW; rows++) {
        address = row.start - 1;
        if (!pd_rule_from_row(cfi, address, cpu, &earlier, &row) || earlier.count < count)
            return false;
        if (saves_handler_registers(cfi, address, &earlier))
            return true;
        count = earlier.count;
    }
    return false;
}

pd_cfi_row pd_sites_fetch_row(pd_sites *sites, const pd_module *module, const pd_cpu *cpu, uint64_t address,
                          bool is_activation)
{
    pd_rule rule;
    pd_range row;
    pd_cfi_row found = {.status = PD_ROW_NONE};
    found.in_debug_frame = !pd_rule_from_row(module->eh_frame, address, cpu, &rule, &row);
    /* Linkers leave the .debug_frame entries of discarded functions at address 0, on top of real code. */
    if (found.in_debug_frame &&
        (!pd_rule_from_row(module->debug_frame, address, cpu, &rule, &row) || row.start < module->code_start))
        return found;

    Dwarf_CFI *cfi = found.in_debug_frame ? module->debug_frame : module->eh_frame;
    found.may_install_handler = may_install_handler(cfi, address, &rule, row, is_activation);
    found.may_be_entry = row.start == address && rule.via != PD_VIA_SIGNAL && is_frameless(&rule);
    found.may_be_contradicted = may_be_hand_written(&rule);
    bool is_doubtful = rule.via == PD_VIA_SIGNAL || !rule.is_plain;
    is_doubtful |= !rule.is_outermost && address - module->entry < module->entry_size;
    if (!is_activation) {
        is_doubtful |= !rule.is_outermost && is_odd_caller(address, &rule, &row);
    } else if (!rule.is_outermost) {
        is_doubtful |= address == module->entry; /* the CFI may call it outermost only after a landing pad */
        skip_landing_pad(cfi, &rule, &row);
        found.missed_pop = missed_pop(module, cfi, address, &rule, &row);
        found.may_be_contradicted |= has_freed_its_return_address(&rule) || ends_return_thunk(module, address, &rule);
        is_doubtful |= found.missed_pop != 0;
    } else if (cpu->lr != PD_NO_SLOT && rule.return_address.slot != cpu->lr) {
        /* libdw reports a return address in any other register as undefined. */
        bool is_millicode = cpu->millicode_lr != PD_NO_SLOT && rule.return_address.slot == cpu->millicode_lr;
        found.status = is_millicode ? PD_ROW_NONE : PD_ROW_USELESS;
        return found;
    } else if (cpu->leaf_looks_outermost) {
        rule.is_outermost = rule.from_libdw = false; /* libdw would stop, but the link register has a caller */
        is_doubtful = true;
    }
    /* Assembly code may have an empty FDE, and some compilers describe a prologue only at its end. */
    if (is_frameless(&rule) && !rule.is_outermost && !rule.return_address.load && address > row.start) {
        found.frameless_since = row.start;
        is_doubtful = true;
    }
    is_doubtful |= found.may_be_contradicted || found.may_install_handler;
    found.shared = pd_sites_intern_rule(sites, &rule);
    found.status = !found.shared ? PD_ROW_NO_MEMORY : is_doubtful ? PD_ROW_DOUBTFUL : PD_ROW_FOUND;
    return found;
}
