/* Survives the truncation of a mapped file, which otherwise ends the process with SIGBUS. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* A fault in these addresses turns the rest of them into zeros, and sets `was_cut`. */
typedef struct pd_guard pd_guard;
struct pd_guard {
    uintptr_t start, size;
    bool was_cut;
    pd_guard *next;
};

/* NULL if there is no memory. A guard is never freed, since the handler may be reading it: use it again. */
pd_guard *pd_guard_new(void);
void pd_guard_begin(pd_guard *guard, const void *start, uintptr_t size);
void pd_guard_end(pd_guard *guard);
