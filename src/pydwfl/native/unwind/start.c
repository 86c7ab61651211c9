/* How a walk begins: from registers, or from a recorded chain. */
#include "common/internal/prefetch.h"
#include "unwind/internal/phases.h"
#include "unwind/internal/step.h"

enum { FEWEST_ADDRESS_BITS = 36 };

/* A signed return address has its signature above the CPU's address width. No file records that width, so the
 * highest mapping stands in for it. */
static uint64_t code_address_mask(const pd_process_view *process)
{
    const pd_cpu *cpu = process->cpu;
    if (!cpu)
        return UINT64_MAX;
    uint64_t mask = cpu->pc_mask & cpu->address_mask;
    if (cpu->signs_return_addresses && process->space->root) {
        uint64_t highest = pd_space_end(process->space) - 1;
        mask &= UINT64_MAX >> __builtin_clzll(highest | UINT64_C(1) << (FEWEST_ADDRESS_BITS - 1));
    }
    return mask;
}

/* A frame's address is known only after the step before it, but most frames are where they were in the last stack. */
static void prefetch_frames(pd_walk *walk)
{
    const pd_memory *memory = &walk->memory;
    for (uint32_t i = 0; i < walk->return_slot_count; i++)
        if (walk->return_slots[i] - memory->start < memory->size)
            prefetch(memory->bytes, walk->return_slots[i] - memory->start, CACHE_LINE);
    walk->return_slot_count = 0;
}

void pd_walk_begin(pd_walk *walk)
{
    prefetch_frames(walk);
    const pd_cpu *cpu = walk->process.cpu;
    pd_registers *registers = &walk->registers;
    walk->pc_mask = code_address_mask(&walk->process);
    registers->pc = step_strip_signature(walk, registers->pc);
    if (cpu->address_mask != UINT64_MAX)
        for (uint8_t slot = 0; slot < cpu->slot_count; slot++)
            registers->values[slot] &= cpu->address_mask;
    if (cpu->pc != PD_NO_SLOT) {
        registers->values[cpu->pc] = registers->pc;
        registers->known |= slot_bit(cpu->pc);
    }
    walk->depth = 0;
    walk->ran_past_copy = walk->is_off_copy = walk->trial.is_open = false;
    walk->lag = PD_NO_LAG;
    walk->phase = ENTER_FIRST;
}

void pd_walk_begin_chain(pd_walk *walk, const uint64_t *chain, uint32_t depth, bool is_exact)
{
    walk->pc_mask = code_address_mask(&walk->process);
    walk->chain = chain;
    walk->chain_depth = depth;
    walk->chain_is_exact = is_exact;
    walk->chain_via = PD_VIA_RECORDED;
    walk->chain_end = PD_RECORDED;
    walk->depth = 0;
    walk->trial.is_open = false;
    walk->lag = PD_NO_LAG;
    walk->phase = RESOLVE_CHAIN;
}

void pd_walk_begin_leaf(pd_walk *walk, const uint64_t *pc)
{
    pd_walk_begin_chain(walk, pc, pc != NULL, true);
    walk->chain_via = PD_VIA_REGISTERS;
    walk->chain_end = PD_NO_USER_STACK;
}

int walk_enter_first(pd_walk *walk)
{
    uint32_t site;
    int request = walk_find_site(walk, walk->registers.pc, PD_ACTIVATION, &site);
    if (request == GO_ON)
        request = walk_enter(walk, site, walk->registers.pc, PD_VIA_REGISTERS);
    if (walk->lag && walk->phase == STEP && walk->module)
        walk->phase = ALLOW_FOR_LAG;
    return request;
}

/* A precise event's PC is an instruction that has already run. Its frame is shown as it is, but the first step needs
 * a PC and registers that belong together. */
int walk_allow_for_lag(pd_walk *walk)
{
    const pd_cpu *cpu = walk->process.cpu;
    const pd_site *site = &walk->sites->sites[walk->site];
    pd_registers *registers = &walk->registers;
    uint64_t next = registers->pc + site->size, pushed;
    if (site->outcome == PD_UNREAD)
        return PD_READ_OUTCOME;
    if (site->outcome == PD_UNREADABLE && !walk->module->is_generated)
        return walk_finish(walk, walk->module->end);
    if (site->outcome == PD_UNREADABLE || site->outcome == PD_LEAVES || walk->lag == PD_UNKNOWN_LAG)
        return walk_finish(walk, PD_SKID);
    if (site->outcome == PD_CALLS) {
        if (!pd_walk_read(walk, registers->values[cpu->sp], &pushed))
            return walk_finish(walk, PD_TRUNCATED);
        if (pushed != next)
            return walk_finish(walk, PD_SKID);
        walk->frames.sps[walk->frames.count - 1] = registers->values[cpu->sp] += cpu->word_size;
    } else if (site->outcome == PD_FALLS_THROUGH) {
        int request = walk_find_site(walk, next, PD_ACTIVATION, &walk->site);
        if (request != GO_ON)
            return request;
        walk->module = walk->mapping ? walk->mapping->module : NULL;
        registers->pc = next;
        if (cpu->pc != PD_NO_SLOT)
            registers->values[cpu->pc] = next;
    }
    walk->phase = STEP;
    return GO_ON;
}

int walk_resolve_chain(pd_walk *walk)
{
    if (walk->lag && walk->depth == 1 && walk->module) { /* a return has already taken its caller off the chain */
        pd_outcome outcome = walk->sites->sites[walk->site].outcome;
        if (outcome == PD_UNREAD || outcome == PD_LEAVES)
            return outcome == PD_UNREAD ? PD_READ_OUTCOME : walk_finish(walk, PD_SKID);
    }
    if (walk->depth == walk->chain_depth)
        return walk_finish(walk, walk->chain_end);
    uint32_t site;
    uint64_t pc = walk->chain[walk->depth] & walk->pc_mask;
    pd_site_kind kind = walk->depth == 0 || walk->chain_is_exact ? PD_ACTIVATION : PD_RECORDED_RETURN;
    int request = walk_find_site(walk, pc, kind, &site);
    return request == GO_ON ? walk_enter(walk, site, pc, walk->chain_via) : request;
}
