#include "output/first_uses.h"

uint32_t pd_use(pd_first_uses *uses, uint32_t thing)
{
    if (!uses->numbers[thing]) {
        uses->used[uses->count] = thing;
        uses->numbers[thing] = ++uses->count;
    }
    return uses->numbers[thing];
}
