#include "symbols/source_name.h"

#include "symbols/internal/dwarf_info.h"

static const char *name_of(Dwarf_Die *function)
{
    const char *name = inherited_text(*function, DW_AT_linkage_name);
    return name ? name : inherited_text(*function, DW_AT_name);
}

const char *pd_source_name(Dwarf *dwarf, uint64_t address)
{
    Dwarf_Die root, die;
    if (!dwarf_addrdie(dwarf, address, &root) || dwarf_child(&root, &die) != 0)
        return NULL;
    const char *name = NULL, *previous;
    do { /* an assembler describes each alias, and addr2line takes the last */
        if (dwarf_tag(&die) == DW_TAG_subprogram && dwarf_haspc(&die, address) > 0)
            name = name_of(&die);
        previous = die.addr;
    } while (dwarf_siblingof(&die, &die) == 0 && (char *)die.addr > previous);
    return name;
}
