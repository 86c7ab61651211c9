/* A trial: frames that were found by a fallback, and are kept only if CFI then carries on from them. */
#pragma once
#include "unwind/walk.h"

/* Later frames are on trial. If they are dropped, the stack ends with `end`. Does nothing during a trial. */
void trial_open(pd_walk *walk, int end);

/* Whether the frames on trial may be kept, now that they have led to a CFI step or a root. */
bool trial_is_passed(const pd_walk *walk);

/* For the end of a walk: drops the frames that are on trial or too deep, and gives the end that then holds. */
int trial_conclude(pd_walk *walk, int end);
