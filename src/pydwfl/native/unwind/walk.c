#include "unwind/walk.h"

#include "common/internal/grow.h"
#include "common/internal/prefetch.h"
#include "unwind/internal/step.h"
#include "unwind/internal/fast_path.h"
#include "unwind/internal/trial.h"

enum { ENTER_FIRST, ALLOW_FOR_LAG, STEP, FALL_BACK, ENTER_CALLER, RESOLVE_CHAIN, ENDED };
enum { GO_ON = -1 }; /* in place of a request */
enum { FARTHEST_TRAMPOLINE = 4096 }; /* above SP */
enum { LONGEST_TRIAL = 1 << 16 };    /* in frames beyond the depth limit */
enum { FEWEST_ADDRESS_BITS = 36 };

void pd_walk_clear(pd_walk *walk)
{
    free(walk->frames.sites);
    free(walk->frames.pcs);
    free(walk->frames.sps);
    free(walk->frames.vias);
    walk->frames = (pd_frames){0};
}

static bool make_room(pd_frames *frames)
{
    size_t needed = frames->count + 1, old = frames->capacity, capacities[] = {old, old, old, old};
    void *sites = grown(frames->sites, &capacities[0], needed, sizeof *frames->sites);
    void *pcs = grown(frames->pcs, &capacities[1], needed, sizeof *frames->pcs);
    void *sps = grown(frames->sps, &capacities[2], needed, sizeof *frames->sps);
    void *vias = grown(frames->vias, &capacities[3], needed, sizeof *frames->vias);
    frames->sites = sites ? sites : frames->sites;
    frames->pcs = pcs ? pcs : frames->pcs;
    frames->sps = sps ? sps : frames->sps;
    frames->vias = vias ? vias : frames->vias;
    if (sites && pcs && sps && vias)
        frames->capacity = capacities[0];
    return sites && pcs && sps && vias;
}

bool pd_walk_push(pd_walk *walk, uint32_t site, uint64_t pc, pd_via via)
{
    pd_frames *frames = &walk->frames;
    if (site == PD_NO_SITE || (frames->count == frames->capacity && !make_room(frames)))
        return false;
    frames->sites[frames->count] = walk->site = site;
    frames->pcs[frames->count] = pc;
    frames->sps[frames->count] = 0;
    frames->vias[frames->count++] = (uint8_t)via;
    return true;
}

static int finish(pd_walk *walk, int end)
{
    walk->end = (uint8_t)trial_conclude(walk, end);
    if (walk->lag && walk->depth == 1 && walk->end == PD_BAD_FRAME) /* the registers are the likelier fault */
        walk->end = PD_SKID;
    walk->phase = ENDED;
    return GO_ON;
}

/* The step has failed. Unless it lacked a file or a part of the stack, the site's fallback gets one chance. */
static int fail(pd_walk *walk, int end)
{
    if (walk->is_falling_back || (end != PD_NO_UNWIND_INFO && end != PD_BAD_FRAME && end != PD_UNMAPPED))
        return finish(walk, end);
    walk->failure = (uint8_t)end;
    walk->phase = FALL_BACK;
    return GO_ON;
}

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

/* Finds the site of a PC. `walk->mapping` is then its mapping, or null. */
static int find_site(pd_walk *walk, uint64_t pc, pd_site_kind kind, uint32_t *site)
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

static int enter(pd_walk *walk, uint32_t site, uint64_t pc, pd_via via)
{
    if (walk->depth >= walk->max_depth + (walk->trial.is_open ? LONGEST_TRIAL : 0))
        return finish(walk, PD_MAX_STACK);
    walk->depth++;
    walk->attempt = 0;
    walk->was_sought = walk->is_falling_back = walk->returns_to_zero = false;
    walk->unreadable = walk->assumed_at = 0;
    walk->module = walk->mapping ? walk->mapping->module : NULL;
    if (!pd_walk_push(walk, site, pc, via))
        return PD_NO_MEMORY;
    if (walk->phase != RESOLVE_CHAIN) {
        uint8_t sp = walk->process.cpu->sp;
        walk->frames.sps[walk->frames.count - 1] = walk->registers.known & slot_bit(sp) ? walk->registers.values[sp] : 0;
        walk->phase = STEP;
    }
    return GO_ON;
}

static int enter_first(pd_walk *walk)
{
    uint32_t site;
    int request = find_site(walk, walk->registers.pc, PD_ACTIVATION, &site);
    if (request == GO_ON)
        request = enter(walk, site, walk->registers.pc, PD_VIA_REGISTERS);
    if (walk->lag && walk->phase == STEP && walk->module)
        walk->phase = ALLOW_FOR_LAG;
    return request;
}

/* A precise event's PC is an instruction that has already run. Its frame is shown as it is, but the first step needs
 * a PC and registers that belong together. */
static int allow_for_lag(pd_walk *walk)
{
    const pd_cpu *cpu = walk->process.cpu;
    const pd_site *site = &walk->sites->sites[walk->site];
    pd_registers *registers = &walk->registers;
    uint64_t next = registers->pc + site->size, pushed;
    if (site->outcome == PD_UNREAD)
        return PD_READ_OUTCOME;
    if (site->outcome == PD_UNREADABLE && !walk->module->is_generated)
        return finish(walk, walk->module->end);
    if (site->outcome == PD_UNREADABLE || site->outcome == PD_LEAVES || walk->lag == PD_UNKNOWN_LAG)
        return finish(walk, PD_SKID);
    if (site->outcome == PD_CALLS) {
        if (!pd_walk_read(walk, registers->values[cpu->sp], &pushed))
            return finish(walk, PD_TRUNCATED);
        if (pushed != next)
            return finish(walk, PD_SKID);
        walk->frames.sps[walk->frames.count - 1] = registers->values[cpu->sp] += cpu->word_size;
    } else if (site->outcome == PD_FALLS_THROUGH) {
        int request = find_site(walk, next, PD_ACTIVATION, &walk->site);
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

static int resolve_chain(pd_walk *walk)
{
    if (walk->lag && walk->depth == 1 && walk->module) { /* a return has already taken its caller off the chain */
        pd_outcome outcome = walk->sites->sites[walk->site].outcome;
        if (outcome == PD_UNREAD || outcome == PD_LEAVES)
            return outcome == PD_UNREAD ? PD_READ_OUTCOME : finish(walk, PD_SKID);
    }
    if (walk->depth == walk->chain_depth)
        return finish(walk, walk->chain_end);
    uint32_t site;
    uint64_t pc = walk->chain[walk->depth] & walk->pc_mask;
    pd_site_kind kind = walk->depth == 0 || walk->chain_is_exact ? PD_ACTIVATION : PD_RECORDED_RETURN;
    int request = find_site(walk, pc, kind, &site);
    return request == GO_ON ? enter(walk, site, pc, walk->chain_via) : request;
}

/* A checked rule failed its check. Where rules are tried in turn, the next one gets its chance. */
static int reject(pd_walk *walk, int end)
{
    if (walk->is_falling_back || walk->module->planning != PD_PLAN_BY_STACK)
        return fail(walk, end);
    walk->sites->sites[walk->site].is_planned = false;
    walk->attempt++;
    walk->phase = STEP;
    return GO_ON;
}

/* Whether the PC lies just above SP. It is also kept, for PD_READ_STACK_CODE. */
static bool is_on_stack(pd_walk *walk, const pd_registers *registers)
{
    walk->stack_code = registers->pc;
    return registers->pc - registers->values[walk->process.cpu->sp] < FARTHEST_TRAMPOLINE;
}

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
        if ((request = find_site(walk, word, PD_RETURN, &site)) == GO_ON)
            request = check_callee(walk, site, &is_computed);
        *is_sound = is_computed != PD_YES;
    }
    return request;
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
        return reject(walk, end);
    if (answer == PD_UNSEEN)
        trial_open(walk, end);
    return GO_ON;
}

static int enter_caller(pd_walk *walk)
{
    const pd_rule *rule = walk->rule;
    bool is_signal = rule->via == PD_VIA_SIGNAL;
    bool ends_trial = walk->trial.is_open && (rule->via == PD_VIA_CFI || rule->via == PD_VIA_EXIDX) &&
                      !walk->is_falling_back && !walk->module->is_generated;
    int request;
    if (ends_trial) {
        bool is_sound = trial_is_passed(walk);
        if (is_sound && walk->trial.chain_depth == walk->depth && (request = check_chain_exit(walk, &is_sound)) != GO_ON)
            return request;
        if (!is_sound)
            return finish(walk, PD_BAD_FRAME);
    }
    uint32_t site;
    if ((request = find_site(walk, walk->caller.pc, is_signal ? PD_ACTIVATION : PD_RETURN, &site)) != GO_ON)
        return request;
    /* Older kernels take a precise event's registers at the interrupt, which may come later still. */
    if (walk->lag && walk->depth == 1 && !is_signal) {
        bool has_code = walk->mapping && walk->mapping->module->code;
        pd_answer follows_call = walk->sites->sites[walk->caller_site = site].follows_call;
        if (!walk->mapping || (has_code && follows_call != PD_YES))
            return has_code && follows_call == PD_UNASKED ? PD_CHECK_CALL : finish(walk, PD_SKID);
    }
    uint8_t sp = rule->cpu->sp;
    if (is_signal) {
        if (!walk->mapping)
            trial_open(walk, PD_UNMAPPED);
    } else if (!walk->mapping) {
        /* A return address in no mapping may be garbage, so it is not shown as a frame. */
        if (rule->is_checked)
            return reject(walk, PD_NO_UNWIND_INFO);
        walk->caller_site = site;
        return is_on_stack(walk, &walk->caller) ? PD_READ_STACK_CODE : fail(walk, PD_UNMAPPED);
    } else if (rule->is_checked || walk->trial.is_open || walk->caller.values[sp] < walk->registers.values[sp]) {
        if ((request = check_return_address(walk, site)) != GO_ON || walk->phase != ENTER_CALLER)
            return request;
    }
    walk->trial.is_open &= !ends_trial;
    step_commit(walk);
    if (walk->return_slot_count < PD_RETURN_SLOTS)
        walk->return_slots[walk->return_slot_count++] = walk->registers.values[sp] - rule->cpu->word_size;
    request = enter(walk, site, walk->registers.pc, walk->was_sought ? PD_VIA_FRAME_POINTER : rule->via);
    if (request == GO_ON && walk->phase == STEP && walk->replay && !walk->trial.is_open)
        fast_path_run(walk);
    return request;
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
        return finish(walk, end);
    if (end != STEP_IS_SOUND)
        return rule->is_checked ? reject(walk, end == PD_BAD_FRAME ? PD_NO_UNWIND_INFO : end) : fail(walk, end);
    walk->rule = rule;
    walk->phase = ENTER_CALLER;
    return GO_ON;
}

static int fall_back(pd_walk *walk)
{
    const pd_site *site = &walk->sites->sites[walk->site];
    /* Start-up code may leave zero for a function that never returns. Under any other, zero is damage. */
    if (walk->returns_to_zero && site->never_returns != PD_NO && site->never_returns != PD_UNSEEN)
        return site->never_returns == PD_YES ? finish(walk, PD_COMPLETE) : PD_CHECK_RETURN;
    if (!walk->module && walk->depth == 1 && !walk->may_have_crashed)
        return finish(walk, walk->failure);
    if (site->fallback == PD_FALLBACK_UNPLANNED)
        return PD_PLAN_FALLBACK;
    if (!site->fallback_rule)
        return finish(walk, site->fallback == PD_FALLBACK_ROOT ? PD_COMPLETE : walk->failure);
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
        return is_on_stack(walk, &walk->registers) ? PD_READ_STACK_CODE : fail(walk, PD_UNMAPPED);
    if (!site->is_planned)
        return plan(walk);
    if (site->is_planted)
        return mark_as_trampoline(walk) ? finish(walk, PD_COMPLETE) : PD_NO_MEMORY;
    if (site->switches_stack)
        return walk->memory.read_word ? PD_SWITCH_STACK : finish(walk, site->end);
    uint8_t result = walk->process.cpu->result;
    if (site->follows_clone && !(walk->registers.known & slot_bit(result)))
        return finish(walk, PD_NO_UNWIND_INFO);
    if (site->follows_clone && walk->registers.values[result] == 0)
        return finish(walk, PD_COMPLETE);
    const pd_shared_rule *shared = site->shared;
    if (!shared)
        return is_on_stack(walk, &walk->registers) ? PD_READ_STACK_CODE : fail(walk, site->end);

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
        finish(walk, PD_BAD_FRAME);
}

void pd_walk_switch_stack(pd_walk *walk, const pd_registers *caller, const pd_shared_rule *shared)
{
    if (!caller || !caller->pc) {
        finish(walk, caller ? PD_COMPLETE : walk->sites->sites[walk->site].end);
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
        finish(walk, walk->module->end);
}

void pd_walk_pass_trampoline(pd_walk *walk, const pd_shared_rule *shared)
{
    int request;
    if (!shared) {
        request = fail(walk, walk->phase == STEP && walk->module ? walk->sites->sites[walk->site].end : PD_UNMAPPED);
    } else if (walk->phase == ENTER_CALLER) {
        step_commit(walk);
        request = enter(walk, walk->caller_site, walk->registers.pc, walk->rule->via);
    } else {
        request = conclude_step(walk, &shared->rule, step_replay(walk, &shared->rule));
    }
    if (request != GO_ON)
        finish(walk, PD_BAD_FRAME);
}

pd_request pd_walk_run(pd_walk *walk)
{
    int request = GO_ON;
    while (request == GO_ON) {
        switch (walk->phase) {
        case ENTER_FIRST:
            request = enter_first(walk);
            break;
        case ALLOW_FOR_LAG:
            request = allow_for_lag(walk);
            break;
        case STEP:
            request = step(walk);
            break;
        case FALL_BACK:
            request = fall_back(walk);
            break;
        case ENTER_CALLER:
            request = enter_caller(walk);
            break;
        case RESOLVE_CHAIN:
            request = resolve_chain(walk);
            break;
        default:
            request = PD_DONE;
        }
    }
    return (pd_request)request;
}
