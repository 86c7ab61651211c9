/* A rule: one step from a frame to its caller, in a form that can be replayed. */
#pragma once
#include "unwind/cpu.h"
#include "elfutils/libdw_cfi.h"

enum { PD_CFA = 254 }; /* stands for the CFA as a pd_value's `base` */

/* How a frame was found. Users see these names: PD_VIA_FRAME_POINTER is "frame-pointer". */
typedef enum {
    PD_VIA_REGISTERS,
    PD_VIA_CFI,
    PD_VIA_EXIDX,
    PD_VIA_SIGNAL,
    PD_VIA_STUB,
    PD_VIA_FRAME_POINTER,
    PD_VIA_RECORDED,
    PD_VIA_STITCHED,
} pd_via;

/* base + offset, or the word stored there, to go into `slot`. */
typedef struct {
    int64_t offset;
    uint8_t base, slot;
    bool load;
} pd_value;

/* The part of the stack that a rule reads, if each of its values is the CFA or a word near it. */
typedef struct {
    int32_t start; /* from the CFA */
    uint32_t size; /* 0 if the rule has other values */
    uint64_t slots; /* those that it restores */
} pd_frame_extent;

/* Rules are compared as bytes from `cpu` on, so each must start out zeroed. */
typedef struct {
    pd_frame_extent frame; /* filled in when the rule is interned */
    const pd_cpu *cpu;
    uint8_t via;
    bool from_libdw;   /* a CFI row that libdw can step through, rather than a rule of our own */
    bool is_plain;     /* the fields below say all that the row does; else only libdw can take the step */
    bool is_outermost; /* the return address is undefined */
    bool is_checked;   /* the return address must follow a call */
    bool is_injected;  /* the caller was interrupted, but this frame is no trampoline */
    pd_value cfa, return_address;
    uint32_t cfa_addend; /* added to a CFA that is loaded */
    uint64_t same; /* slots that the row says are unchanged */
    uint64_t kept; /* `same`, and the callee-saved slots that libdw's backend would lose */
    uint32_t count; /* of `restored` */
    pd_value restored[PD_SLOTS];
} pd_rule;

typedef struct {
    uint64_t start, end;
} pd_range;

/* Asks libdw for the row at `address`. False if it has none. */
bool pd_rule_from_row(Dwarf_CFI *cfi, uint64_t address, const pd_cpu *cpu, pd_rule *rule, pd_range *range);

pd_frame_extent pd_rule_frame_extent(const pd_rule *rule);

/* Whether the CFI has the return address at or above the CFA, in the caller's frame. Only an ABI with a back chain
 * has room for it there. Elsewhere the CFA is too low, as in glibc's aarch64 resolver, whose PLT pushes two words. */
bool pd_rule_returns_from_above_cfa(const pd_rule *rule);
