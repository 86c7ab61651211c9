/* The stepping loop. It stops with a request whenever it needs Python, and is then run again. */
#pragma once
#include "unwind/sites.h"

typedef enum {
    PD_DONE,
    PD_NO_MEMORY,
    PD_BIND_MAPPING,    /* fill in `mapping` */
    PD_PLAN_SITE,       /* settle the rule or the end of `site`, whose CFI is `row` */
    PD_CHECK_CALL,      /* settle `follows_call` of `caller_site` */
    PD_CHECK_CALLEE,    /* settle `call_is_computed` of `caller_site` */
    PD_CHECK_RETURN,    /* settle `never_returns` of `site` */
    PD_PLAN_FALLBACK,   /* settle the fallback of `site` */
    PD_STEP_BY_LIBDW,   /* take libdw's step from `site`, and pass it to pd_walk_offer_step */
    PD_STEP_BY_STACK,   /* pass the rule for this `attempt` to pd_walk_try_rule */
    PD_SEEK_FRAME,      /* pass the CFA of `site` to pd_walk_assume_cfa, if it can be found */
    PD_SEEK_CALLER,     /* call pd_walk_assume_leaf if `leaf_return_at` returns into the callee of `caller_site` */
    PD_READ_STACK_CODE, /* pass the rule for the code at `stack_code` to pd_walk_pass_trampoline */
    PD_READ_OUTCOME,    /* settle `outcome` and `size` of `site` */
    PD_SWITCH_STACK,    /* pass the caller of `site` to pd_walk_switch_stack */
    PD_DESCRIBE_AREA,   /* pass the area around `undescribed_address` to pd_areas_add */
} pd_request;

/* How far a thread had run past a sample's PC when the rest of its state was taken. */
typedef enum { PD_NO_LAG, PD_LAG_OF_ONE, PD_UNKNOWN_LAG } pd_lag;

/* The frames of any number of stacks, end to end. */
typedef struct {
    uint32_t *sites;
    uint64_t *pcs;
    uint64_t *sps; /* 0 for a frame that was recorded rather than unwound */
    uint8_t *vias;
    size_t count, capacity;
} pd_frames;

/* An address space, seen as code for one CPU. `binding` is a number for that CPU and one table of sites: a mapping
 * that was bound under another number must be bound again. */
typedef struct {
    const pd_cpu *cpu;
    pd_space *space;
    uint64_t binding;
} pd_process_view;

/* A copy of the stack from the address `start` up. */
typedef struct {
    const uint8_t *bytes;
    uint64_t start, size;
    bool (*read_word)(void *context, uint64_t address, uint64_t *word); /* for other memory; may be null */
    void *context;
} pd_memory;

/* All that the fast path needs to step from one return address, close together in memory. */
typedef struct {
    uint64_t address;
    const pd_rule *rule; /* null if the fast path cannot take this step, or not yet */
    uint32_t module, site;
    int32_t cfa_offset;
    int16_t return_offset, sp_offset, frame_start, frame_end; /* from the CFA */
    uint8_t cfa_base, via;
    bool loads_sp, is_checked;
} pd_fast_step;

/* See internal/trial.h. */
typedef struct {
    bool is_open, followed_frame_pointer, met_generated_code;
    uint8_t end;       /* this and the next two are restored if the trial fails */
    uint32_t depth;
    pd_module *module;
    uint32_t chain_depth; /* of the last frame that a frame pointer in generated code led to */
} pd_trial;

enum { PD_RETURN_SLOTS = 256, PD_FAST_STEPS = 8192 };

typedef struct {
    pd_sites *sites;
    uint32_t max_depth;
    bool replay; /* if false, libdw takes every step that has CFI */
    pd_frames frames;

    /* Set before pd_walk_begin. */
    pd_process_view process;
    pd_memory memory;
    pd_registers registers;
    bool may_have_crashed; /* else a first PC in no mapping is running code whose mapping was not recorded */

    uint8_t lag; /* a pd_lag; may be set after pd_walk_begin or pd_walk_begin_chain */

    /* The frame being stepped from. */
    uint32_t site, depth, attempt;
    pd_module *module;
    pd_cfi_row row;         /* for PD_PLAN_SITE */
    bool ran_past_copy; /* a register was lost because the stack copy ended */
    bool was_sought;    /* PD_SEEK_FRAME has been asked */
    bool is_off_copy;   /* the walk has moved to another stack */
    bool is_falling_back;
    uint8_t failure;    /* the end that the usual step came to */
    bool returns_to_zero;
    uint64_t unreadable; /* an address that this step could not read, or 0 */
    uint64_t assumed_at, assumed_word; /* a word below SP, which the copy lacks but pd_walk_assume_cfa implies */
    pd_trial trial;
    uint64_t leaf_return_at; /* for PD_SEEK_CALLER */
    uint64_t pc_mask;
    uint64_t stack_code; /* a PC that lies on the stack, where older kernels write signal trampolines */
    uint64_t undescribed_address; /* for PD_DESCRIBE_AREA */
    uint32_t undescribed_module;

    /* The step that has been worked out but not yet taken. Only changed registers need be in `caller`. */
    const pd_rule *rule;
    pd_registers caller;
    uint32_t caller_site;
    pd_mapping *mapping;

    /* A recorded call chain, whose addresses only need their sites. */
    const uint64_t *chain;
    uint32_t chain_depth;
    bool chain_is_exact; /* its addresses are not return addresses */
    uint8_t chain_via, chain_end;

    /* The stack addresses at which the last walk found return addresses, for the next one to prefetch. */
    uint64_t return_slots[2 * PD_RETURN_SLOTS]; /* the second half takes what a run of steps writes past the first */
    uint32_t return_slot_count;

    uint8_t phase;
    uint8_t end;

    pd_fast_step fast_steps[PD_FAST_STEPS]; /* a direct-mapped cache */
} pd_walk;

void pd_walk_clear(pd_walk *walk);
void pd_walk_begin(pd_walk *walk);
void pd_walk_begin_chain(pd_walk *walk, const uint64_t *chain, uint32_t depth, bool is_exact);
void pd_walk_begin_leaf(pd_walk *walk, const uint64_t *pc); /* with null, no frame at all */
pd_request pd_walk_run(pd_walk *walk);

/* Appends a frame without an SP. False when out of memory, or if `site` is PD_NO_SITE. */
bool pd_walk_push(pd_walk *walk, uint32_t site, uint64_t pc, pd_via via);

/* Goes on with `caller`, and the registers that the rule keeps. With null, the stack ends as its site says.
 * A caller whose PC is zero makes it complete. */
void pd_walk_switch_stack(pd_walk *walk, const pd_registers *caller, const pd_shared_rule *shared);

/* Takes libdw's step. `caller` is null if it found none. `unreadable` is an address that it could not read, or 0. */
void pd_walk_offer_step(pd_walk *walk, const pd_registers *caller, uint64_t unreadable);

/* Tries a rule on this frame; null if there are no more. A settled answer holds for all later frames at the site. */
void pd_walk_try_rule(pd_walk *walk, pd_shared_rule *shared, bool is_settled);

/* Goes on through the code at `stack_code`. `shared` is null if that is no signal trampoline. */
void pd_walk_pass_trampoline(pd_walk *walk, const pd_shared_rule *shared);

/* For a frame whose CFA is unknown: the next CFA above `after` (0 at first) that a saved SP on the stack
 * points to. 0 if there is none. */
uint64_t pd_walk_seek_frame(pd_walk *walk, uint64_t after, uint64_t *return_address);
void pd_walk_assume_cfa(pd_walk *walk, uint64_t cfa);

/* Changes a step by the frame pointer into one that returns by the word at `leaf_return_at`. */
void pd_walk_assume_leaf(pd_walk *walk);

/* Reads a word of the walk's memory. False if it is not to be had. */
bool pd_walk_read(const pd_walk *walk, uint64_t address, uint64_t *word);
