/* User call chains that the kernel wrote in records of their own, as a task was about to return to user mode. A cookie
 * holds until the task has returned, so samples both before and after the record may refer to it. */
#include <search.h>
#include <stdlib.h>

#include "records/internal/state.h"

enum { EXIT_TID = 16 };

static int compare_threads(const void *left, const void *right)
{
    const deferred_chain *a = left, *b = right;
    return (a->tid > b->tid) - (a->tid < b->tid);
}

static int compare_chains(const void *left, const void *right)
{
    const deferred_chain *a = left, *b = right;
    return a->cookie == b->cookie ? compare_threads(a, b) : a->cookie < b->cookie ? -1 : 1;
}

/* Removes a chain from a tree and returns it, if it is there. */
static deferred_chain *take(void **tree, const deferred_chain *key, int (*compare)(const void *, const void *))
{
    deferred_chain **found = tfind(key, tree, compare), *chain = found ? *found : NULL;
    if (chain)
        tdelete(key, tree, compare);
    return chain;
}

/* The record is a cookie, a count, the addresses, and then a trailer that starts with pid and tid. */
static bool read_chain(const pd_records *records, const pd_record *record, deferred_chain *chain)
{
    const uint32_t fixed = HEADER_SIZE + 2 * WORD;
    if (record->size < fixed || record->event >= records->event_count)
        return false;
    uint64_t depth = load64(record->data + HEADER_SIZE + WORD, records->swapped);
    if (depth > (record->size - fixed) / WORD)
        return false;
    uint32_t trailer = fixed + (uint32_t)depth * WORD;
    const pd_layout *layout = &records->layouts[record->event];
    bool has_tid = layout->sample_id_all && layout->sample_type & FIELD(TID) && trailer + WORD <= record->size;
    *chain = (deferred_chain){
        .cookie = load64(record->data + HEADER_SIZE, records->swapped),
        .tid = has_tid ? (int32_t)load32(record->data + trailer + 4, records->swapped) : -1,
        .depth = (uint32_t)depth,
        .addresses = record->data + fixed,
    };
    return true;
}

const deferred_chain *pd_find_deferred_chain(const pd_records *records, int32_t tid, uint64_t cookie)
{
    deferred_chain key = {.cookie = cookie, .tid = tid};
    deferred_chain *const *found = tfind(&key, &records->queued_chains, compare_chains);
    if (!found)
        found = tfind(&key, &records->latest_chains, compare_threads);
    return found && (*found)->cookie == cookie ? *found : NULL;
}

bool pd_remember_deferred_chain(pd_records *records, const pd_record *record)
{
    deferred_chain chain;
    if (!read_chain(records, record, &chain) || tfind(&chain, &records->queued_chains, compare_chains))
        return true;
    size_t size = (size_t)chain.depth * WORD;
    deferred_chain *copy = malloc(sizeof chain + size);
    if (!copy)
        return false;
    *copy = chain;
    copy->addresses = memcpy(copy + 1, chain.addresses, size);
    if (tsearch(copy, &records->queued_chains, compare_chains))
        return true;
    free(copy);
    return false;
}

void pd_pass_deferred_chain(pd_records *records, const pd_record *record)
{
    deferred_chain key, *chain;
    if (!read_chain(records, record, &key) || !(chain = take(&records->queued_chains, &key, compare_chains)))
        return;
    free(take(&records->latest_chains, &key, compare_threads));
    if (!tsearch(chain, &records->latest_chains, compare_threads))
        free(chain);
}

/* The kernel defers nothing for a task that is exiting. */
void pd_forget_deferred_chain(pd_records *records, const pd_record *exit)
{
    if (exit->size < EXIT_TID + sizeof(int32_t))
        return;
    deferred_chain key = {.tid = (int32_t)load32(exit->data + EXIT_TID, records->swapped)};
    free(take(&records->latest_chains, &key, compare_threads));
}

bool pd_awaits_deferred_chain(const pd_records *records, const pd_record *record)
{
    if (record->type != PD_RECORD_SAMPLE || record->event >= records->event_count)
        return false;
    const pd_layout *layout = &records->layouts[record->event];
    pd_fields fields;
    if (!layout->defers_callchain ||
        !pd_locate_fields(layout, records->swapped, record->data, record->size, &fields))
        return false;
    /* Such a chain is a count, the kernel's addresses, the marker and the cookie. */
    const uint8_t *end = record->data + fields.end[PD_FIELD_CALLCHAIN];
    if (fields.end[PD_FIELD_CALLCHAIN] - fields.start[PD_FIELD_CALLCHAIN] < 3 * WORD ||
        load64(end - 2 * WORD, records->swapped) != CONTEXT(DEFERRED))
        return false;
    int32_t tid = -1;
    if (layout->sample_type & FIELD(TID))
        tid = (int32_t)load32(record->data + fields.start[PD_FIELD_TID] + 4, records->swapped);
    return !pd_find_deferred_chain(records, tid, load64(end - WORD, records->swapped));
}
