/* The search is that of analysis/to_return.py, with fewer kinds of value. At anything else, it gives up. */
#include "unwind/internal/plain_code.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "unwind/areas.h"
#include "unwind/instruction.h"
#include "unwind/internal/phases.h"

enum { MOST_STEPS = 3000, MOST_TARGETS = 512, MOST_STORES = 256, MOST_PENDING = 256, LARGEST_FRAME = 1 << 28 };

typedef enum { FOUND, DEAD_END, GAVE_UP, UNDESCRIBED } outcome;

/* Values are in terms of the registers and the memory where the search began. */
typedef struct {
    uint64_t address;
    pd_value registers[PD_FOLLOWED_SLOTS];
    uint32_t store_count;
} path;

typedef struct {
    pd_walk *walk;
    const pd_module *module;
    const pd_range *function; /* if set, the search stays in it and passes its calls, rather than use their rules */
    const pd_rule *at_calls;  /* if set too, it follows every path from the entry, and tries this rule at each call */
    bool *reached;            /* with `at_calls`: see pd_area */
} goal;

typedef struct {
    goal goal;
    uint32_t steps, target_count, pending_count;
    struct {
        uint64_t address;
        pd_value sp;
    } targets[MOST_TARGETS];
    struct {
        pd_value at, value;
    } stores[MOST_STORES];
    path pending[MOST_PENDING];
} search;

static const pd_value UNKNOWN = {.base = PD_NO_SLOT};

static outcome run_search(goal g, uint64_t address, pd_rule *rule);

static bool are_equal(pd_value one, pd_value other)
{
    return one.base == other.base && one.offset == other.offset && one.load == other.load;
}

static bool is_origin(pd_value value, uint8_t slot)
{
    return are_equal(value, (pd_value){.base = slot});
}

static pd_area *area_at(pd_walk *walk, const pd_module *module, uint64_t address)
{
    walk->undescribed_module = module->id;
    walk->undescribed_address = address;
    return pd_areas_find(module, address);
}

static void decode(const pd_cpu *cpu, const pd_module *module, uint64_t address, pd_instruction *instruction)
{
    cpu->decode(module->code, module->code_range.start, module->code_range.end, address, instruction);
}

static pd_value evaluate(const search *s, const path *p, pd_value base, const pd_value *value)
{
    if (base.base == PD_NO_SLOT || (base.load && (value->load || value->offset)))
        return UNKNOWN;
    base.offset += value->offset;
    for (uint32_t i = p->store_count; value->load && i--;)
        if (are_equal(s->stores[i].at, base))
            return s->stores[i].value;
    base.load |= value->load;
    return base;
}

static pd_value register_of(const path *p, uint8_t slot)
{
    return slot < PD_FOLLOWED_SLOTS ? p->registers[slot] : UNKNOWN;
}

/* False if there are too many stores. One to an unknown address is assumed to miss the saved registers. */
static bool execute(search *s, path *p, const pd_instruction *instruction)
{
    pd_value written[PD_FOLLOWED_SLOTS + 1];
    for (int i = 0; i < instruction->write_count; i++)
        written[i] = evaluate(s, p, register_of(p, instruction->writes[i].base), &instruction->writes[i]);
    for (const pd_value *store = instruction->stores; store < instruction->stores + instruction->store_count; store++) {
        pd_value at = evaluate(s, p, p->registers[store->base], &(pd_value){.offset = store->offset});
        if (at.base == PD_NO_SLOT || at.load)
            continue;
        if (p->store_count == MOST_STORES)
            return false;
        s->stores[p->store_count].at = at;
        s->stores[p->store_count++].value = p->registers[store->slot];
    }
    for (int i = 0; i < instruction->write_count; i++)
        p->registers[instruction->writes[i].slot] = written[i];
    return true;
}

/* Makes the path's registers those of the caller, by a rule that holds where it is. */
static void apply(const search *s, path *p, const pd_rule *rule)
{
    const path before = *p;
    pd_value cfa = evaluate(s, p, register_of(p, rule->cfa.base), &rule->cfa);
    for (int slot = 0; slot < PD_FOLLOWED_SLOTS; slot++)
        if (!(rule->kept >> slot & 1))
            p->registers[slot] = slot == rule->cpu->sp ? cfa : UNKNOWN;
    for (uint32_t i = 0; i <= rule->count; i++) {
        const pd_value *value = i < rule->count ? &rule->restored[i] : &rule->return_address;
        p->registers[i < rule->count ? value->slot : rule->cpu->pc] =
            evaluate(s, p, value->base == PD_CFA ? cfa : register_of(&before, value->base), value);
    }
}

/* Rules are compared as bytes, so this leaves the padding alone. */
static void set_value(pd_value *value, uint8_t slot, uint8_t base, int64_t offset, bool load)
{
    value->slot = slot, value->base = base, value->offset = offset, value->load = load;
}

/* Whether the path may be a prologue's, which stores relative to SP what the rule finds by the frame pointer. */
static bool may_save(const search *s, const path *p, uint8_t slot)
{
    for (uint32_t i = 0; i < p->store_count; i++)
        if (s->stores[i].at.base == s->goal.walk->process.cpu->sp && is_origin(s->stores[i].value, slot))
            return true;
    return false;
}

/* Turns the caller's registers into a rule, if each is where it was or in the frame. */
static outcome make_rule(const search *s, const path *p, pd_rule *rule)
{
    const pd_cpu *cpu = s->goal.walk->process.cpu;
    pd_value cfa = p->registers[cpu->sp];
    bool is_from_sp = cfa.base == cpu->sp;
    if (cfa.load || cfa.base == PD_NO_SLOT ||
        (is_from_sp ? cfa.offset < 0 || cfa.offset >= LARGEST_FRAME
                    : !(cpu->callee_saved >> cfa.base & 1) || may_save(s, p, cpu->lr)))
        return GAVE_UP;
    memset(rule, 0, sizeof *rule);
    rule->cpu = cpu;
    rule->via = is_from_sp ? PD_VIA_STUB : PD_VIA_FRAME_POINTER;
    rule->is_plain = rule->is_checked = true;
    set_value(&rule->cfa, PD_NO_SLOT, cfa.base, cfa.offset, false);
    for (uint64_t rest = cpu->callee_saved | UINT64_C(1) << cpu->pc; rest; rest &= rest - 1) {
        uint8_t slot = (uint8_t)__builtin_ctzll(rest);
        pd_value value = p->registers[slot];
        bool is_in_frame = value.load && value.base == cfa.base;
        if (slot == cpu->pc && is_origin(value, cpu->lr))
            set_value(&rule->return_address, PD_NO_SLOT, cpu->lr, 0, false);
        else if (slot == cpu->pc && is_in_frame)
            set_value(&rule->return_address, PD_NO_SLOT, PD_CFA, value.offset - cfa.offset, true);
        else if (slot != cpu->pc && is_origin(value, slot))
            rule->kept |= UINT64_C(1) << slot;
        else if (is_in_frame && (is_from_sp || !may_save(s, p, slot)))
            set_value(&rule->restored[rule->count++], slot, PD_CFA, value.offset - cfa.offset, true);
        else
            return GAVE_UP;
    }
    return FOUND;
}

/* The rule that holds during a call. A table's entry may extend over code that had none of its own, so one that began
 * earlier must agree with a way on to a return. That way assumes that calls return, so without a table the paths from
 * the function's entry must come to this call, and imply the same rule for every call. */
static outcome rule_in_call(goal g, pd_area *area, uint64_t call, pd_shared_rule **shared)
{
    const pd_rule *table = (*shared = area->table_rule) ? &area->table_rule->rule : NULL;
    if (table && (area->owns_entry || !table->return_address.load))
        return table->return_address.load ? FOUND : DEAD_END;
    pd_rule rule;
    g.function = &area->function;
    outcome result = run_search(g, call, &rule);
    if (result != FOUND)
        return result == UNDESCRIBED ? result : table ? GAVE_UP : DEAD_END;
    if (table) {
        bool agrees = are_equal(rule.cfa, table->cfa) && are_equal(rule.return_address, table->return_address);
        return agrees ? FOUND : GAVE_UP;
    }
    if (rule.via != PD_VIA_STUB || !(*shared = pd_sites_intern_rule(g.walk->sites, &rule)))
        return DEAD_END;
    if (*shared != area->confirmed && *shared != area->refuted) {
        if (!area->reached && !(area->reached = calloc(area->function.end - area->function.start, sizeof(bool))))
            return GAVE_UP;
        g.at_calls = &(*shared)->rule;
        g.reached = area->reached;
        if ((result = run_search(g, area->function.start | area->mode, &rule)) == UNDESCRIBED)
            return result;
        *(result == DEAD_END ? &area->confirmed : &area->refuted) = *shared;
    }
    bool holds = *shared == area->confirmed && area->reached[call - area->mode - area->function.start];
    return holds ? FOUND : DEAD_END;
}

/* Whether a rule leads from a path back to the registers that the search began with. */
static bool undoes(const search *s, path p, const pd_rule *rule)
{
    const pd_cpu *cpu = rule->cpu;
    apply(s, &p, rule);
    for (uint8_t slot = 0; slot < PD_FOLLOWED_SLOTS; slot++)
        if ((slot == cpu->sp || cpu->callee_saved >> slot & 1) && !is_origin(p.registers[slot], slot))
            return false;
    return is_origin(p.registers[cpu->pc], cpu->lr);
}

/* False if the goal's rule does not hold at this call. */
static bool pass_call(search *s, path *p)
{
    const pd_cpu *cpu = s->goal.walk->process.cpu;
    for (int slot = 0; slot < PD_FOLLOWED_SLOTS; slot++)
        if (slot != cpu->sp && !(cpu->callee_saved >> slot & 1))
            p->registers[slot] = UNKNOWN;
    if (!s->goal.at_calls)
        return true;
    s->goal.reached[(p->address & cpu->pc_mask) - s->goal.function->start] = true;
    return undoes(s, *p, s->goal.at_calls);
}

/* Leaves a path for later, unless there are too many. */
static bool postpone(search *s, const path *p, uint64_t address)
{
    if (s->pending_count == MOST_PENDING)
        return false;
    s->pending[s->pending_count] = *p;
    s->pending[s->pending_count++].address = address;
    return true;
}

/* Goes straight on, as far as a jump that is taken. That is postponed last, so that it is followed next. */
static outcome follow(search *s, path *p, pd_rule *rule)
{
    const goal g = s->goal;
    const pd_cpu *cpu = g.walk->process.cpu;
    pd_area *area = NULL;
    for (pd_instruction next; s->steps++ < MOST_STEPS; p->address += next.size) {
        uint64_t plain = p->address & cpu->pc_mask;
        if (g.function && (plain < g.function->start || plain >= g.function->end))
            return DEAD_END;
        if ((!area || plain >= area->range.end) && !(area = area_at(g.walk, g.module, plain)))
            return UNDESCRIBED;
        if (!area->is_plain || (plain | area->mode) != p->address)
            return GAVE_UP;
        decode(cpu, g.module, p->address, &next);
        if (next.flow == PD_FLOW_UNKNOWN) {
            return g.at_calls ? DEAD_END : GAVE_UP; /* constants often follow a call that does not return */
        } else if (next.flow == PD_FLOW_CALL && g.function) {
            if (!pass_call(s, p))
                return GAVE_UP;
        } else if (next.flow == PD_FLOW_CALL) {
            pd_shared_rule *shared;
            outcome result = rule_in_call(g, area, p->address, &shared);
            if (result != FOUND)
                return result;
            apply(s, p, &shared->rule);
            return make_rule(s, p, rule);
        } else if (next.flow == PD_FLOW_JUMP) {
            /* Loops go first, so that one which moves SP is noticed before the way out is taken. */
            bool is_loop = next.is_conditional && next.target <= p->address;
            if ((is_loop && !postpone(s, p, p->address + next.size)) || !postpone(s, p, next.target))
                return GAVE_UP;
            if (is_loop || !next.is_conditional)
                return DEAD_END;
        } else if (next.flow == PD_FLOW_COMPUTED_JUMP || (next.flow == PD_FLOW_RETURN && g.at_calls)) {
            if (!next.is_conditional)
                return DEAD_END;
        } else if (!execute(s, p, &next)) {
            return GAVE_UP;
        } else if (next.flow == PD_FLOW_RETURN) {
            return make_rule(s, p, rule);
        }
    }
    return GAVE_UP;
}

/* Follows a path that is new. A loop that moves SP leaves the frame's size unknown. */
static outcome visit(search *s, path *p, pd_rule *rule)
{
    pd_value sp = p->registers[s->goal.walk->process.cpu->sp];
    for (uint32_t i = 0; i < s->target_count; i++) {
        if (s->targets[i].address == p->address && are_equal(s->targets[i].sp, sp))
            return DEAD_END;
        if (s->targets[i].address == p->address && !s->goal.at_calls)
            return GAVE_UP;
    }
    if (s->target_count == MOST_TARGETS)
        return GAVE_UP;
    s->targets[s->target_count].address = p->address;
    s->targets[s->target_count++].sp = sp;
    return follow(s, p, rule);
}

static outcome run_search(goal g, uint64_t address, pd_rule *rule)
{
    search *s = malloc(sizeof *s); /* too large for a small thread's stack, or to clear for each site */
    if (!s)
        return GAVE_UP;
    memset(s, 0, offsetof(search, targets));
    s->goal = g;
    path p = {.address = address};
    for (uint8_t slot = 0; slot < PD_FOLLOWED_SLOTS; slot++)
        p.registers[slot].base = slot;
    outcome result;
    while ((result = visit(s, &p, rule)) == DEAD_END && s->pending_count)
        p = s->pending[--s->pending_count];
    free(s);
    return result;
}

/* The call in an area that returns to an address, or 0. */
static uint64_t call_before(const pd_cpu *cpu, const pd_module *module, const pd_area *area, uint64_t return_address)
{
    pd_instruction call;
    for (uint8_t size = 4; size && return_address - area->range.start >= 4 && return_address % 2 == 0; size -= 2) {
        uint64_t address = (return_address - size) | area->mode;
        decode(cpu, module, address, &call);
        if (call.flow == PD_FLOW_CALL && call.size == size)
            return address;
    }
    return 0;
}

static outcome plan(goal g, pd_area *area, const pd_site *site, pd_shared_rule **shared)
{
    const pd_cpu *cpu = g.walk->process.cpu;
    if (site->kind != PD_ACTIVATION) {
        uint64_t call = call_before(cpu, g.module, area, site->address + 1);
        return call ? rule_in_call(g, area, call, shared) : GAVE_UP;
    }
    pd_rule rule;
    outcome result = site->address & ~cpu->pc_mask ? GAVE_UP : run_search(g, site->address | area->mode, &rule);
    if (result != FOUND)
        return result;
    if (area->table_rule)
        rule.via = area->table_rule->rule.via;
    return (*shared = pd_sites_intern_rule(g.walk->sites, &rule)) ? FOUND : GAVE_UP;
}

int plain_code_serve(pd_walk *walk, int request)
{
    bool is_check = request == PD_CHECK_CALL;
    const pd_module *module = is_check ? walk->mapping->module : walk->module;
    pd_site *site = &walk->sites->sites[is_check ? walk->caller_site : walk->site];
    if (module->planning != PD_PLAN_DOUBTFUL || !module->code || site->address >= walk->process.cpu->address_mask ||
        (!is_check && walk->row.status != PD_ROW_NONE))
        return request;
    pd_area *area = area_at(walk, module, site->address);
    if (!area || !area->is_plain)
        return area ? request : PD_DESCRIBE_AREA;
    if (is_check) {
        if (!call_before(walk->process.cpu, module, area, site->address + 1))
            return request;
        site->follows_call = PD_YES;
        return GO_ON;
    }
    pd_shared_rule *shared;
    outcome result = plan((goal){.walk = walk, .module = module}, area, site, &shared);
    if (result != FOUND)
        return result == UNDESCRIBED ? PD_DESCRIBE_AREA : request;
    site->shared = shared;
    site->is_planned = true;
    return GO_ON;
}
