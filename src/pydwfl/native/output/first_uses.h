/* Numbers things from 1, in the order in which an output first uses them. */
#pragma once
#include <stdint.h>

typedef struct {
    uint32_t *numbers; /* by thing; 0 until it is used */
    uint32_t *used;    /* the things, by their number less 1 */
    uint32_t count;
} pd_first_uses;

uint32_t pd_use(pd_first_uses *uses, uint32_t thing);
