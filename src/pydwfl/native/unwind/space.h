/* An address space: sorted mappings that never overlap. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct pd_module pd_module;
typedef struct pd_mapping pd_mapping;

struct pd_mapping {
    uint64_t start, end;
    pd_mapping *lower, *higher;
    uint64_t offset;
    uint32_t key; /* Python's number for what is mapped */

    /* Python fills these in when a walk first needs them. They hold for walks with the same `binding`. */
    uint64_t binding;
    pd_module *module;
    uint64_t bias; /* a run-time address minus the module's own */
};

typedef struct {
    pd_mapping *root;
} pd_space;

/* Those that return bool are false when out of memory. */
pd_space *pd_space_new(void);
void pd_space_free(pd_space *space);
bool pd_space_copy(pd_space *copy, const pd_space *space);
bool pd_space_map(pd_space *space, uint64_t start, uint64_t end, uint64_t offset, uint32_t key);
bool pd_space_unmap(pd_space *space, uint64_t start, uint64_t end);

/* Where the highest mapping ends, or 0. */
uint64_t pd_space_end(const pd_space *space);

/* Null if there is none. The result is valid until the space changes. */
pd_mapping *pd_space_first_in(const pd_space *space, uint64_t start, uint64_t end);
pd_mapping *pd_space_find(const pd_space *space, uint64_t address);
