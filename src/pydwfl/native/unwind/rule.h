/* A rule: one step from a frame to its caller, in a form that can be replayed. */
#pragma once
#include "unwind/cpu.h"
#include "elfutils/libdw_cfi.h"

enum { PD_CFA = 254 }; /* as a `base` */

/* The order is that of VIAS in pydwfl.unwind.sites. */
typedef enum {
    PD_VIA_REGISTERS,
    PD_VIA_CFI,
    PD_VIA_EXIDX,
    PD_VIA_SIGNAL,
    PD_VIA_STUB,
    PD_VIA_FRAME_POINTER,
    PD_VIA_RECORDED,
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

/* Compared as bytes from `cpu` on, so it must start out zeroed. */
typedef struct {
    pd_frame_extent frame; /* filled in when the rule is interned */
    const pd_cpu *cpu;
    uint8_t via;
    bool from_libdw;   /* a CFI row that libdw can step through, rather than a rule of our own */
    bool is_plain;     /* the fields below say all that the row does; else only libdw can take the step */
    bool is_outermost; /* the return address is undefined */
    bool is_checked;   /* the return address must follow a call */
    pd_value cfa, return_address;
    uint64_t same; /* slots that the row says are unchanged */
    uint64_t kept; /* those, and the callee-saved ones that libdw's backend would lose */
    uint32_t count;
    pd_value restored[PD_SLOTS];
} pd_rule;

typedef struct {
    uint64_t start, end;
} pd_range;

/* Asks libdw for the row at `address`. False if it has none. */
bool pd_rule_from_row(Dwarf_CFI *cfi, uint64_t address, const pd_cpu *cpu, pd_rule *rule, pd_range *range);

pd_frame_extent pd_rule_frame_extent(const pd_rule *rule);

/* Whether the CFI leaves the return address on top of the caller's stack, where no ABI but a back chain's has
 * room for it. The CFA is then too low, as in glibc's resolver on aarch64, whose PLT pushes two words. */
bool pd_rule_returns_from_above_cfa(const pd_rule *rule);
