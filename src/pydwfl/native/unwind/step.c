#include "unwind/internal/step.h"

enum { FARTHEST_FRAME = 1 << 16, FARTHEST_ALIGNED_FRAME = 1 << 13 };
enum { LOWEST_STACK = 1 << 16, BELOW_SP = 512 }; /* how far a frame may reach below SP */
/* A step that goes up by more than this is taken to change stacks. Large frames hang on the frame pointer. */
enum { LARGEST_FRAME = 1 << 17, LARGEST_BY_FRAME_POINTER = 1 << 23 };

bool pd_walk_read(const pd_walk *walk, uint64_t address, uint64_t *word)
{
    const pd_memory *memory = &walk->memory;
    const pd_cpu *cpu = walk->process.cpu;
    uint64_t offset = address - memory->start;
    if (offset < memory->size && memory->size - offset >= cpu->word_size)
        *word = word_at(cpu, memory->bytes + offset);
    else if (memory->read_word && memory->read_word(memory->context, address, word))
        *word &= cpu->address_mask;
    else if (address && address == walk->assumed_at)
        *word = walk->assumed_word;
    else
        return false;
    return true;
}

static bool is_known(const pd_registers *registers, uint8_t slot)
{
    return registers->known & slot_bit(slot);
}

static void set(pd_registers *registers, uint8_t slot, uint64_t value)
{
    registers->values[slot] = value;
    registers->known |= slot_bit(slot);
}

static uint64_t stack_pointer(const pd_walk *walk)
{
    return walk->registers.values[walk->process.cpu->sp];
}

static bool sum_of(const pd_walk *walk, const pd_value *value, step_facts facts, uint64_t *sum)
{
    if (value->base == PD_CFA ? !facts.has_cfa : !is_known(&walk->registers, value->base))
        return false;
    uint64_t base = value->base == PD_CFA ? facts.cfa : walk->registers.values[value->base];
    *sum = (base + (uint64_t)value->offset) & walk->process.cpu->address_mask;
    return true;
}

static bool evaluate(pd_walk *walk, const pd_value *value, step_facts facts, uint64_t *result)
{
    uint64_t sum;
    if (!sum_of(walk, value, facts, &sum))
        return false;
    *result = sum;
    if (!value->load || pd_walk_read(walk, sum, result))
        return true;
    walk->ran_past_copy |= sum >= stack_pointer(walk);
    walk->unreadable = sum;
    return false;
}

void step_prepare(pd_walk *walk, const pd_rule *rule)
{
    /* A frame pointer that a callee saved below SP was not copied, but the back chain gives the same CFA. */
    const pd_cpu *cpu = rule->cpu;
    uint64_t cfa;
    if (cpu->has_back_chain && rule->cfa.base < PD_SLOTS && !rule->cfa.load &&
        (cpu->callee_saved & ~walk->registers.known & slot_bit(rule->cfa.base)) &&
        pd_walk_read(walk, stack_pointer(walk), &cfa))
        set(&walk->registers, rule->cfa.base, (cfa - (uint64_t)rule->cfa.offset) & cpu->address_mask);
}

static const pd_value *saved_sp(const pd_rule *rule)
{
    for (const pd_value *value = rule->restored; value < rule->restored + rule->count; value++)
        if (value->slot == rule->cpu->sp && value->load && value->base == PD_CFA)
            return value;
    return NULL;
}

/* Whether the CFA is read from just below SP, where perf copies nothing. */
static bool keeps_cfa_below_sp(const pd_rule *rule)
{
    return rule->cfa.load && rule->cfa.base == rule->cpu->sp && rule->cfa.offset < 0;
}

bool step_can_seek_frame(const pd_walk *walk, const pd_rule *rule)
{
    uint64_t word;
    if (!rule->is_plain || rule->return_address.base != PD_CFA)
        return false;
    if (rule->cfa.load)
        return keeps_cfa_below_sp(rule) && !pd_walk_read(walk, stack_pointer(walk) + (uint64_t)rule->cfa.offset, &word);
    return !is_known(&walk->registers, rule->cfa.base) && rule->cfa.base < PD_SLOTS && saved_sp(rule);
}

/* The lowest CFA above `after` that a copy of the word below SP, left further down the stack, would give. */
static uint64_t next_copied_cfa(const pd_walk *walk, const pd_rule *rule, uint64_t after)
{
    uint64_t sp = stack_pointer(walk), lowest = sp + FARTHEST_ALIGNED_FRAME, word;
    for (uint64_t at = sp; at < lowest && pd_walk_read(walk, at, &word); at += rule->cpu->word_size) {
        uint64_t cfa = word + rule->cfa_addend;
        if (word > at && cfa > after && cfa < lowest)
            lowest = cfa;
    }
    return lowest - sp < FARTHEST_ALIGNED_FRAME ? lowest : 0;
}

/* The lowest CFA above `after` for which the frame's saved SP is the caller's SP that this CFA implies. */
static uint64_t next_saved_cfa(const pd_walk *walk, const pd_rule *rule, uint64_t after)
{
    uint64_t lowest = stack_pointer(walk) + (uint64_t)rule->cfa.offset, saved = (uint64_t)saved_sp(rule)->offset, word;
    uint64_t cfa = after ? after + rule->cpu->word_size : lowest;
    for (; cfa - lowest < FARTHEST_FRAME && pd_walk_read(walk, cfa + saved, &word); cfa += rule->cpu->word_size)
        if (word == cfa - rule->cpu->cfa_above_sp)
            return cfa;
    return 0;
}

uint64_t pd_walk_seek_frame(pd_walk *walk, uint64_t after, uint64_t *return_address)
{
    const pd_rule *rule = &walk->sites->sites[walk->site].shared->rule;
    step_facts facts = {.has_cfa = true, .cfa = after};
    while ((facts.cfa = (rule->cfa.load ? next_copied_cfa : next_saved_cfa)(walk, rule, facts.cfa)))
        if (evaluate(walk, &rule->return_address, facts, return_address) &&
            pd_space_find(walk->process.space, *return_address &= walk->pc_mask))
            break;
    return facts.cfa;
}

void pd_walk_assume_cfa(pd_walk *walk, uint64_t cfa)
{
    const pd_rule *rule = &walk->sites->sites[walk->site].shared->rule;
    if (rule->cfa.load) {
        walk->assumed_at = stack_pointer(walk) + (uint64_t)rule->cfa.offset;
        walk->assumed_word = cfa - rule->cfa_addend;
    } else {
        set(&walk->registers, rule->cfa.base, (cfa - (uint64_t)rule->cfa.offset) & rule->cpu->address_mask);
    }
}

/* The usual step, without a check for each value: all come from one frame, and all of that was copied. */
static bool replay_whole_frame(pd_walk *walk, const pd_rule *rule, uint64_t cfa)
{
    if (!rule->frame.size || !is_copied(&walk->memory, cfa, rule->frame.start, rule->frame.size))
        return false;
    pd_registers *caller = &walk->caller;
    caller->pc = value_in_frame(walk, &rule->return_address, cfa);
    for (const pd_value *value = rule->restored, *end = value + rule->count; value < end; value++)
        caller->values[value->slot] = value_in_frame(walk, value, cfa);
    caller->known = rule->frame.slots;
    return true;
}

step_facts step_replay(pd_walk *walk, const pd_rule *rule)
{
    pd_registers *caller = &walk->caller;
    step_facts facts = {0};
    facts.has_cfa = evaluate(walk, &rule->cfa, facts, &facts.cfa);
    facts.cfa = (facts.cfa + rule->cfa_addend) & rule->cpu->address_mask;
    facts.has_pc = facts.has_cfa && replay_whole_frame(walk, rule, facts.cfa);
    if (facts.has_pc)
        return facts;
    facts.has_pc = evaluate(walk, &rule->return_address, facts, &caller->pc);
    uint64_t known = 0;
    for (const pd_value *value = rule->restored; value < rule->restored + rule->count; value++)
        if (evaluate(walk, value, facts, &caller->values[value->slot]))
            known |= slot_bit(value->slot);
    caller->known = known;
    return facts;
}

bool step_agrees(const pd_walk *walk, const pd_rule *rule, const pd_registers *by_libdw)
{
    const pd_registers *replayed = &walk->caller;
    uint64_t ignored = slot_bit(rule->cpu->pc) | slot_bit(rule->return_address.slot);
    uint64_t known = replayed->known | (rule->same & walk->registers.known);
    if (known != (by_libdw->known & ~ignored) || (replayed->pc ^ by_libdw->pc) & rule->cpu->pc_mask)
        return false;
    for (uint8_t slot = 0; slot < rule->cpu->slot_count; slot++) {
        const pd_registers *holder = is_known(replayed, slot) ? replayed : &walk->registers;
        if (known & slot_bit(slot) && holder->values[slot] != by_libdw->values[slot])
            return false;
    }
    return true;
}

/* CFI often leaves a register's slot in force after the epilogue has popped it. The slot is then below SP,
 * where it was not copied or a signal may have overwritten it, and the register itself holds the value. */
static bool was_popped(const pd_walk *walk, const pd_value *value, step_facts facts, bool was_read)
{
    uint64_t address, sp = stack_pointer(walk);
    if (!value->load || !sum_of(walk, value, facts, &address) || address >= sp)
        return false;
    return is_known(&walk->registers, value->slot) && !(was_read && sp - address <= walk->process.cpu->red_zone);
}

static void recover_popped(pd_walk *walk, const pd_rule *rule, step_facts *facts)
{
    for (const pd_value *value = rule->restored; value < rule->restored + rule->count; value++)
        if (value->slot != rule->cpu->sp && was_popped(walk, value, *facts, is_known(&walk->caller, value->slot)))
            set(&walk->caller, value->slot, walk->registers.values[value->slot]);
    if (rule->return_address.slot == rule->cpu->lr && was_popped(walk, &rule->return_address, *facts, facts->has_pc)) {
        walk->caller.pc = walk->registers.values[rule->cpu->lr];
        facts->has_pc = true;
    }
}

/* Whether the CFA is off the back chain, as when the CFI has missed a pop. A few links are followed, since a
 * function may push several frames, as the vDSO's do. */
static bool leaves_back_chain(const pd_walk *walk, uint64_t cfa)
{
    uint64_t link = stack_pointer(walk);
    for (int frames = 0; link && link < cfa && frames < 4; frames++)
        if (!pd_walk_read(walk, link, &link))
            return false;
    return link != cfa;
}

/* Whether an address that the rule led to lies on another stack than SP. */
static bool is_on_other_stack(const pd_walk *walk, const pd_rule *rule, uint64_t address)
{
    const pd_cpu *cpu = rule->cpu;
    uint64_t sp = stack_pointer(walk);
    bool is_by_register = rule->is_plain && !rule->cfa.load && rule->via != PD_VIA_SIGNAL && !walk->is_falling_back;
    if (address < LOWEST_STACK || address % 4 || address >> 57)
        return false;
    if (address < sp)
        return sp - address > BELOW_SP;
    if (is_by_register && rule->cfa.base == cpu->sp && !saved_sp(rule))
        return false;
    bool may_be_large = is_by_register && (rule->cfa.base == cpu->frame_pointer || cpu->frame_pointer == PD_NO_SLOT);
    return address - sp > (may_be_large ? LARGEST_BY_FRAME_POINTER : LARGEST_FRAME);
}

/* Why the stack ends, when a value that the step needs could not be had. */
static int end_for_lack_of_a_value(const pd_walk *walk, const pd_rule *rule, step_facts facts)
{
    uint64_t address = facts.has_cfa ? facts.cfa : walk->unreadable;
    if (walk->is_off_copy || is_on_other_stack(walk, rule, address))
        return PD_OTHER_STACK;
    return walk->ran_past_copy ? PD_TRUNCATED : PD_BAD_FRAME;
}

static bool has_passed(const pd_walk *walk, uint64_t sp)
{
    for (size_t i = walk->frames.count - walk->depth; i < walk->frames.count; i++)
        if (walk->frames.sps[i] == sp)
            return true;
    return false;
}

uint64_t step_strip_signature(const pd_walk *walk, uint64_t pc)
{
    const pd_cpu *cpu = walk->process.cpu;
    uint64_t plain = pc & cpu->pc_mask & cpu->address_mask, stripped = pc & walk->pc_mask;
    return stripped != plain && pd_space_find(walk->process.space, stripped) ? stripped : plain;
}

int step_repair(pd_walk *walk, const pd_rule *rule, step_facts facts)
{
    const pd_cpu *cpu = rule->cpu;
    pd_registers *caller = &walk->caller;
    bool is_signal = rule->via == PD_VIA_SIGNAL;
    bool is_activation = walk->sites->sites[walk->site].kind == PD_ACTIVATION;

    if (rule->via == PD_VIA_CFI && rule->is_plain && is_activation && !cpu->saves_below_sp)
        recover_popped(walk, rule, &facts);
    if (rule->via == PD_VIA_CFI && cpu->has_back_chain && is_activation && facts.has_cfa &&
        leaves_back_chain(walk, facts.cfa))
        return PD_BAD_FRAME;
    if (!facts.has_pc)
        return end_for_lack_of_a_value(walk, rule, facts);
    caller->pc = is_signal ? step_strip_signature(walk, caller->pc) : caller->pc & walk->pc_mask;
    if (caller->pc == 0 && !is_signal) {
        walk->returns_to_zero = true;
        uint64_t link;
        bool ends_back_chain = facts.has_cfa && pd_walk_read(walk, facts.cfa, &link) && !link;
        bool is_root = cpu->zero_return_is_outermost && (rule->via == PD_VIA_CFI || ends_back_chain);
        return is_root ? PD_COMPLETE : PD_BAD_FRAME;
    }

    /* The CFA fixes the caller's SP, even where the CFI keeps a copy in a register that was not sampled. */
    if (!is_known(caller, cpu->sp) || rule->same & slot_bit(cpu->sp)) {
        if (!facts.has_cfa)
            return end_for_lack_of_a_value(walk, rule, facts);
        set(caller, cpu->sp, facts.cfa - (rule->via == PD_VIA_CFI ? cpu->cfa_above_sp : 0));
    }
    if (pd_rule_returns_from_above_cfa(rule) && facts.has_cfa && caller->values[cpu->sp] == facts.cfa)
        caller->values[cpu->sp] += (uint64_t)rule->return_address.offset + cpu->word_size;
    if (is_signal) /* the handler may run on another stack */
        return STEP_IS_SOUND;

    uint64_t sp = stack_pointer(walk), caller_sp = caller->values[cpu->sp];
    bool may_lack_a_frame = is_activation || !rule->return_address.load || cpu->has_back_chain;
    if (caller_sp < sp) /* only CFI can lead to another stack */
        return rule->via == PD_VIA_CFI && !has_passed(walk, caller_sp) ? STEP_IS_SOUND : PD_BAD_FRAME;
    bool advances = caller_sp > sp || (caller_sp == sp && may_lack_a_frame && caller->pc != walk->registers.pc);
    return advances ? STEP_IS_SOUND : PD_BAD_FRAME;
}

void step_commit(pd_walk *walk)
{
    const pd_rule *rule = walk->rule;
    pd_registers *registers = &walk->registers;
    uint64_t caller_sp = walk->caller.values[rule->cpu->sp];
    bool is_copied = caller_sp - walk->memory.start <= walk->memory.size;
    if (is_copied || walk->memory.read_word)
        walk->is_off_copy = false;
    else
        walk->is_off_copy |= is_on_other_stack(walk, rule, caller_sp);
    for (uint64_t rest = walk->caller.known; rest; rest &= rest - 1) {
        int slot = __builtin_ctzll(rest);
        registers->values[slot] = walk->caller.values[slot];
    }
    /* The call overwrote what the caller had in the link register. */
    registers->known = ((registers->known & rule->kept) | walk->caller.known) & ~slot_bit(rule->return_address.slot);
    registers->pc = walk->caller.pc;
    if (rule->cpu->pc != PD_NO_SLOT)
        set(registers, rule->cpu->pc, registers->pc);
}
