/* libdw's units and debugging information entries. */
#pragma once
#include "elfutils/libdw_cfi.h"

typedef uint16_t Dwarf_Half;
typedef struct Dwarf_Abbrev Dwarf_Abbrev;
typedef struct Dwarf_CU Dwarf_CU;

typedef enum { DWARF_C_READ = 0 } Dwarf_Cmd;

typedef struct {
    unsigned int code;
    unsigned int form;
    unsigned char *valp;
    struct Dwarf_CU *cu;
} Dwarf_Attribute;

typedef struct {
    void *addr;
    struct Dwarf_CU *cu;
    Dwarf_Abbrev *abbrev;
    long padding__;
} Dwarf_Die;

Dwarf *dwarf_begin(int fd, Dwarf_Cmd command);
int dwarf_end(Dwarf *dwarf);
Elf *dwarf_getelf(Dwarf *dwarf);
void dwarf_setalt(Dwarf *dwarf, Dwarf *alt);

int dwarf_get_units(Dwarf *dwarf, Dwarf_CU *unit, Dwarf_CU **next, Dwarf_Half *version, uint8_t *type,
                    Dwarf_Die *root, Dwarf_Die *split_root);
int dwarf_cu_info(Dwarf_CU *unit, Dwarf_Half *version, uint8_t *type, Dwarf_Die *root, Dwarf_Die *split_root,
                  uint64_t *id, uint8_t *address_size, uint8_t *offset_size);
Dwarf *dwarf_cu_getdwarf(Dwarf_CU *unit);

Dwarf_Die *dwarf_diecu(Dwarf_Die *die, Dwarf_Die *root, uint8_t *address_size, uint8_t *offset_size);
Dwarf_Die *dwarf_die_addr_die(Dwarf *dwarf, void *addr, Dwarf_Die *die);
int dwarf_child(Dwarf_Die *die, Dwarf_Die *child);
int dwarf_siblingof(Dwarf_Die *die, Dwarf_Die *sibling);
int dwarf_haschildren(Dwarf_Die *die);
int dwarf_tag(Dwarf_Die *die);
int dwarf_hasattr(Dwarf_Die *die, unsigned int name);
ptrdiff_t dwarf_ranges(Dwarf_Die *die, ptrdiff_t offset, Dwarf_Addr *base, Dwarf_Addr *start, Dwarf_Addr *end);

Dwarf_Attribute *dwarf_attr(Dwarf_Die *die, unsigned int name, Dwarf_Attribute *attribute);
const char *dwarf_formstring(Dwarf_Attribute *attribute);
int dwarf_formudata(Dwarf_Attribute *attribute, Dwarf_Word *value);
Dwarf_Die *dwarf_formref_die(Dwarf_Attribute *attribute, Dwarf_Die *die);
