#include "symbols/scopes.h"

#include "symbols/internal/dwarf_info.h"
#include "common/internal/list.h"

/* An entry with children, which are listed when a search first passes through it. */
typedef struct Parent Parent;
struct Parent {
    char *entry;
    char *next_sibling; /* NULL for the last */
    bool listed;
    LIST(Parent) children;
};

struct pd_scope_index {
    LIST(Parent) units;
};

pd_scope_index *pd_scopes_create(void)
{
    return calloc(1, sizeof(pd_scope_index));
}

static void free_parents(Parent *parents, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        free_parents(parents[i].children.items, parents[i].children.count);
    free(parents);
}

void pd_scopes_destroy(pd_scope_index *index)
{
    free_parents(index->units.items, index->units.count);
    free(index);
}

static Parent *unit_of(pd_scope_index *index, Dwarf_Die *root)
{
    for (uint32_t i = 0; i < index->units.count; i++)
        if (index->units.items[i].entry == root->addr)
            return &index->units.items[i];
    if (!APPEND(index->units, (Parent){.entry = root->addr}))
        return NULL;
    return &index->units.items[index->units.count - 1];
}

static void list_children(Parent *parent, Dwarf_Die *die)
{
    Dwarf_Die child, next;
    parent->listed = true;
    for (bool more = dwarf_child(die, &child) == 0; more; child = next) {
        more = dwarf_siblingof(&child, &next) == 0;
        if (dwarf_haschildren(&child) > 0)
            APPEND(parent->children, (Parent){.entry = child.addr, .next_sibling = more ? next.addr : NULL});
    }
}

static Parent *child_around(Parent *parent, const char *entry)
{
    uint32_t low = 0, high = parent->children.count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (parent->children.items[middle].entry < entry)
            low = middle + 1;
        else
            high = middle;
    }
    Parent *child = low ? &parent->children.items[low - 1] : NULL;
    return child && (!child->next_sibling || entry < child->next_sibling) ? child : NULL;
}

static bool is_scope(int tag)
{
    return tag == DW_TAG_namespace || tag == DW_TAG_module || tag == DW_TAG_subprogram ||
           tag == DW_TAG_class_type || tag == DW_TAG_structure_type || tag == DW_TAG_union_type;
}

static bool is_c(Dwarf_Word language)
{
    return language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 ||
           language == DW_LANG_C11 || language == DW_LANG_C17;
}

static Dwarf_Die scope_of(pd_scope_index *index, Dwarf_Die *declaration)
{
    Dwarf_Die scope = {0}, die;
    if (!dwarf_diecu(declaration, &die, NULL, NULL) || is_c(number_attribute(&die, DW_AT_language)))
        return scope;
    Parent *parent = unit_of(index, &die);
    for (unsigned depth = 0; parent && depth < DEEPEST_ENTRY; depth++) {
        if (!parent->listed)
            list_children(parent, &die);
        parent = child_around(parent, declaration->addr);
        if (!parent || !dwarf_die_addr_die(dwarf_cu_getdwarf(declaration->cu), parent->entry, &die))
            break;
        if (is_scope(dwarf_tag(&die)))
            scope = die;
    }
    return scope;
}

static const char *linkage_name(Dwarf_Die *die)
{
    const char *name = inherited_text(*die, DW_AT_linkage_name);
    return name ? name : inherited_text(*die, DW_AT_MIPS_linkage_name);
}

pd_declaration pd_scopes_declaration(pd_scope_index *index, Dwarf_Die die)
{
    int tag = dwarf_tag(&die);
    pd_declaration declaration = {
        .name = inherited_text(die, DW_AT_name),
        .linkage_name = tag == DW_TAG_subprogram ? linkage_name(&die) : NULL,
        .is_namespace = tag == DW_TAG_namespace,
    };
    if (declaration.linkage_name)
        return declaration;
    for (int step = 0; step < MOST_REFERENCES; step++)
        if (!follow_origin(&die))
            break;
    declaration.scope = scope_of(index, &die);
    return declaration;
}
