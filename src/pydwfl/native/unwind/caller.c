/* Decides whether the caller that a step found is believable, and moves to it. */
#include "unwind/internal/fast_path.h"
#include "unwind/internal/phases.h"
#include "unwind/internal/step.h"
#include "unwind/internal/trial.h"

enum { LARGEST_LEAF_AND_CALLER = 4096 }; /* in bytes of stack */

/* Whether the call before a site may lead to code that is not in its file. Gives a request until that is known. */
static int check_callee(pd_walk *walk, uint32_t site, pd_answer *is_computed)
{
    walk->caller_site = site;
    *is_computed = walk->sites->sites[site].call_is_computed;
    return *is_computed == PD_UNASKED ? PD_CHECK_CALLEE : GO_ON;
}

/* Generated code that keeps no frame pointer still has its caller's, which would pass over that caller. Then either
 * the call that the chain came out at cannot reach generated code, or the true return address is near SP. */
static int check_chain_exit(pd_walk *walk, bool *is_sound)
{
    const pd_cpu *cpu = walk->process.cpu;
    const uint64_t *sps = walk->frames.sps + walk->frames.count - 2;
    pd_answer is_computed;
    int request = check_callee(walk, walk->site, &is_computed);
    *is_sound = is_computed == PD_YES;
    uint64_t word, record = sps[1] - 2 * cpu->word_size;
    for (uint64_t at = sps[0]; request == GO_ON && *is_sound && at < record && at < sps[0] + 16; at += cpu->word_size) {
        uint32_t site;
        if (!pd_walk_read(walk, at, &word) || !pd_space_find(walk->process.space, word &= walk->pc_mask))
            continue;
        if ((request = walk_find_site(walk, word, PD_RETURN, &site)) == GO_ON)
            request = check_callee(walk, site, &is_computed);
        *is_sound = is_computed != PD_YES;
    }
    return request;
}

/* Generated code that has set no frame pointer still has its caller's, whose return address the step has found. The
 * true one is then the first pointer to code above SP. Asks about that, if both are in one file. */
static int seek_caller_of_leaf(pd_walk *walk)
{
    const pd_cpu *cpu = walk->process.cpu;
    if (!walk->is_falling_back || walk->was_sought || !walk->module || !walk->module->is_generated ||
        walk->mapping->module->is_generated || walk->sites->sites[walk->site].kind != PD_ACTIVATION ||
        cpu->lr != PD_NO_SLOT)
        return GO_ON;
    uint64_t word, sp = walk->registers.values[cpu->sp], size = walk->registers.values[cpu->frame_pointer] - sp;
    const pd_mapping *mapping = NULL;
    for (uint64_t at = sp; !mapping && size <= LARGEST_LEAF_AND_CALLER && at - sp < size; at += cpu->word_size)
        if (pd_walk_read(walk, walk->leaf_return_at = at, &word))
            mapping = pd_space_find(walk->process.space, word);
    walk->was_sought = mapping == walk->mapping;
    return walk->was_sought ? PD_SEEK_CALLER : GO_ON;
}

void pd_walk_assume_leaf(pd_walk *walk)
{
    const pd_cpu *cpu = walk->process.cpu;
    pd_walk_read(walk, walk->leaf_return_at, &walk->caller.pc);
    walk->caller.values[cpu->sp] = walk->leaf_return_at + cpu->word_size;
    walk->caller.values[cpu->frame_pointer] = walk->registers.values[cpu->frame_pointer];
}

/* Checks a return address that may be garbage. Leaves the phase as it is if it passes. */
static int check_return_address(pd_walk *walk, uint32_t site)
{
    int end = walk->rule->is_checked ? walk->mapping->module->end : PD_BAD_FRAME;
    pd_answer answer = walk->sites->sites[site].follows_call;
    walk->caller_site = site;
    if (answer == PD_UNASKED)
        return PD_CHECK_CALL;
    if (answer == PD_YES && !walk->module) { /* a wild call is never a plain one */
        int request = check_callee(walk, site, &answer);
        if (request != GO_ON)
            return request;
    }
    if (answer == PD_NO || (answer == PD_UNSEEN && walk->module && walk->module->planning == PD_PLAN_BY_STACK))
        return walk_reject(walk, end);
    if (answer == PD_UNSEEN)
        trial_open(walk, end);
    return GO_ON;
}

int walk_enter_caller(pd_walk *walk)
{
    const pd_rule *rule = walk->rule;
    bool is_signal = rule->via == PD_VIA_SIGNAL;
    bool ends_trial = walk->trial.is_open && (rule->via == PD_VIA_CFI || rule->via == PD_VIA_EXIDX) &&
                      !walk->is_falling_back && !walk->module->is_generated;
    int request;
    if (ends_trial) {
        bool is_sound = trial_is_passed(walk);
        bool left_generated_code = walk->trial.chain_depth == walk->depth;
        if (is_sound && left_generated_code && (request = check_chain_exit(walk, &is_sound)) != GO_ON)
            return request;
        if (!is_sound)
            return walk_finish(walk, PD_BAD_FRAME);
    }
    uint32_t site;
    if ((request = walk_find_site(walk, walk->caller.pc, is_signal ? PD_ACTIVATION : PD_RETURN, &site)) != GO_ON)
        return request;
    /* Older kernels take a precise event's registers at the interrupt, which may come later still. */
    if (walk->lag && walk->depth == 1 && !is_signal) {
        bool has_code = walk->mapping && walk->mapping->module->code;
        pd_answer follows_call = walk->sites->sites[walk->caller_site = site].follows_call;
        if (!walk->mapping || (has_code && follows_call != PD_YES))
            return has_code && follows_call == PD_UNASKED ? PD_CHECK_CALL : walk_finish(walk, PD_SKID);
    }
    uint8_t sp = rule->cpu->sp;
    if (is_signal) {
        if (!walk->mapping)
            trial_open(walk, PD_UNMAPPED);
    } else if (!walk->mapping) {
        /* A return address in no mapping may be garbage, so it is not shown as a frame. */
        if (rule->is_checked)
            return walk_reject(walk, PD_NO_UNWIND_INFO);
        walk->caller_site = site;
        return walk_is_on_stack(walk, &walk->caller) ? PD_READ_STACK_CODE : walk_fail(walk, PD_UNMAPPED);
    } else if (rule->is_checked || walk->trial.is_open || walk->caller.values[sp] < walk->registers.values[sp]) {
        if ((request = check_return_address(walk, site)) != GO_ON || walk->phase != ENTER_CALLER ||
            (request = seek_caller_of_leaf(walk)) != GO_ON)
            return request;
    }
    walk->trial.is_open &= !ends_trial;
    step_commit(walk);
    if (walk->return_slot_count < PD_RETURN_SLOTS)
        walk->return_slots[walk->return_slot_count++] = walk->registers.values[sp] - rule->cpu->word_size;
    request = walk_enter(walk, site, walk->registers.pc, walk->was_sought ? PD_VIA_FRAME_POINTER : rule->via);
    if (request == GO_ON && walk->phase == STEP && walk->replay && !walk->trial.is_open)
        fast_path_run(walk);
    return request;
}
