#include "unwind/sites.h"

#include "common/internal/grow.h"
#include "common/internal/hashing.h"

void pd_sites_clear(pd_sites *sites)
{
    for (size_t i = 0; i < sites->rule_count; i++)
        free(sites->rules[i]);
    free(sites->rules);
    free(sites->rule_index.slots);
    free(sites->sites);
    free(sites->site_index.slots);
    memset(sites, 0, sizeof *sites);
}

uint32_t pd_sites_intern(pd_sites *sites, uint32_t module, uint64_t address, pd_site_kind kind)
{
    uint32_t hash = (uint32_t)mixed((uint64_t)module << 40, address), at = hash, number;
    while ((number = index_next(&sites->site_index, hash, &at))) {
        const pd_site *site = &sites->sites[number - 1];
        if (site->address == address && site->module == module && site->kind == kind)
            return number - 1;
    }
    pd_site *array = grown(sites->sites, &sites->capacity, sites->count + 1, sizeof *array);
    if (array)
        sites->sites = array;
    if (!array || !index_add(&sites->site_index, hash))
        return PD_NO_SITE;
    array[sites->count] = (pd_site){.address = address, .module = module, .kind = (uint8_t)kind};
    return (uint32_t)sites->count++;
}

pd_shared_rule *pd_sites_intern_rule(pd_sites *sites, const pd_rule *rule)
{
    size_t size = offsetof(pd_rule, restored) + rule->count * sizeof *rule->restored;
    size_t compared = size - offsetof(pd_rule, cpu);
    uint32_t hash = hash_of_bytes(0, &rule->cpu, compared), at = hash, number;
    while ((number = index_next(&sites->rule_index, hash, &at)))
        if (memcmp(&sites->rules[number - 1]->rule.cpu, &rule->cpu, compared) == 0)
            return sites->rules[number - 1];

    pd_shared_rule **array = grown(sites->rules, &sites->rule_capacity, sites->rule_count + 1, sizeof *array);
    if (array)
        sites->rules = array;
    pd_shared_rule *shared = calloc(1, sizeof *shared);
    if (!array || !shared || !index_add(&sites->rule_index, hash)) {
        free(shared);
        return NULL;
    }
    memcpy(&shared->rule, rule, size);
    shared->rule.frame = pd_rule_frame_extent(rule);
    return array[sites->rule_count++] = shared;
}
