#include "symbols/dwarf_files.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "symbols/internal/dwarf_info.h"

/* What libdw stores once it has looked for a dwz file in vain. */
#define NOT_FOUND ((Dwarf *)-1)

void pd_dwarf_set_dwz(Dwarf *dwarf, Dwarf *dwz)
{
    dwarf_setalt(dwarf, dwz ? dwz : NOT_FOUND);
    if (dwz && dwz != dwarf)
        dwarf_setalt(dwz, NOT_FOUND);
}

bool pd_dwarf_is_split(Dwarf *dwarf)
{
    uint8_t type;
    for (Dwarf_CU *unit = NULL; dwarf_get_units(dwarf, unit, &unit, NULL, &type, NULL, NULL) == 0;)
        if (type == DW_UT_skeleton)
            return true;
    return false;
}

/* Whether `name`, taken from `directory`, itself taken from `folder`, is a FIFO, device or the like. */
static bool is_special_file(const char *folder, const char *directory, const char *name)
{
    if (name[0] == '/')
        folder = directory = "";
    else if (directory[0] == '/')
        folder = "";
    if (!folder)
        return false;
    char path[PATH_MAX];
    struct stat status;
    if (snprintf(path, sizeof path, "%s/%s/%s", folder, directory, name) >= (int)sizeof path)
        return true;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

/* Null before libdw 0.196, which is the first to open the package that .debug_dwp names. */
__attribute__((weak)) ssize_t dwelf_dwarf_debug_dwp(Dwarf *dwarf, uint16_t *version, uint8_t *is_package,
                                                    const char **path, const uint8_t **id);

static bool names_special_package(Dwarf *dwarf, const char *folder)
{
    const char *path = NULL;
    return dwelf_dwarf_debug_dwp && dwelf_dwarf_debug_dwp(dwarf, NULL, NULL, &path, NULL) >= 0 && path && *path &&
           is_special_file(folder, "", path);
}

static const char *dwo_name(Dwarf_Die *root)
{
    return text_attribute(root, dwarf_hasattr(root, DW_AT_dwo_name) ? DW_AT_dwo_name : DW_AT_GNU_dwo_name);
}

Dwarf_Die pd_dwarf_full_unit(Dwarf_Die *root, const char *folder)
{
    const char *name = dwo_name(root);
    const char *directory = text_attribute(root, DW_AT_comp_dir);
    if (!name || is_special_file(folder, "", name) || (directory && is_special_file(folder, directory, name)))
        return *root;
    if (names_special_package(dwarf_cu_getdwarf(root->cu), folder))
        return *root;
    Dwarf_Die split;
    if (dwarf_cu_info(root->cu, NULL, NULL, NULL, &split, NULL, NULL, NULL) != 0 || !split.addr)
        return *root;
    pd_dwarf_set_dwz(dwarf_cu_getdwarf(split.cu), NULL);
    return split;
}

bool pd_dwarf_next_skeleton(Dwarf *dwarf, const char *folder, pd_skeleton *skeleton)
{
    uint8_t type = 0;
    Dwarf_Die root;
    while (type != DW_UT_skeleton)
        if (dwarf_get_units(dwarf, skeleton->unit, &skeleton->unit, NULL, &type, &root, NULL) != 0)
            return false;
    skeleton->directory = text_attribute(&root, DW_AT_comp_dir);
    skeleton->name = dwo_name(&root);
    skeleton->is_found = pd_dwarf_full_unit(&root, folder).addr != root.addr;
    return true;
}
