/* Extends truncated stacks from other samples of their threads: earlier ones at once, and later ones of the same batch
 * when that is finished. */
#pragma once
#include "records/batcher.h"

/* These return false when out of memory. */

/* For the stack that the walk has just ended, which will be the next row's. */
bool stitch_from_earlier(pd_batcher *batcher);

/* For that stack, if it is still truncated, once it has been copied. */
bool stitch_keep_open(pd_batcher *batcher);

bool stitch_from_later(pd_batcher *batcher);

/* Without stitching: finds whether that stack could have been stitched, and leaves it as it is. Raises `highest` to the
 * SP of the last frame that would have been added. Gives the end that it would have had, or PD_ENDS. */
pd_end stitch_on_trial(pd_batcher *batcher, uint64_t *highest);
