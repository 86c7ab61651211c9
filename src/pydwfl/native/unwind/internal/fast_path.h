/* Strides: the ordinary steps between callers, taken many in a row without restoring registers on the way. */
#pragma once
#include "unwind/walk.h"

/* Goes on from a frame that was just entered, and leaves the walk just as single steps would have left it,
 * at the first frame that needs one. */
void stride_on(pd_walk *walk);

/* For when a rule is no longer trusted. */
void stride_forget_all(pd_walk *walk);
