#include "unwind/internal/fast_path.h"
#include "unwind/internal/phases.h"
#include "unwind/internal/plain_code.h"
#include "unwind/internal/step.h"
#include "unwind/internal/trial.h"

enum { FARTHEST_TRAMPOLINE = 4096 }; /* above SP */
enum { LONGEST_TRIAL = 1 << 16 };    /* in frames beyond the depth limit */

int walk_finish(pd_walk *walk, int end)
{
    walk->end = (uint8_t)trial_conclude(walk, end);
    if (walk->lag && walk->depth == 1 && walk->end == PD_BAD_FRAME) /* the registers are the likelier fault */
        walk->end = PD_SKID;
    walk->phase = ENDED;
    return GO_ON;
}

int walk_fail(pd_walk *walk, int end)
{
    if (walk->is_falling_back || (end != PD_NO_UNWIND_INFO && end != PD_BAD_FRAME && end != PD_UNMAPPED))
        return walk_finish(walk, end);
    walk->failure = (uint8_t)end;
    walk->phase = FALL_BACK;
    return GO_ON;
}

int walk_find_site(pd_walk *walk, uint64_t pc, pd_site_kind kind, uint32_t *site)
{
    uint64_t address = pc - (kind != PD_ACTIVATION);
    pd_mapping *mapping = walk->depth ? walk->mapping : NULL; /* most callers are in their callee's file */
    if (!mapping || address < mapping->start || address >= mapping->end)
        mapping = pd_space_find(walk->process.space, address);
    if (!mapping && kind != PD_ACTIVATION) /* a signal trampoline may be the first thing in its page */
        mapping = pd_space_find(walk->process.space, pc);
    walk->mapping = mapping;
    if (mapping && mapping->binding != walk->process.binding)
        return PD_BIND_MAPPING;
    *site = mapping ? pd_sites_intern(walk->sites, mapping->module->id, address - mapping->bias, kind)
                    : pd_sites_intern(walk->sites, PD_MODULE_UNMAPPED, address, kind);
    return *site != PD_NO_SITE ? GO_ON : PD_NO_MEMORY;
}

int walk_enter(pd_walk *walk, uint32_t site, uint64_t pc, pd_via via)
{
    if (walk->depth >= walk->max_depth + (walk->trial.is_open ? LONGEST_TRIAL : 0))
        return walk_finish(walk, PD_MAX_STACK);
    walk->depth++;
    walk->attempt = 0;
    walk->was_sought = walk->is_falling_back = walk->returns_to_zero = false;
    walk->unreadable = walk->assumed_at = 0;
    walk->module = walk->mapping ? walk->mapping->module : NULL;
    if (walk->trial.is_open && walk->module)
        walk->trial.met_generated_code |= walk->module->is_generated;
    if (!pd_walk_push(walk, site, pc, via))
        return PD_NO_MEMORY;
    if (walk->phase != RESOLVE_CHAIN) {
        uint8_t sp = walk->process.cpu->sp;
        if (walk->registers.known & slot_bit(sp))
            walk->frames.sps[walk->frames.count - 1] = walk->registers.values[sp];
        walk->phase = STEP;
    }
    return GO_ON;
}

int walk_reject(pd_walk *walk, int end)
{
    if (walk->is_falling_back || walk->module->planning != PD_PLAN_BY_STACK)
        return walk_fail(walk, end);
    walk->sites->sites[walk->site].is_planned = false;
    walk->attempt++;
    walk->phase = STEP;
    return GO_ON;
}

bool walk_is_on_stack(pd_walk *walk, const pd_registers *registers)
{
    walk->stack_code = registers->pc;
    return registers->pc - registers->values[walk->process.cpu->sp] < FARTHEST_TRAMPOLINE;
}

/* A handler, or a fiber's function, returns to a trampoline's first instruction, not to one that follows a call. */
static bool mark_as_trampoline(pd_walk *walk)
{
    pd_site site = walk->sites->sites[walk->site];
    if (site.kind == PD_ACTIVATION)
        return true;
    uint32_t exact = pd_sites_intern(walk->sites, site.module, site.address + 1, PD_ACTIVATION);
    if (exact != PD_NO_SITE)
        walk->frames.sites[walk->frames.count - 1] = exact;
    return exact != PD_NO_SITE;
}

static int conclude_step(pd_walk *walk, const pd_rule *rule, step_facts facts)
{
    if (rule->via == PD_VIA_SIGNAL && !rule->is_injected && !mark_as_trampoline(walk))
        return PD_NO_MEMORY;
    int end = rule->is_outermost ? PD_COMPLETE : step_repair(walk, rule, facts);
    if (end == PD_COMPLETE || (end != STEP_IS_SOUND && rule->via == PD_VIA_SIGNAL))
        return walk_finish(walk, end);
    if (end != STEP_IS_SOUND && rule->is_checked)
        return walk_reject(walk, end == PD_BAD_FRAME ? PD_NO_UNWIND_INFO : end);
    if (end != STEP_IS_SOUND)
        return walk_fail(walk, end);
    walk->rule = rule;
    walk->phase = ENTER_CALLER;
    return GO_ON;
}

static int fall_back(pd_walk *walk)
{
    const pd_site *site = &walk->sites->sites[walk->site];
    /* Start-up code may leave zero for a function that never returns. Under any other, zero is damage. */
    if (walk->returns_to_zero && site->never_returns != PD_NO && site->never_returns != PD_UNSEEN)
        return site->never_returns == PD_YES ? walk_finish(walk, PD_COMPLETE) : PD_CHECK_RETURN;
    if (!walk->module && walk->depth == 1 && !walk->may_have_crashed)
        return walk_finish(walk, walk->failure);
    if (site->fallback == PD_FALLBACK_UNPLANNED)
        return PD_PLAN_FALLBACK;
    if (!site->fallback_rule)
        return walk_finish(walk, site->fallback == PD_FALLBACK_ROOT ? PD_COMPLETE : walk->failure);
    trial_open(walk, walk->failure);
    if (site->fallback == PD_FALLBACK_FRAME_POINTER) {
        walk->trial.followed_frame_pointer = true;
        walk->trial.chain_depth = walk->module->is_generated ? walk->depth + 1 : 0;
    }
    walk->is_falling_back = true;
    walk->was_sought = false;
    const pd_rule *rule = &site->fallback_rule->rule;
    return conclude_step(walk, rule, step_replay(walk, rule));
}

static bool replay_finds_caller(const pd_walk *walk, const pd_rule *rule, step_facts facts)
{
    return !rule->is_outermost && facts.has_pc && walk->caller.pc & rule->cpu->pc_mask;
}

static int plan(pd_walk *walk)
{
    const pd_module *module = walk->module;
    pd_site *site = &walk->sites->sites[walk->site];
    site->end = module->end;
    if (module->planning == PD_PLAN_BY_STACK)
        return PD_STEP_BY_STACK;
    if (module->planning != PD_PLAN_NEVER) {
        pd_cfi_row row =
            pd_sites_fetch_row(walk->sites, module, walk->process.cpu, site->address, site->kind == PD_ACTIVATION);
        if (row.status == PD_ROW_NO_MEMORY)
            return PD_NO_MEMORY;
        if (row.status == PD_ROW_NONE || row.status == PD_ROW_DOUBTFUL || module->planning == PD_PLAN_ALWAYS) {
            walk->row = row;
            return PD_PLAN_SITE;
        }
        site->shared = row.shared;
        site->in_debug_frame = row.in_debug_frame;
    }
    site->is_planned = true;
    return GO_ON;
}

static int step(pd_walk *walk)
{
    const pd_site *site = &walk->sites->sites[walk->site];
    if (!walk->module)
        return walk_is_on_stack(walk, &walk->registers) ? PD_READ_STACK_CODE : walk_fail(walk, PD_UNMAPPED);
    if (!site->is_planned)
        return plan(walk);
    if (site->is_planted)
        return mark_as_trampoline(walk) ? walk_finish(walk, PD_COMPLETE) : PD_NO_MEMORY;
    if (site->switches_stack && walk->memory.read_word)
        return PD_SWITCH_STACK;
    if (site->switches_stack) { /* it may not have left its stack yet, or not have needed to */
        walk->failure = site->end;
        return fall_back(walk);
    }
    uint8_t result = walk->process.cpu->result;
    if (site->follows_clone && !(walk->registers.known & slot_bit(result)))
        return walk_finish(walk, PD_NO_UNWIND_INFO);
    if (site->follows_clone && walk->registers.values[result] == 0)
        return walk_finish(walk, PD_COMPLETE);
    const pd_shared_rule *shared = site->shared;
    if (!shared)
        return walk_is_on_stack(walk, &walk->registers) ? PD_READ_STACK_CODE : walk_fail(walk, site->end);

    const pd_rule *rule = &shared->rule;
    step_prepare(walk, rule);
    if (!walk->was_sought && step_can_seek_frame(walk, rule)) {
        walk->was_sought = true;
        return PD_SEEK_FRAME;
    }
    if (rule->from_libdw && !(walk->replay && rule->is_plain && !shared->distrusted))
        return PD_STEP_BY_LIBDW;
    step_facts facts = step_replay(walk, rule);
    bool is_trusted = replay_finds_caller(walk, rule, facts) ? shared->trusted_to_step : shared->trusted_to_stop;
    if (rule->from_libdw && !is_trusted)
        return PD_STEP_BY_LIBDW;
    return conclude_step(walk, rule, facts);
}

void pd_walk_offer_step(pd_walk *walk, const pd_registers *caller, uint64_t unreadable)
{
    pd_shared_rule *shared = walk->sites->sites[walk->site].shared;
    const pd_rule *rule = &shared->rule;
    step_facts facts = {0};
    walk->ran_past_copy |= unreadable && unreadable >= walk->registers.values[rule->cpu->sp];
    walk->unreadable = unreadable;
    if (rule->is_plain) {
        facts = step_replay(walk, rule);
        bool steps = replay_finds_caller(walk, rule, facts);
        if (caller ? steps && step_agrees(walk, rule, caller) : !steps) {
            *(steps ? &shared->trusted_to_step : &shared->trusted_to_stop) = true;
        } else if (!shared->distrusted) {
            shared->distrusted = true;
            fast_path_forget(walk);
        }
        /* libdw does not say why it stopped. The replay's facts do, unless the replay found a caller. */
        facts.has_pc &= !steps;
    }
    if (caller) {
        walk->caller = *caller;
        facts.has_pc = true;
    }
    if (conclude_step(walk, rule, facts) != GO_ON)
        walk_finish(walk, PD_BAD_FRAME);
}

void pd_walk_switch_stack(pd_walk *walk, const pd_registers *caller, const pd_shared_rule *shared)
{
    if (!caller || !caller->pc) {
        walk_finish(walk, caller ? PD_COMPLETE : walk->sites->sites[walk->site].end);
        return;
    }
    walk->caller = *caller;
    walk->rule = &shared->rule;
    walk->phase = ENTER_CALLER;
}

void pd_walk_try_rule(pd_walk *walk, pd_shared_rule *shared, bool is_settled)
{
    pd_site *site = &walk->sites->sites[walk->site];
    site->shared = shared;
    site->is_planned = is_settled;
    if (!shared || conclude_step(walk, &shared->rule, step_replay(walk, &shared->rule)) != GO_ON)
        walk_finish(walk, walk->module->end);
}

void pd_walk_pass_trampoline(pd_walk *walk, const pd_shared_rule *shared)
{
    int request;
    if (!shared) {
        bool is_mapped = walk->phase == STEP && walk->module;
        request = walk_fail(walk, is_mapped ? walk->sites->sites[walk->site].end : PD_UNMAPPED);
    } else if (walk->phase == ENTER_CALLER) {
        step_commit(walk);
        request = walk_enter(walk, walk->caller_site, walk->registers.pc, walk->rule->via);
    } else {
        request = conclude_step(walk, &shared->rule, step_replay(walk, &shared->rule));
    }
    if (request != GO_ON)
        walk_finish(walk, PD_BAD_FRAME);
}

pd_request pd_walk_run(pd_walk *walk)
{
    int request = GO_ON;
    while (request == GO_ON) {
        switch (walk->phase) {
        case ENTER_FIRST:
            request = walk_enter_first(walk);
            break;
        case ALLOW_FOR_LAG:
            request = walk_allow_for_lag(walk);
            break;
        case STEP:
            request = step(walk);
            break;
        case FALL_BACK:
            request = fall_back(walk);
            break;
        case ENTER_CALLER:
            request = walk_enter_caller(walk);
            break;
        case RESOLVE_CHAIN:
            request = walk_resolve_chain(walk);
            break;
        default:
            request = PD_DONE;
        }
        if ((request == PD_PLAN_SITE || request == PD_CHECK_CALL) && walk->process.cpu->decode)
            request = plain_code_serve(walk, request);
    }
    return (pd_request)request;
}
