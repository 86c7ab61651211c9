/* A hash table of thread contexts. */
#pragma once
#include "unwind/links.h"

/* All that the samples of one thread, event and register ABI share, until its task next changes. */
typedef struct {
    /* The key: */
    int32_t pid, tid;
    uint32_t event, abi;

    uint32_t position; /* in the table */
    bool is_filled;    /* Python clears this when the task changes */

    /* Filled in by Python: */
    bool is_selected;
    uint8_t lag; /* of its precise samples */
    uint32_t number;
    pd_process_view process;
    const pd_translator *translator; /* null if the registers are of no use */
    pd_links *links;                 /* null unless the thread's stacks are to be stitched */
} pd_thread_context;

/* It only grows, until Python clears it. */
typedef struct {
    pd_thread_context *items;
    size_t count, capacity;
    pd_index index;
} pd_contexts;

void pd_contexts_clear(pd_contexts *contexts);

/* Finds or adds the context with this key. Null when out of memory. Adding one may move all the others. */
pd_thread_context *pd_contexts_intern(pd_contexts *contexts, int32_t pid, int32_t tid, uint32_t event, uint32_t abi);
