/* Sites: the distinct code addresses that walks have met, each with the rule for stepping from it. */
#pragma once
#include "common/index.h"
#include "unwind/rule.h"
#include "unwind/space.h"

/* The order is that of ENDS in pydwfl.unwind.sites. */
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
} pd_end;

/* The modules that every table of sites starts with. */
enum { PD_MODULE_UNMAPPED, PD_MODULE_KERNEL };

typedef enum {
    PD_PLAN_NEVER,    /* there are no bytes to step by */
    PD_PLAN_DOUBTFUL, /* Python plans the sites where the CFI is absent or suspect */
    PD_PLAN_ALWAYS,   /* Python plans every site */
    PD_PLAN_BY_STACK, /* Python looks at the stack at every visit */
} pd_planning;

struct pd_module {
    uint32_t id;
    uint8_t planning;
    uint8_t end; /* of a stack that cannot get past this module */
    Dwarf_CFI *eh_frame, *debug_frame;
    const uint8_t *code; /* the bytes of `code_range`; may be null */
    pd_range code_range;
    uint64_t entry;
    uint64_t entry_size; /* of a function there that a compiler may have given a caller */
    uint64_t code_start; /* no function lies below */
    uint64_t stacks_cut;  /* how many it has ended with `end` */
};

/* A rule is replayed only for an outcome on which libdw has agreed with it once. */
typedef struct {
    bool trusted_to_step, trusted_to_stop, distrusted;
    pd_rule rule;
} pd_shared_rule;

typedef enum { PD_UNASKED, PD_YES, PD_NO } pd_answer;

typedef enum {
    PD_RETURN,          /* a return address that a step found */
    PD_ACTIVATION,      /* where a thread was stopped */
    PD_RECORDED_RETURN, /* a return address in a recorded chain, which perf prints differently */
} pd_site_kind;

typedef struct {
    uint64_t address; /* the one looked up: in the file, and one less than a return address */
    pd_shared_rule *shared;
    uint32_t module;
    uint8_t kind;
    bool is_planned;
    bool in_debug_frame;
    bool follows_clone; /* the new thread runs it too, with no caller and a result of zero */
    uint8_t end; /* if it has no rule */
    uint8_t follows_call;
    uint8_t vain_attempts; /* to step from it by the stack */
} pd_site;

typedef struct {
    pd_site *sites;
    size_t count, capacity;
    pd_index site_index;
    pd_shared_rule **rules;
    size_t rule_count, rule_capacity;
    pd_index rule_index;
    uint64_t frameless_since; /* where the row last fetched starts, if it shows neither a frame nor a save */
    uint64_t missed_pop;      /* the end of a pop near the site that the row takes no note of, or 0 */
    bool may_be_entry;        /* the row starts at the site, and is like a function's first */
    bool may_be_belied;       /* the row is of a kind that is often wrong, which the way to a return would show */
    bool may_install_handler; /* the function looks like one that overwrites its frame to enter a handler */
} pd_sites;

void pd_sites_clear(pd_sites *sites);

/* These two give null when out of memory. A site may move when another is added. */
pd_site *pd_sites_intern(pd_sites *sites, uint32_t module, uint64_t address, pd_site_kind kind);
pd_shared_rule *pd_sites_intern_rule(pd_sites *sites, const pd_rule *rule);

typedef enum { PD_ROW_NONE, PD_ROW_USELESS, PD_ROW_FOUND, PD_ROW_DOUBTFUL, PD_ROW_NO_MEMORY } pd_row_result;

/* Gives the site the rule of its CFI row, which `module` has at `address`. */
pd_row_result pd_sites_fetch_row(pd_sites *sites, pd_site *site, uint64_t address,
                                 const pd_module *module, const pd_cpu *cpu);
