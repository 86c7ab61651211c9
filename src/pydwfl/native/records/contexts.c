#include "records/contexts.h"

#include "common/internal/grow.h"
#include "common/internal/hashing.h"

void pd_contexts_clear(pd_contexts *contexts)
{
    free(contexts->items);
    free(contexts->index.slots);
    *contexts = (pd_contexts){0};
}

pd_thread_context *pd_contexts_intern(pd_contexts *contexts, int32_t pid, int32_t tid, uint32_t event, uint32_t abi)
{
    uint64_t task = (uint64_t)(uint32_t)pid << 32 | (uint32_t)tid;
    uint32_t hash = (uint32_t)mixed(mixed(0, task), (uint64_t)event << 8 | abi), at = hash, number;
    while ((number = index_next(&contexts->index, hash, &at))) {
        pd_thread_context *found = &contexts->items[number - 1];
        if (found->tid == tid && found->pid == pid && found->event == event && found->abi == abi)
            return found;
    }
    pd_thread_context *items = grown(contexts->items, &contexts->capacity, contexts->count + 1, sizeof *items);
    if (items)
        contexts->items = items;
    if (!items || !index_add(&contexts->index, hash))
        return NULL;
    uint32_t position = (uint32_t)contexts->count++;
    items[position] = (pd_thread_context){.pid = pid, .tid = tid, .event = event, .abi = abi, .position = position};
    return &items[position];
}
