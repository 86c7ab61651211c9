/* The fast path: a run of ordinary steps between callers, which restores registers only once, at its end. */
#pragma once
#include "unwind/walk.h"

/* Steps on from a frame that was just entered, until a frame needs the full step. The walk is then just as full
 * steps would have left it, or has ended at its root. */
void fast_path_run(pd_walk *walk);

/* Empties the cache of steps, for when a rule is no longer trusted. */
void fast_path_forget(pd_walk *walk);
