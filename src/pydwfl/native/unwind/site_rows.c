/* Gives a site the rule of its CFI row, and tells the rows that Python should take a second look at. */
#include <stdlib.h>
#include <string.h>

#include "unwind/sites.h"

enum { BEFORE_POP = 48, AFTER_EPILOGUE = 256 }; /* how far, in bytes, a site may lie from a pop that bears on it */
enum { EPILOGUE_ROW = 16, EPILOGUE_ROWS = 48 };  /* how long, in bytes, and how many they may be */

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

/* Either the slot is stale or the CFA is too low, as GCC has it before a jump to millicode that frees the frame. */
static bool has_freed_its_return_address(const pd_rule *rule)
{
    const pd_value *saved = &rule->return_address;
    return rule->cpu->millicode_lr != PD_NO_SLOT && rule->is_plain && is_frameless(rule) && saved->load;
}

/* Entry code is assembly too, and its one row also covers any helper inside it. */
static bool may_be_hand_written(const pd_rule *rule)
{
    const pd_cpu *cpu = rule->cpu;
    return cpu->doubted_frame_size && rule->is_plain && rule->cfa.base == cpu->sp && !rule->cfa.load &&
           rule->cfa.offset <= cpu->doubted_frame_size;
}

/* A resolver's CFI tells what the PLT pushed for it only after its landing pad, one instruction late. */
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
    for (const pd_pop *pop = cpu->pops; pop < cpu->pops + cpu->pop_count; pop++)
        if ((word & pop->mask) == pop->code && (pop->slot == PD_NO_SLOT || pop->slot == rule->cfa.base))
            return pop->size;
    return 0;
}

/* The end of a pop near `address` across which the CFA stays as it is, or 0. The code after such an epilogue
 * may well be a path that has no frame. */
static uint64_t missed_pop(const pd_module *module, Dwarf_CFI *cfi, uint64_t address, const pd_rule *rule,
                           const pd_range *row)
{
    const pd_range *code = &module->code_range;
    bool has_code = code->start <= row->start && row->start <= address && address < row->end && row->end <= code->end;
    if (!rule->cpu->pop_count || !rule->is_plain || is_frameless(rule) || !has_code)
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

/* Late in an epilogue the saves are gone from the row, unless a red zone keeps them. Earlier rows have them. */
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

pd_row_result pd_sites_fetch_row(pd_sites *sites, pd_site *site, uint64_t address, const pd_module *module,
                                 const pd_cpu *cpu)
{
    pd_rule rule;
    pd_range row;
    sites->frameless_since = 0;
    sites->missed_pop = 0;
    sites->may_be_entry = sites->may_be_belied = sites->may_install_handler = false;
    site->in_debug_frame = !pd_rule_from_row(module->eh_frame, address, cpu, &rule, &row);
    /* Linkers leave the .debug_frame entries of discarded functions at address 0, on top of real code. */
    if (site->in_debug_frame &&
        (!pd_rule_from_row(module->debug_frame, address, cpu, &rule, &row) || row.start < module->code_start))
        return PD_ROW_NONE;

    Dwarf_CFI *cfi = site->in_debug_frame ? module->debug_frame : module->eh_frame;
    sites->may_install_handler = may_install_handler(cfi, address, &rule, row, site->kind == PD_ACTIVATION);
    sites->may_be_entry = row.start == address && rule.via != PD_VIA_SIGNAL && is_frameless(&rule);
    sites->may_be_belied = may_be_hand_written(&rule);
    bool is_doubtful = rule.via == PD_VIA_SIGNAL || !rule.is_plain;
    is_doubtful |= !rule.is_outermost && address - module->entry < module->entry_size;
    if (site->kind != PD_ACTIVATION) {
        is_doubtful |= !rule.is_outermost && is_odd_caller(address, &rule, &row);
    } else if (!rule.is_outermost) {
        is_doubtful |= address == module->entry; /* a landing pad may come before it is marked as outermost */
        skip_landing_pad(cfi, &rule, &row);
        sites->missed_pop = missed_pop(module, cfi, address, &rule, &row);
        sites->may_be_belied |= has_freed_its_return_address(&rule);
        is_doubtful |= sites->missed_pop != 0;
    } else if (cpu->lr != PD_NO_SLOT && rule.return_address.slot != cpu->lr) {
        /* libdw calls any other link register undefined. */
        bool is_millicode = cpu->millicode_lr != PD_NO_SLOT && rule.return_address.slot == cpu->millicode_lr;
        return is_millicode ? PD_ROW_NONE : PD_ROW_USELESS;
    } else if (cpu->leaf_looks_outermost) {
        rule.is_outermost = rule.from_libdw = false; /* the link register, where libdw would stop */
        is_doubtful = true;
    }
    /* Assembly code may have an entry with nothing in it, and some compilers describe a prologue only at its end. */
    if (is_frameless(&rule) && !rule.is_outermost && !rule.return_address.load && address > row.start) {
        sites->frameless_since = row.start;
        is_doubtful = true;
    }
    if (!(site->shared = pd_sites_intern_rule(sites, &rule)))
        return PD_ROW_NO_MEMORY;
    is_doubtful |= sites->may_be_belied || sites->may_install_handler;
    return is_doubtful ? PD_ROW_DOUBTFUL : PD_ROW_FOUND;
}
