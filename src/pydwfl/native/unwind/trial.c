#include "unwind/internal/trial.h"

void trial_open(pd_walk *walk, int end)
{
    if (!walk->trial.is_open)
        walk->trial = (pd_trial){.is_open = true, .end = (uint8_t)end, .depth = walk->depth, .module = walk->module};
    walk->trial.met_generated_code |= walk->module && walk->module->is_generated;
}

bool trial_is_passed(const pd_walk *walk)
{
    return walk->trial.met_generated_code || !walk->trial.followed_frame_pointer;
}

static void keep_frames(pd_walk *walk, uint32_t depth)
{
    walk->frames.count -= walk->depth - depth;
    walk->depth = depth;
}

int trial_conclude(pd_walk *walk, int end)
{
    const pd_trial *trial = &walk->trial;
    if (trial->is_open && !(end == PD_COMPLETE && trial_is_passed(walk))) {
        keep_frames(walk, trial->depth);
        walk->module = trial->module;
        /* A chain that runs off the copy may well come out in a larger one. */
        end = end == PD_TRUNCATED && trial->met_generated_code ? end : trial->end;
    }
    walk->trial.is_open = false;
    if (walk->depth <= walk->max_depth)
        return end;
    keep_frames(walk, walk->max_depth);
    return PD_MAX_STACK;
}
