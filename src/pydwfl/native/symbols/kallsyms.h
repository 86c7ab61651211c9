/* An index over the text of /proc/kallsyms or a System.map. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t address;
    uint32_t name; /* as an offset in the text; it runs up to a blank */
    bool is_code;
} pd_kallsym;

/* The text ends in a newline. Lists the symbols by address, aliases in the text's order, and counts them.
 * Other lines are skipped. */
size_t pd_kallsyms_index(const char *text, uint32_t size, pd_kallsym *symbols, size_t capacity);

/* The first symbol of that name, or NULL. */
const pd_kallsym *pd_kallsyms_named(const char *text, const pd_kallsym *symbols, size_t count, const char *name);
