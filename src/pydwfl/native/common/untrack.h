/* Spares Python's cycle collector the tuples that cannot be in a cycle. */
#pragma once
#include <stdint.h>

/* Takes the `id` of a list, and needs the GIL. */
void pd_untrack_tuples(uintptr_t list);
