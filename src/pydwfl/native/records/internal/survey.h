/* Counts what the closing summary's advice rests on. Once there are many samples, it looks at only some. */
#pragma once
#include "records/batcher.h"

/* For the stack that the walk has just ended. False when out of memory. */
bool survey_sample(pd_batcher *batcher, const pd_row *row);
