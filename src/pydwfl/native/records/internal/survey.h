/* Counts what the closing summary's advice rests on. Once there are many samples, it looks at only some. */
#pragma once
#include "records/batcher.h"

/* True, having counted it, if the next sample need not be walked for the survey's sake. */
bool survey_passes_over(pd_batcher *batcher);

/* For the stack that the walk has just ended. False when out of memory. */
bool survey_sample(pd_batcher *batcher, const pd_row *row);
