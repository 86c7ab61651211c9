#include "unwind/internal/fast_path.h"

#include "common/internal/hashing.h"
#include "unwind/internal/step.h"

enum { MOST_IN_A_ROW = 256 };

typedef struct {
    const pd_rule *rule;
    uint64_t cfa;
} passed_frame;

void fast_path_forget(pd_walk *walk)
{
    memset(walk->fast_steps, 0, sizeof walk->fast_steps);
}

/* Whether a step from the site needs nothing of Python, and no repair but the one that finds SP. */
static bool is_ordinary(const pd_site *site, const pd_module *module)
{
    const pd_shared_rule *shared = site->shared;
    if (!site->is_planned || !shared || site->follows_clone || module->planning == PD_PLAN_BY_STACK)
        return false;
    const pd_rule *rule = &shared->rule;
    if (rule->from_libdw && (!shared->trusted_to_step || shared->distrusted))
        return false;
    return rule->frame.size && rule->via != PD_VIA_SIGNAL && !rule->is_outermost && !rule->cfa.load &&
           rule->cfa.base < PD_SLOTS && rule->cfa.base != rule->cpu->pc &&
           rule->cfa.offset == (int32_t)rule->cfa.offset && rule->return_address.slot != rule->cpu->sp &&
           !pd_rule_returns_from_above_cfa(rule);
}

static const pd_value *restored_value(const pd_rule *rule, uint8_t slot)
{
    const pd_value *value = rule->restored;
    while (value->slot != slot)
        value++;
    return value;
}

static void cache_step(pd_fast_step *fast, const pd_rule *rule)
{
    const pd_cpu *cpu = rule->cpu;
    fast->rule = rule;
    fast->cfa_base = rule->cfa.base;
    fast->cfa_offset = (int32_t)rule->cfa.offset;
    fast->return_offset = (int32_t)rule->return_address.offset;
    fast->sp_offset = rule->via == PD_VIA_CFI ? -(int32_t)cpu->cfa_above_sp : 0;
    fast->loads_sp = false;
    if (rule->frame.slots & ~rule->same & slot_bit(cpu->sp)) {
        const pd_value *sp = restored_value(rule, cpu->sp);
        fast->sp_offset = (int32_t)sp->offset;
        fast->loads_sp = sp->load;
    }
}

/* The entry for a return address, whose `rule` is null unless it is ordinary. Null when out of memory. */
static inline const pd_fast_step *fast_step_at(pd_walk *walk, const pd_module *module, uint64_t address)
{
    pd_fast_step *fast = &walk->fast_steps[mixed((uint64_t)module->id << 40, address) % PD_FAST_STEPS];
    if (fast->address != address || fast->module != module->id) {
        uint32_t site = pd_sites_intern(walk->sites, module->id, address, PD_RETURN);
        if (site == PD_NO_SITE)
            return NULL;
        *fast = (pd_fast_step){.address = address, .module = module->id, .site = site};
    }
    if (!fast->rule && is_ordinary(&walk->sites->sites[fast->site], module))
        cache_step(fast, &walk->sites->sites[fast->site].shared->rule);
    return fast;
}

/* Finds the values that the slots in `needed` have after the passed frames. Gives the slots that are known. */
static uint64_t restore(const pd_walk *walk, const passed_frame *passed, size_t count, uint64_t needed,
                        uint64_t *values)
{
    uint64_t known = 0;
    while (needed && count--) {
        const pd_rule *rule = passed[count].rule;
        needed &= ~slot_bit(rule->return_address.slot);
        uint64_t found = needed & rule->frame.slots;
        for (const pd_value *value = rule->restored; found && value < rule->restored + rule->count; value++)
            if (found >> value->slot & 1)
                values[value->slot] = value_in_frame(walk, value, passed[count].cfa);
        known |= found;
        needed &= rule->kept & ~found;
    }
    for (uint64_t rest = needed &= walk->registers.known; rest; rest &= rest - 1)
        values[__builtin_ctzll(rest)] = walk->registers.values[__builtin_ctzll(rest)];
    return known | needed;
}

/* Brings the walk's registers and position up to date with the passed frames. */
static void catch_up(pd_walk *walk, const passed_frame *passed, size_t count, uint64_t pc, uint64_t sp)
{
    const pd_cpu *cpu = walk->process.cpu;
    pd_registers *registers = &walk->registers;
    uint64_t given = slot_bit(cpu->sp) | slot_bit(cpu->pc);
    registers->known = restore(walk, passed, count, ~given, registers->values) | given;
    registers->values[cpu->sp] = sp;
    registers->pc = pc;
    if (cpu->pc != PD_NO_SLOT)
        registers->values[cpu->pc] = pc;
    walk->depth += (uint32_t)count;
    walk->frames.count += count;
    walk->site = walk->frames.sites[walk->frames.count - 1];
    walk->module = walk->mapping->module;
}

static size_t least(size_t one, size_t other)
{
    return one < other ? one : other;
}

void fast_path_run(pd_walk *walk)
{
    const pd_cpu *cpu = walk->process.cpu;
    const pd_memory memory = walk->memory;
    const pd_frames frames = walk->frames;
    const pd_site *first = &walk->sites->sites[walk->site];
    if (first->kind != PD_RETURN || !(walk->registers.known & slot_bit(cpu->sp)))
        return;

    passed_frame passed[MOST_IN_A_ROW];
    size_t count = 0, most = least(least(MOST_IN_A_ROW, walk->max_depth - walk->depth), frames.capacity - frames.count);
    uint64_t pc = 0, sp = walk->registers.values[cpu->sp], values[PD_SLOTS];
    pd_mapping *mapping = walk->mapping;
    for (const pd_fast_step *fast = fast_step_at(walk, mapping->module, first->address);
         fast && fast->rule && count < most; count++) {
        const pd_rule *rule = fast->rule;
        uint8_t base = fast->cfa_base;
        if (base != cpu->sp && !restore(walk, passed, count, slot_bit(base), values))
            break;
        uint64_t cfa = ((base == cpu->sp ? sp : values[base]) + (uint64_t)fast->cfa_offset) & cpu->address_mask;
        if (!is_copied(&memory, cfa, rule->frame.start, rule->frame.size))
            break;
        uint64_t return_slot = cfa + (uint64_t)fast->return_offset, caller_sp = cfa + (uint64_t)fast->sp_offset;
        uint64_t caller_pc = word_at(cpu, memory.bytes + (return_slot - memory.start)) & walk->pc_mask;
        if (fast->loads_sp)
            caller_sp = word_at(cpu, memory.bytes + (caller_sp - memory.start));
        if (!caller_pc || caller_sp <= sp)
            break;

        pd_mapping *its_mapping = mapping;
        if (caller_pc - 1 < mapping->start || caller_pc - 1 >= mapping->end)
            its_mapping = pd_space_find(walk->process.space, caller_pc - 1);
        if (!its_mapping || its_mapping->binding != walk->process.binding)
            break;
        fast = fast_step_at(walk, its_mapping->module, caller_pc - 1 - its_mapping->bias);
        if (!fast || (rule->is_checked && walk->sites->sites[fast->site].follows_call != PD_YES))
            break;

        passed[count] = (passed_frame){rule, cfa};
        frames.sites[frames.count + count] = fast->site;
        frames.pcs[frames.count + count] = pc = caller_pc;
        frames.sps[frames.count + count] = sp = caller_sp;
        frames.vias[frames.count + count] = rule->via;
        if (walk->return_slot_count < PD_RETURN_SLOTS)
            walk->return_slots[walk->return_slot_count++] = return_slot;
        mapping = its_mapping;
    }
    walk->mapping = mapping;
    if (count)
        catch_up(walk, passed, count, pc, sp);
}
