/* Sites: the distinct code addresses that walks have met, each with the rule for stepping from it. */
#pragma once
#include "common/index.h"
#include "unwind/rule.h"
#include "unwind/space.h"

/* Why a stack ends. Users see these names: PD_BAD_FRAME is "bad-frame". */
typedef enum {
    PD_COMPLETE,
    PD_TRUNCATED,
    PD_MISSING_BINARY,
    PD_MISMATCHED_BINARY,
    PD_NO_UNWIND_INFO,
    PD_UNMAPPED,
    PD_BAD_FRAME,
    PD_MAX_STACK,
    PD_RECORDED,
    PD_NO_USER_STACK,
    PD_OTHER_STACK,
    PD_SKID,
    PD_STITCHED,
    PD_ENDS, /* how many there are */
} pd_end;

/* The modules that every table of sites starts with. */
enum { PD_MODULE_UNMAPPED, PD_MODULE_KERNEL };

/* To plan a site is to choose its rule, once. This says which of a module's sites C leaves to Python. */
typedef enum {
    PD_PLAN_NEVER,    /* the module's code is unknown, so no site has a rule */
    PD_PLAN_DOUBTFUL, /* Python plans the sites where the CFI is absent or suspect */
    PD_PLAN_ALWAYS,   /* Python plans every site */
    PD_PLAN_BY_STACK, /* Python looks at the stack at every visit */
} pd_planning;

typedef struct pd_area pd_area;

struct pd_module {
    uint32_t id;
    uint8_t planning;
    uint8_t end; /* of a stack that cannot get past this module */
    bool is_generated; /* by a JIT compiler */
    Dwarf_CFI *eh_frame, *debug_frame;
    const uint8_t *code; /* the bytes of `code_range`; may be null */
    pd_range code_range;
    uint64_t entry;
    uint64_t entry_size; /* of a C function at `entry`, whose CFI wrongly shows a caller; else 0 */
    uint64_t code_start; /* no function lies below */
    uint64_t stacks_cut; /* how many stacks it has ended with `end` */
    pd_area *areas;      /* sorted */
    size_t area_count, area_capacity;
};

/* A rule, and what libdw has confirmed of it. A CFI rule may find a caller, or find none, without libdw only
 * after libdw has once had the same outcome. After one disagreement, libdw takes all its steps. */
typedef struct {
    bool trusted_to_step, trusted_to_stop, distrusted;
    pd_rule rule;
} pd_shared_rule;

typedef enum { PD_UNASKED, PD_YES, PD_NO, PD_UNSEEN /* the code's bytes are unknown */ } pd_answer;

/* What is tried when a site's usual step fails. */
typedef enum {
    PD_FALLBACK_UNPLANNED,
    PD_FALLBACK_NONE,
    PD_FALLBACK_ROOT,          /* the frame is the one that the process began with */
    PD_FALLBACK_BY_CODE,       /* the instructions, in place of the CFI */
    PD_FALLBACK_WILD_CALL,     /* the PC is in no mapping, so a call may just have led there */
    PD_FALLBACK_FRAME_POINTER, /* only for a chain that passes generated code */
} pd_fallback;

typedef enum {
    PD_RETURN,          /* a return address that a step found */
    PD_ACTIVATION,      /* where a thread was stopped */
    PD_RECORDED_RETURN, /* a return address in a recorded chain, which perf prints differently */
} pd_site_kind;

/* What the instruction at a site leaves of its frame, once it has run. */
typedef enum {
    PD_UNREAD,
    PD_UNREADABLE,    /* its bytes are not to be had */
    PD_FALLS_THROUGH, /* the registers are those of the next instruction */
    PD_JUMPS,         /* the registers are still its own */
    PD_CALLS,         /* likewise, but for the return address that it pushed */
    PD_LEAVES,        /* the frame is gone, or may be */
} pd_outcome;

typedef struct {
    uint64_t address; /* the one looked up: in the file, and one less than a return address */
    pd_shared_rule *shared, *fallback_rule;
    uint32_t module;
    uint8_t kind;
    bool is_planned;
    bool in_debug_frame;
    bool follows_clone; /* a new thread runs this too: it has no caller, and clone gave it 0 */
    bool switches_stack; /* only a runtime's own structures lead to its caller */
    uint8_t end; /* if it has no rule */
    uint8_t fallback;
    bool is_planted; /* a return address that was written, as a fiber's first, rather than left by a call */
    uint8_t follows_call, call_is_computed, never_returns; /* each a pd_answer */
    uint8_t takes_traps; /* a pd_answer: whether it is in the kernel's entry code */
    uint8_t failed_attempts; /* stacks on which PD_STEP_BY_STACK found no rule */
    uint8_t outcome, size;   /* of its instruction; read only for a precise event */
} pd_site;

typedef struct {
    pd_site *sites;
    size_t count, capacity;
    pd_index site_index;
    pd_shared_rule **rules;
    size_t rule_count, rule_capacity;
    pd_index rule_index;
} pd_sites;

enum { PD_NO_SITE = 0x7fffffff };

void pd_sites_clear(pd_sites *sites);

/* Gives the site's number, or PD_NO_SITE when out of memory. Adding a site may move all the others. */
uint32_t pd_sites_intern(pd_sites *sites, uint32_t module, uint64_t address, pd_site_kind kind);

/* Null when out of memory. A shared rule never moves. */
pd_shared_rule *pd_sites_intern_rule(pd_sites *sites, const pd_rule *rule);

typedef enum {
    PD_ROW_NONE,
    PD_ROW_USELESS, /* libdw cannot tell where the return address is */
    PD_ROW_FOUND,
    PD_ROW_DOUBTFUL, /* the instructions should be checked against it */
    PD_ROW_NO_MEMORY,
} pd_row_status;

/* The CFI row for a site, and the reasons to doubt it. */
typedef struct {
    pd_row_status status;
    pd_shared_rule *shared; /* null unless the row is found or doubtful */
    bool in_debug_frame;
    bool may_be_entry;        /* the row starts at the site, and is like a function's first */
    bool may_be_contradicted; /* the row is of a kind that is often wrong, as the paths to a return would show */
    bool may_install_handler; /* the function looks like one that overwrites its frame to enter a handler */
    uint64_t frameless_since; /* the row's start, if it shows neither a frame nor a saved return address; else 0 */
    uint64_t missed_pop;      /* the end of a stack adjustment near the site that the row ignores; else 0 */
} pd_cfi_row;

/* Looks in .eh_frame and then in .debug_frame. The row's rule is interned in `sites`. */
pd_cfi_row pd_sites_fetch_row(pd_sites *sites, const pd_module *module, const pd_cpu *cpu, uint64_t address,
                          bool is_activation);
