#include "unwind/areas.h"

#include <string.h>

#include "common/internal/grow.h"

static size_t count_starting_by(const pd_module *module, uint64_t address)
{
    size_t low = 0, high = module->area_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (module->areas[middle].range.start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

pd_area *pd_areas_find(const pd_module *module, uint64_t address)
{
    size_t count = count_starting_by(module, address);
    return count && address < module->areas[count - 1].range.end ? &module->areas[count - 1] : NULL;
}

bool pd_areas_add(pd_module *module, uint64_t address, pd_area area)
{
    pd_area *areas = grown(module->areas, &module->area_capacity, module->area_count + 1, sizeof area);
    if (!areas)
        return false;
    module->areas = areas;
    size_t at = count_starting_by(module, address);
    if (at && area.range.start < areas[at - 1].range.end)
        area.range.start = areas[at - 1].range.end;
    if (at < module->area_count && area.range.end > areas[at].range.start)
        area.range.end = areas[at].range.start;
    memmove(areas + at + 1, areas + at, (module->area_count++ - at) * sizeof area);
    areas[at] = area;
    return true;
}

void pd_areas_clear(pd_module *module)
{
    for (size_t i = 0; i < module->area_count; i++)
        free(module->areas[i].reached);
    free(module->areas);
}
