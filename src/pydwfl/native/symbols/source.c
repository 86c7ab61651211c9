#include "symbols/source.h"

#include <stdlib.h>

#include "symbols/dwarf_files.h"
#include "symbols/internal/dwarf_info.h"
#include "common/internal/list.h"
#include "symbols/internal/lines.h"

typedef enum { UNREAD, OUTER_FUNCTIONS, ALL_FUNCTIONS } Progress;

typedef struct {
    Dwarf_Die root;
    Dwarf_Die full_root; /* differs for split DWARF, where `root` has only the lines */
    Progress progress;
    Spans functions;
    bool has_read_lines;
    Lines lines;
} Unit;

typedef struct {
    Dwarf_Die die;
    bool indexed;
    Spans calls;
} Function;

typedef struct {
    Dwarf_Die die;
    uint32_t caller, unit;
} Call;

struct pd_source_index {
    const char *folder;
    pd_line_sections sections;
    Spans unit_spans;
    LIST(Unit) units;
    LIST(Function) functions;
    LIST(Call) calls; /* a call's id is its index plus one */
};

typedef struct Walk Walk;
struct Walk {
    /* Says whether to visit the entry's children, and may set the call that they are part of. */
    bool (*visit)(Walk *walk, Dwarf_Die *die, uint32_t *call);
    pd_source_index *index;
    uint32_t unit;
    Spans *found;
    const char *furthest;
};

/* Gives the null entry that ends the children, if known: dwarf_siblingof would parse them all again. */
static char *walk_children(Walk *walk, Dwarf_Die *parent, uint32_t call, unsigned depth)
{
    Dwarf_Die die, next;
    if (depth > DEEPEST_ENTRY || dwarf_child(parent, &die) != 0)
        return NULL;
    for (; (char *)die.addr > walk->furthest; die = next) {
        walk->furthest = die.addr;
        uint32_t inner = call;
        char *end = walk->visit(walk, &die, &inner) ? walk_children(walk, &die, inner, depth + 1) : NULL;
        if (!end) {
            int outcome = dwarf_siblingof(&die, &next);
            if (outcome != 0)
                return outcome > 0 ? next.addr : NULL;
        } else if (!dwarf_die_addr_die(dwarf_cu_getdwarf(die.cu), end + 1, &next) || next.cu != die.cu) {
            return NULL;
        } else if (end[1] == 0) {
            return end + 1;
        }
    }
    return NULL;
}

static void collect(Walk walk, Dwarf_Die root)
{
    walk.furthest = root.addr;
    walk_children(&walk, &root, 0, 0);
    spans_sort(walk.found);
    spans_link(walk.found);
}

static bool has_code(Dwarf_Die *die)
{
    return dwarf_hasattr(die, DW_AT_low_pc) || dwarf_hasattr(die, DW_AT_ranges);
}

static void add_ranges(Spans *spans, Dwarf_Die *die, uint32_t value)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t next = 0; (next = dwarf_ranges(die, next, &base, &start, &end)) > 0;)
        if (start >= LOWEST_REAL_ADDRESS && start < end)
            spans_add(spans, start, end, value);
}

static bool visit_for_outer_functions(Walk *walk, Dwarf_Die *die, uint32_t *call __attribute__((unused)))
{
    pd_source_index *index = walk->index;
    int tag = dwarf_tag(die);
    if (tag == DW_TAG_subprogram && has_code(die) && APPEND(index->functions, (Function){.die = *die}))
        add_ranges(walk->found, die, index->functions.count - 1);
    return tag == DW_TAG_namespace || tag == DW_TAG_module;
}

static bool visit_for_all_functions(Walk *walk, Dwarf_Die *die, uint32_t *call)
{
    visit_for_outer_functions(walk, die, call);
    /* What an inlined function defines is listed under its abstract entry. */
    return dwarf_haschildren(die) > 0 && dwarf_tag(die) != DW_TAG_inlined_subroutine;
}

static bool visit_for_calls(Walk *walk, Dwarf_Die *die, uint32_t *call)
{
    int tag = dwarf_tag(die);
    if (tag != DW_TAG_inlined_subroutine)
        return tag == DW_TAG_lexical_block;
    if (!APPEND(walk->index->calls, (Call){*die, *call, walk->unit}))
        return false;
    *call = walk->index->calls.count;
    add_ranges(walk->found, die, *call);
    return true;
}

/* Functions inside functions or classes are rare, and finding them means reading the whole unit. */
static Function *function_at(pd_source_index *index, uint32_t unit_number, uint64_t address, Progress most)
{
    Unit *unit = &index->units.items[unit_number];
    const Span *span;
    while (!(span = spans_greatest(&unit->functions, address)) && unit->progress < most) {
        Walk walk = {visit_for_all_functions, index, unit_number, &unit->functions, NULL};
        if (unit->progress++ == UNREAD) {
            unit->full_root = pd_dwarf_full_unit(&unit->root, index->folder);
            walk.visit = visit_for_outer_functions;
        }
        spans_free(&unit->functions);
        collect(walk, unit->full_root);
    }
    return span ? &index->functions.items[span->value] : NULL;
}

static uint32_t call_at(pd_source_index *index, uint32_t unit_number, Function *function, uint64_t address)
{
    if (!function->indexed) {
        function->indexed = true;
        collect((Walk){visit_for_calls, index, unit_number, &function->calls, NULL}, function->die);
    }
    const Span *innermost = spans_greatest(&function->calls, address); /* a callee follows its caller */
    return innermost ? innermost->value : 0;
}

static const Lines *lines_of(pd_source_index *index, uint32_t unit_number)
{
    Unit *unit = &index->units.items[unit_number];
    Dwarf_Attribute attribute;
    Dwarf_Word offset;
    if (!unit->has_read_lines && dwarf_formudata(dwarf_attr(&unit->root, DW_AT_stmt_list, &attribute), &offset) == 0)
        lines_read(&unit->lines, &index->sections, offset, text_attribute(&unit->root, DW_AT_comp_dir));
    unit->has_read_lines = true;
    return &unit->lines;
}

/* From the units' own ranges, since Clang writes no .debug_aranges. */
pd_source_index *pd_source_create(Dwarf *dwarf, const char *folder, pd_line_sections sections)
{
    pd_source_index *index = calloc(1, sizeof *index);
    if (!index)
        return NULL;
    index->folder = folder;
    index->sections = sections;
    for (Dwarf_CU *unit = NULL; dwarf_get_units(dwarf, unit, &unit, NULL, NULL, NULL, NULL) == 0;) {
        Dwarf_Die root;
        if (dwarf_cu_info(unit, NULL, NULL, &root, NULL, NULL, NULL, NULL) == 0 && has_code(&root) &&
            APPEND(index->units, (Unit){.root = root}))
            add_ranges(&index->unit_spans, &root, index->units.count - 1);
    }
    spans_sort(&index->unit_spans);
    spans_link(&index->unit_spans);
    return index;
}

void pd_source_destroy(pd_source_index *index)
{
    for (uint32_t i = 0; i < index->units.count; i++) {
        spans_free(&index->units.items[i].functions);
        lines_free(&index->units.items[i].lines);
    }
    for (uint32_t i = 0; i < index->functions.count; i++)
        spans_free(&index->functions.items[i].calls);
    spans_free(&index->unit_spans);
    free(index->units.items);
    free(index->functions.items);
    free(index->calls.items);
    free(index);
}

void pd_source_find(pd_source_index *index, const uint64_t *addresses, const uint8_t *is_code, size_t count,
                    uint32_t *calls, pd_source_line *lines)
{
    for (size_t i = 0; i < count; i++) {
        /* Of the units that define one inline function, the linker kept the first one's code. */
        const Span *unit = spans_least(&index->unit_spans, addresses[i]);
        if (!unit)
            continue;
        Progress most = is_code[i] ? ALL_FUNCTIONS : OUTER_FUNCTIONS;
        Function *function = function_at(index, unit->value, addresses[i], most);
        if (calls && function)
            calls[i] = call_at(index, unit->value, function, addresses[i]);
        if (lines)
            lines[i] = lines_at(lines_of(index, unit->value), addresses[i]);
    }
}

Dwarf_Die pd_source_host(pd_source_index *index, uint64_t address, bool must_inline)
{
    const Span *unit = spans_least(&index->unit_spans, address);
    Function *function = unit ? function_at(index, unit->value, address, ALL_FUNCTIONS) : NULL;
    if (function && must_inline)
        call_at(index, unit->value, function, address); /* for it to be indexed */
    return function && (!must_inline || function->calls.count) ? function->die : (Dwarf_Die){0};
}

pd_coverage pd_source_coverage(pd_source_index *index, uint64_t address)
{
    const Span *span = spans_least(&index->unit_spans, address);
    if (!span)
        return PD_NO_UNIT;
    Unit *unit = &index->units.items[span->value];
    uint8_t type;
    if (dwarf_cu_info(unit->root.cu, NULL, &type, NULL, NULL, NULL, NULL, NULL) != 0 || type != DW_UT_skeleton)
        return PD_WHOLE_UNIT;
    function_at(index, span->value, address, OUTER_FUNCTIONS); /* looks for the split file */
    return unit->full_root.addr == unit->root.addr ? PD_SKELETON_UNIT : PD_WHOLE_UNIT;
}

static pd_source_line site_of(const Lines *lines, Dwarf_Die *call)
{
    uint64_t file = dwarf_hasattr(call, DW_AT_call_file) ? number_attribute(call, DW_AT_call_file) : UINT64_MAX;
    return lines_in_file(lines, file, number_attribute(call, DW_AT_call_line));
}

pd_inlined_call pd_source_call(pd_source_index *index, uint32_t id, bool with_site)
{
    Call *call = &index->calls.items[id - 1];
    pd_inlined_call result = {.function = call->die, .caller = call->caller};
    follow_attribute(&result.function, DW_AT_abstract_origin);
    if (with_site)
        result.site = site_of(lines_of(index, call->unit), &call->die);
    return result;
}
