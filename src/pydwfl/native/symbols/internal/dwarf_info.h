/* The DWARF tags, attributes, forms and unit types that we read. */
#pragma once
#include "elfutils/libdw_info.h"

enum {
    DW_TAG_class_type = 0x02,
    DW_TAG_lexical_block = 0x0b,
    DW_TAG_structure_type = 0x13,
    DW_TAG_union_type = 0x17,
    DW_TAG_inlined_subroutine = 0x1d,
    DW_TAG_module = 0x1e,
    DW_TAG_subprogram = 0x2e,
    DW_TAG_namespace = 0x39,
};

enum {
    DW_AT_name = 0x03,
    DW_AT_stmt_list = 0x10,
    DW_AT_low_pc = 0x11,
    DW_AT_language = 0x13,
    DW_AT_comp_dir = 0x1b,
    DW_AT_abstract_origin = 0x31,
    DW_AT_specification = 0x47,
    DW_AT_ranges = 0x55,
    DW_AT_call_file = 0x58,
    DW_AT_call_line = 0x59,
    DW_AT_linkage_name = 0x6e,
    DW_AT_dwo_name = 0x76,
    DW_AT_MIPS_linkage_name = 0x2007, /* what every CPU used before DWARF 4 */
    DW_AT_GNU_dwo_name = 0x2130,
};

enum {
    DW_FORM_data2 = 0x05,
    DW_FORM_data4 = 0x06,
    DW_FORM_data8 = 0x07,
    DW_FORM_string = 0x08,
    DW_FORM_block = 0x09,
    DW_FORM_data1 = 0x0b,
    DW_FORM_strp = 0x0e,
    DW_FORM_udata = 0x0f,
    DW_FORM_ref_sup4 = 0x1c,
    DW_FORM_data16 = 0x1e,
    DW_FORM_line_strp = 0x1f,
    DW_FORM_ref_sup8 = 0x24,
    DW_FORM_GNU_ref_alt = 0x1f20,
};

enum { DW_LANG_C89 = 0x01, DW_LANG_C = 0x02, DW_LANG_C99 = 0x0c, DW_LANG_C11 = 0x1d, DW_LANG_C17 = 0x2c };
enum { DW_UT_skeleton = 0x04 };

enum { MOST_REFERENCES = 16 }; /* from a definition to its declaration; stops a cycle */

/* No real nesting of entries comes near; the limit bounds our recursion. */
enum { DEEPEST_ENTRY = 512 };

/* An attribute of this very entry: NULL or 0 if it is absent or unreadable. */
static inline const char *text_attribute(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr(die, name, &attribute));
}

static inline Dwarf_Word number_attribute(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word value;
    return dwarf_formudata(dwarf_attr(die, name, &attribute), &value) == 0 ? value : 0;
}

/* Moves to the entry that an attribute refers to, if there is one. */
static inline bool follow_attribute(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Die target;
    if (!dwarf_attr(die, name, &attribute))
        return false;
    /* libdw would look in this file, not the supplementary one. The GNU form differs only in its number. */
    if (attribute.form == DW_FORM_ref_sup4 || attribute.form == DW_FORM_ref_sup8)
        attribute.form = DW_FORM_GNU_ref_alt;
    if (!dwarf_formref_die(&attribute, &target))
        return false;
    *die = target;
    return true;
}

/* Moves from an instance or a definition towards the declaration. */
static inline bool follow_origin(Dwarf_Die *die)
{
    return follow_attribute(die, DW_AT_abstract_origin) || follow_attribute(die, DW_AT_specification);
}

/* As dwarf_attr_integrate, which cannot be kept from misreading those forms. */
static inline const char *inherited_text(Dwarf_Die die, unsigned name)
{
    for (int step = 0; step < MOST_REFERENCES && !dwarf_hasattr(&die, name) && follow_origin(&die); step++)
        continue;
    return text_attribute(&die, name);
}
