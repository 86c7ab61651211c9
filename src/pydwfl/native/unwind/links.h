/* Who called whom in a thread's recent stacks, from which a truncated stack can be extended. */
#pragma once
#include "unwind/walk.h"

/* The caller that was last seen above some adjacent frames. */
typedef struct {
    uint64_t key; /* a hash of those frames' sites and SPs; 0 in an empty slot */
    uint64_t pc, sp;
    uint32_t site; /* PD_NO_SITE if they were the outermost */
    uint32_t used; /* the `clock` when it was last seen or followed */
} pd_link;

/* A hash table of limited size, which forgets the links that have gone unused for longest. */
typedef struct {
    pd_link *slots;
    uint32_t size, count;
    uint32_t clock;  /* counts stacks */
    uint64_t thread; /* part of each key, so that threads may share a table */
} pd_links;

void pd_links_clear(pd_links *links);

/* Remembers the stack that ends `frames`, and has `depth` unwound frames. False when out of memory. */
bool pd_links_learn(pd_links *links, const pd_frames *frames, uint32_t depth, bool is_complete);

/* Whether anything is known above the `depth` unwound frames that end before the frame `end`. */
bool pd_links_lead_on(pd_links *links, const pd_frames *frames, size_t end, uint32_t depth);

/* Appends the known callers of the walk's last `depth` frames. Gives the stack's end, or PD_ENDS when out of memory. */
pd_end pd_links_follow(pd_links *links, pd_walk *walk, uint32_t depth);
