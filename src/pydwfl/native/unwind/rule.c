/* Restates libdw's rows as rules. libdw has interpreted the CFI; we only match the shapes it gives. */
#include "unwind/rule.h"

#include <stdlib.h>
#include <string.h>

#include "common/internal/dwarf_ops.h"

enum { FARTHEST_SAVE = 1 << 24 }; /* from the CFA */

static uint8_t slot_of(const pd_cpu *cpu, uint64_t number)
{
    return number < PD_DWARF_NUMBERS ? cpu->slot_of[number] : PD_NO_SLOT;
}

/* Matches `register + offset` or `CFA + offset`, and gives the number of operators used, or 0. */
static size_t match_sum(const pd_cpu *cpu, const Dwarf_Op *ops, size_t count, pd_value *value)
{
    if (count == 0)
        return 0;
    if (ops->atom >= DW_OP_breg0 && ops->atom <= DW_OP_breg31) {
        value->base = slot_of(cpu, ops->atom - DW_OP_breg0);
        value->offset = (int64_t)ops->number;
        return 1;
    }
    if (ops->atom == DW_OP_bregx) {
        value->base = slot_of(cpu, ops->number);
        value->offset = (int64_t)ops->number2;
        return 1;
    }
    if (ops->atom != DW_OP_call_frame_cfa)
        return 0;
    value->base = PD_CFA;
    if (count == 1 || ops[1].atom != DW_OP_plus_uconst)
        return 1;
    value->offset = (int64_t)ops[1].number;
    return 2;
}

/* Linkers give a whole PLT one row: CFA = SP + offset, and a word more if (PC & 15) is past a stub's push. */
static bool match_plt(const pd_cpu *cpu, const Dwarf_Op *ops, size_t count, uint64_t address, pd_value *cfa)
{
    pd_value pc = {0};
    if (count != 9 || !match_sum(cpu, ops + 1, 1, &pc) || pc.base != cpu->pc || pc.base == PD_NO_SLOT || pc.offset)
        return false;
    unsigned past_push = ops[4].atom - DW_OP_lit0, shift = ops[6].atom - DW_OP_lit0;
    if (ops[2].atom != DW_OP_lit0 + 15 || ops[3].atom != DW_OP_and || past_push > 15 || ops[5].atom != DW_OP_ge ||
        shift > 3 || ops[7].atom != DW_OP_shl || ops[8].atom != DW_OP_plus)
        return false;
    cfa->offset = (int64_t)((uint64_t)cfa->offset + (((address & 15) >= past_push) << shift));
    return true;
}

static bool match_cfa(const pd_cpu *cpu, const Dwarf_Op *ops, size_t count, uint64_t address, pd_rule *rule)
{
    pd_value *cfa = &rule->cfa;
    size_t used = match_sum(cpu, ops, count, cfa);
    if (!used || cfa->base == PD_CFA)
        return false;
    if (used + 2 == count && ops[used].atom == DW_OP_deref && ops[used + 1].atom == DW_OP_plus_uconst &&
        ops[used + 1].number < FARTHEST_SAVE)
        rule->cfa_addend = (uint32_t)ops[--count].number;
    cfa->load = used + 1 == count && ops[used].atom == DW_OP_deref;
    return used + cfa->load == count || match_plt(cpu, ops, count, address, cfa);
}

static bool match_register(const pd_cpu *cpu, const Dwarf_Op *ops, size_t count, pd_value *value)
{
    if (count == 1 && ops->atom == DW_OP_regx) {
        value->base = slot_of(cpu, ops->number);
        return true;
    }
    /* libdw starts every expression with the CFA, whether or not the rest makes use of it. */
    if (count > 1 && ops->atom == DW_OP_call_frame_cfa && ops[1].atom >= DW_OP_breg0 && ops[1].atom <= DW_OP_breg31)
        ops++, count--;
    size_t used = match_sum(cpu, ops, count, value);
    value->load = used == count;
    return used && (value->load || (used + 1 == count && ops[used].atom == DW_OP_stack_value));
}

typedef enum { UNDEFINED, SAME, PLAIN, OTHER } column_kind;

static column_kind read_column(Dwarf_Frame *row, int number, const pd_cpu *cpu, pd_value *value)
{
    Dwarf_Op scratch[3], *ops;
    size_t count;
    value->slot = slot_of(cpu, (uint64_t)number);
    if (dwarf_frame_register(row, number, scratch, &ops, &count) != 0)
        return OTHER;
    if (count == 0)
        return ops ? UNDEFINED : SAME;
    return match_register(cpu, ops, count, value) ? PLAIN : OTHER;
}

static void read_registers(Dwarf_Frame *row, const pd_cpu *cpu, pd_rule *rule)
{
    for (uint8_t slot = 0; slot < cpu->slot_count; slot++) {
        if (slot == cpu->pc || slot == rule->return_address.slot)
            continue;
        uint64_t bit = UINT64_C(1) << slot;
        switch (read_column(row, cpu->number_of[slot], cpu, &rule->restored[rule->count])) {
        case UNDEFINED: /* libdw also says this where there is no rule, even of some callee-saved registers */
            rule->kept |= bit & cpu->callee_saved;
            break;
        case SAME:
            rule->same |= bit;
            rule->kept |= bit;
            break;
        case OTHER:
            rule->is_plain = false;
            /* fall through */
        case PLAIN:
            rule->count++;
        }
    }
}

pd_frame_extent pd_rule_frame_extent(const pd_rule *rule)
{
    int64_t lowest = rule->return_address.offset, highest = lowest;
    uint64_t slots = 0;
    for (uint32_t i = 0; i <= rule->count; i++) {
        const pd_value *value = i < rule->count ? &rule->restored[i] : &rule->return_address;
        bool is_in_frame = value->load && value->offset < FARTHEST_SAVE && value->offset > -FARTHEST_SAVE;
        bool is_cfa = !value->load && value->offset == 0 && i < rule->count;
        if (!rule->is_plain || value->base != PD_CFA || !(is_in_frame || is_cfa))
            return (pd_frame_extent){0};
        lowest = is_in_frame && value->offset < lowest ? value->offset : lowest;
        highest = is_in_frame && value->offset > highest ? value->offset : highest;
        slots |= i < rule->count ? UINT64_C(1) << value->slot : 0;
    }
    return (pd_frame_extent){(int32_t)lowest, (uint32_t)(highest - lowest) + rule->cpu->word_size, slots};
}

bool pd_rule_from_row(Dwarf_CFI *cfi, uint64_t address, const pd_cpu *cpu, pd_rule *rule, pd_range *range)
{
    Dwarf_Frame *row;
    if (!cfi || dwarf_cfi_addrframe(cfi, address, &row) != 0)
        return false;
    memset(rule, 0, sizeof *rule);
    bool is_signal;
    int return_column = dwarf_frame_info(row, &range->start, &range->end, &is_signal);
    rule->cpu = cpu;
    rule->via = is_signal ? PD_VIA_SIGNAL : PD_VIA_CFI;
    rule->from_libdw = true;

    Dwarf_Op *ops;
    size_t count;
    rule->is_plain = dwarf_frame_cfa(row, &ops, &count) == 0 && match_cfa(cpu, ops, count, address, rule);
    if (!rule->is_plain)
        rule->cfa.base = PD_NO_SLOT;

    column_kind kind = read_column(row, return_column, cpu, &rule->return_address);
    if (kind == SAME || kind == UNDEFINED)
        rule->return_address.base = rule->return_address.slot;
    rule->is_outermost = kind == UNDEFINED;
    rule->is_plain &= kind != OTHER;

    read_registers(row, cpu, rule);
    free(row);
    return true;
}

bool pd_rule_returns_from_above_cfa(const pd_rule *rule)
{
    const pd_value *saved = &rule->return_address;
    return rule->via == PD_VIA_CFI && saved->load && saved->base == PD_CFA && saved->offset >= 0 &&
           !rule->cpu->has_back_chain;
}
