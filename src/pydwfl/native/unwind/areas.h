/* Areas: the parts of a module's code that Python has described, so that C can plan sites without CFI there. */
#pragma once
#include "unwind/sites.h"

/* An area is plain if it lies in one function, instruction set and entry of the CPU's own unwind table, and holds
 * nothing that Python recognises for what it is. C reads no other code. */
struct pd_area {
    pd_range range;
    pd_range function;
    pd_shared_rule *table_rule; /* may be null */
    bool is_plain;
    bool owns_entry; /* the table's entry starts with the function, so it was written for it */
    uint8_t mode;    /* the bits that its addresses carry */
    const pd_shared_rule *confirmed, *refuted; /* without a table: rules that were last tried on all its calls */
    bool *reached; /* by offset in the function: the calls that its entry leads to, other than through a switch */
};

/* Adds as much of the area as lies in the gap around `address`. False when out of memory. */
bool pd_areas_add(pd_module *module, uint64_t address, pd_area area);
void pd_areas_clear(pd_module *module);

/* Null if the address has not been described. Adding an area may move the others. */
pd_area *pd_areas_find(const pd_module *module, uint64_t address);
