/* The stepping loop. It stops with a request whenever it needs Python, and is then run again. */
#pragma once
#include "unwind/sites.h"

typedef enum {
    PD_DONE,
    PD_NO_MEMORY,
    PD_BIND_MAPPING,    /* fill in `mapping` */
    PD_PLAN_SITE,       /* settle the rule or the end of `site` */
    PD_CHECK_CALL,      /* settle `follows_call` of `caller_site` */
    PD_STEP_BY_LIBDW,   /* take libdw's step from `site`, and pass it to pd_walk_offer */
    PD_STEP_BY_STACK,   /* pass the rule for this `attempt` to pd_walk_try */
    PD_SEEK_FRAME,      /* pass the CFA of `site` to pd_walk_assume_cfa, if it can be found */
    PD_READ_STACK_CODE, /* pass the rule for the code at `stack_code` to pd_walk_pass_trampoline */
} pd_request;

/* The frames of any number of stacks, end to end. */
typedef struct {
    uint32_t *sites;
    uint64_t *pcs;
    uint8_t *vias;
    size_t count, capacity;
} pd_frames;

/* What a walk runs in. Mappings are bound for one table of sites and one CPU, which `binding` stands for. */
typedef struct {
    const pd_cpu *cpu;
    pd_space *space;
    uint64_t binding;
} pd_target;

typedef struct {
    const uint8_t *bytes;
    uint64_t start, size;
    bool (*read_word)(void *context, uint64_t address, uint64_t *word); /* for the rest; may be null */
    void *context;
} pd_memory;

/* All that an ordinary step from one return address takes, kept in one place. */
typedef struct {
    uint64_t address;
    const pd_rule *rule; /* null if the step is not ordinary, or not yet */
    uint32_t module, site;
    int32_t cfa_offset, return_offset, sp_offset; /* the last two from the CFA */
    uint8_t cfa_base;
    bool loads_sp;
} pd_stride;

enum { PD_TRAIL = 256, PD_STRIDES = 8192 };

typedef struct {
    pd_sites *sites;
    uint32_t max_depth;
    bool replay;
    pd_frames frames;

    /* Set before pd_walk_begin. */
    pd_target target;
    pd_memory memory;
    pd_registers registers;

    /* The frame being stepped from. */
    uint32_t site, depth, attempt;
    pd_module *module;
    bool is_starved; /* a register was lost because the stack copy ended */
    bool was_sought; /* PD_SEEK_FRAME has been asked */
    uint64_t pc_mask;
    uint64_t stack_code; /* a PC that lies on the stack, where older kernels write signal trampolines */

    /* The step that has been worked out but not yet taken. Only changed registers need be in `caller`. */
    const pd_rule *rule;
    pd_registers caller;
    uint32_t caller_site;
    pd_mapping *mapping;

    /* A chain that is only to be resolved, not unwound. */
    const uint64_t *chain;
    uint32_t chain_depth;
    bool chain_is_exact;
    uint8_t chain_via, chain_end;

    /* Where the last walk found its return addresses. */
    uint64_t trail[PD_TRAIL];
    uint32_t trail_length;

    uint8_t phase;
    uint8_t end;

    pd_stride strides[PD_STRIDES]; /* a cache */
} pd_walk;

void pd_walk_clear(pd_walk *walk);
void pd_walk_begin(pd_walk *walk);
void pd_walk_begin_chain(pd_walk *walk, const uint64_t *chain, uint32_t depth, bool is_exact);
void pd_walk_begin_leaf(pd_walk *walk, const uint64_t *pc); /* with null, no frame at all */
pd_request pd_walk_run(pd_walk *walk);

/* Appends a frame. False when out of memory. */
bool pd_walk_push(pd_walk *walk, const pd_site *site, uint64_t pc, pd_via via);

/* libdw's step: null if it found no caller. `unreadable` is an address that it could not read, or 0. */
void pd_walk_offer(pd_walk *walk, const pd_registers *caller, uint64_t unreadable);

/* A rule for this frame, or null if there are no more to try. `is_settled`: it holds for the site for good. */
void pd_walk_try(pd_walk *walk, pd_shared_rule *shared, bool is_settled);

/* Null if the code on the stack is no signal trampoline. */
void pd_walk_pass_trampoline(pd_walk *walk, const pd_shared_rule *shared);

/* The next CFA above `after` (0 at first) whose frame holds the very SP that it implies, or 0. */
uint64_t pd_walk_seek_frame(pd_walk *walk, uint64_t after, uint64_t *return_address);
void pd_walk_assume_cfa(pd_walk *walk, uint64_t cfa);

bool pd_walk_read(const pd_walk *walk, uint64_t address, uint64_t *word);
