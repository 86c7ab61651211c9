#include "unwind/internal/fast_path.h"

#include "common/internal/hashing.h"
#include "unwind/internal/phases.h"
#include "unwind/internal/step.h"

enum { MOST_IN_A_ROW = PD_RETURN_SLOTS, FAST_STEP_BITS = __builtin_ctz(PD_FAST_STEPS) };

typedef struct {
    const pd_rule *rule;
    uint64_t cfa;
} passed_frame;

void fast_path_forget(pd_walk *walk)
{
    memset(walk->fast_steps, 0, sizeof walk->fast_steps);
}

static bool is_settled(const pd_site *site, const pd_module *module)
{
    return site->is_planned && site->shared && !site->follows_clone && module->planning != PD_PLAN_BY_STACK;
}

/* Whether a step from the site needs nothing of Python, and no repair but the one that finds SP. */
static bool is_ordinary(const pd_site *site, const pd_module *module)
{
    const pd_shared_rule *shared = site->shared;
    if (!is_settled(site, module))
        return false;
    const pd_rule *rule = &shared->rule;
    if (rule->from_libdw && (!shared->trusted_to_step || shared->distrusted))
        return false;
    bool is_near_cfa = rule->frame.start >= INT16_MIN && rule->frame.start + (int64_t)rule->frame.size <= INT16_MAX;
    return rule->frame.size && is_near_cfa && rule->via != PD_VIA_SIGNAL && !rule->is_outermost &&
           !rule->cfa.load && rule->cfa.base < PD_SLOTS && rule->cfa.base != rule->cpu->pc &&
           rule->cfa.offset == (int32_t)rule->cfa.offset && rule->return_address.slot != rule->cpu->sp &&
           !pd_rule_returns_from_above_cfa(rule);
}

/* Whether the full step would end the stack as complete, whatever the registers hold. */
static bool is_root(const pd_site *site, const pd_module *module)
{
    const pd_shared_rule *shared = site->shared;
    return is_settled(site, module) && !site->is_planted && !site->switches_stack && shared->rule.is_outermost &&
           shared->rule.via == PD_VIA_CFI && shared->trusted_to_stop && !shared->distrusted;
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
    fast->return_offset = (int16_t)rule->return_address.offset;
    fast->sp_offset = (int16_t)(rule->via == PD_VIA_CFI ? -(int32_t)cpu->cfa_above_sp : 0);
    fast->frame_start = (int16_t)rule->frame.start;
    fast->frame_end = (int16_t)(rule->frame.start + (int32_t)rule->frame.size);
    fast->via = rule->via;
    fast->is_checked = rule->is_checked;
    fast->loads_sp = false;
    if (rule->frame.slots & ~rule->same & slot_bit(cpu->sp)) {
        const pd_value *sp = restored_value(rule, cpu->sp);
        fast->sp_offset = (int16_t)sp->offset;
        fast->loads_sp = sp->load;
    }
}

static __attribute__((noinline)) const pd_fast_step *fill(pd_walk *walk, pd_fast_step *fast, const pd_module *module,
                                                          uint64_t address)
{
    if (fast->address != address || fast->module != module->id) {
        uint32_t site = pd_sites_intern(walk->sites, module->id, address, PD_RETURN);
        if (site == PD_NO_SITE)
            return NULL;
        *fast = (pd_fast_step){.address = address, .module = module->id, .site = site};
    }
    if (is_ordinary(&walk->sites->sites[fast->site], module))
        cache_step(fast, &walk->sites->sites[fast->site].shared->rule);
    return fast;
}

/* The entry for a return address, whose `rule` is null unless it is ordinary. Null when out of memory. */
static inline const pd_fast_step *fast_step_at(pd_walk *walk, const pd_module *module, uint64_t address)
{
    pd_fast_step *fast = &walk->fast_steps[top_bits(address + module->id, FAST_STEP_BITS)];
    bool is_ready = fast->address == address && fast->module == module->id && fast->rule;
    return __builtin_expect(is_ready, true) ? fast : fill(walk, fast, module, address);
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

/* Brings the walk's position up to date with the passed frames, and its registers unless it has come to its root. */
static void catch_up(pd_walk *walk, const passed_frame *passed, size_t count, uint64_t pc, uint64_t sp)
{
    const pd_cpu *cpu = walk->process.cpu;
    pd_registers *registers = &walk->registers;
    walk->depth += (uint32_t)count;
    walk->frames.count += count;
    walk->site = walk->frames.sites[walk->frames.count - 1];
    walk->module = walk->mapping->module;
    if (is_root(&walk->sites->sites[walk->site], walk->module)) {
        walk_finish(walk, PD_COMPLETE);
        return;
    }
    uint64_t given = slot_bit(cpu->sp) | slot_bit(cpu->pc);
    registers->known = restore(walk, passed, count, ~given, registers->values) | given;
    registers->values[cpu->sp] = sp;
    registers->pc = pc;
    if (cpu->pc != PD_NO_SLOT)
        registers->values[cpu->pc] = pc;
}

static size_t least(size_t one, size_t other)
{
    return one < other ? one : other;
}

/* Compiled twice, since reading a word is a single load where it is as the host's. */
static inline __attribute__((always_inline)) void run(pd_walk *walk, uint64_t address, bool is_plain_word)
{
    const pd_cpu *cpu = walk->process.cpu;
    const uint8_t sp_slot = cpu->sp;
    const uint64_t address_mask = is_plain_word ? UINT64_MAX : cpu->address_mask, pc_mask = walk->pc_mask;
    const pd_memory memory = walk->memory;
    uint32_t *sites = walk->frames.sites + walk->frames.count;
    uint64_t *pcs = walk->frames.pcs + walk->frames.count;
    uint64_t *sps = walk->frames.sps + walk->frames.count;
    uint8_t *vias = walk->frames.vias + walk->frames.count;
    uint64_t *return_slots = walk->return_slots + walk->return_slot_count;

    passed_frame passed[MOST_IN_A_ROW];
    size_t count = 0, room = walk->frames.capacity - walk->frames.count;
    size_t most = least(least(MOST_IN_A_ROW, walk->max_depth - walk->depth), room);
    uint64_t sp = walk->registers.values[sp_slot], values[PD_SLOTS];
    pd_mapping *mapping = walk->mapping;
    for (const pd_fast_step *fast = fast_step_at(walk, mapping->module, address); fast && fast->rule && count < most;
         count++) {
        uint64_t base = sp;
        if (fast->cfa_base != sp_slot) {
            if (!restore(walk, passed, count, slot_bit(fast->cfa_base), values))
                break;
            base = values[fast->cfa_base];
        }
        uint64_t cfa = (base + (uint64_t)fast->cfa_offset) & address_mask;
        if (!is_copied(&memory, cfa, fast->frame_start, (uint32_t)(fast->frame_end - fast->frame_start)))
            break;
        uint64_t return_slot = cfa + (uint64_t)fast->return_offset, caller_sp = cfa + (uint64_t)fast->sp_offset, pc;
        if (is_plain_word)
            memcpy(&pc, memory.bytes + (return_slot - memory.start), sizeof pc);
        else
            pc = word_at(cpu, memory.bytes + (return_slot - memory.start));
        pc &= pc_mask;
        if (fast->loads_sp)
            caller_sp = word_at(cpu, memory.bytes + (caller_sp - memory.start));
        if (!pc || caller_sp <= sp)
            break;

        pd_mapping *its_mapping = mapping;
        if (pc - 1 < mapping->start || pc - 1 >= mapping->end) {
            its_mapping = pd_space_find(walk->process.space, pc - 1);
            if (!its_mapping || its_mapping->binding != walk->process.binding)
                break;
        }
        /* These count only once the caller has passed, but its entry may take the place of this one. */
        passed[count] = (passed_frame){fast->rule, cfa};
        vias[count] = fast->via;
        bool is_checked = fast->is_checked;
        fast = fast_step_at(walk, its_mapping->module, pc - 1 - its_mapping->bias);
        if (!fast || (is_checked && walk->sites->sites[fast->site].follows_call != PD_YES))
            break;
        sites[count] = fast->site;
        pcs[count] = pc;
        sps[count] = sp = caller_sp;
        return_slots[count] = return_slot;
        mapping = its_mapping;
    }
    walk->mapping = mapping;
    walk->return_slot_count = (uint32_t)least(walk->return_slot_count + count, PD_RETURN_SLOTS);
    if (count)
        catch_up(walk, passed, count, pcs[count - 1], sp);
}

void fast_path_run(pd_walk *walk)
{
    const pd_cpu *cpu = walk->process.cpu;
    const pd_site *first = &walk->sites->sites[walk->site];
    if (first->kind != PD_RETURN || !(walk->registers.known & slot_bit(cpu->sp)))
        return;
    if (cpu->word_size == 8 && cpu->address_mask == UINT64_MAX && !is_swapped(cpu))
        run(walk, first->address, true);
    else
        run(walk, first->address, false);
}
