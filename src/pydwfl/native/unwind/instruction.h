/* An instruction as C follows it. A decoder in C knows only the common ones; see pydwfl.arch.instruction. */
#pragma once
#include "unwind/rule.h"

enum { PD_FOLLOWED_SLOTS = 16 }; /* an instruction names no register beyond these */

typedef enum {
    PD_FLOW_UNKNOWN, /* only Python can tell what the instruction does */
    PD_FLOW_NEXT,
    PD_FLOW_JUMP,
    PD_FLOW_COMPUTED_JUMP,
    PD_FLOW_CALL,
    PD_FLOW_RETURN, /* to what it writes to the PC */
} pd_flow;

/* Each write and store reads the registers as they were before the instruction. */
struct pd_instruction {
    uint8_t size, flow;
    bool is_conditional; /* control may also pass to the next instruction */
    uint8_t write_count, store_count;
    uint64_t target;
    pd_value writes[PD_FOLLOWED_SLOTS + 1]; /* a `base` of PD_NO_SLOT gives a value that is not followed */
    pd_value stores[PD_FOLLOWED_SLOTS];     /* `slot` goes to `base` + `offset` */
};

/* The decoders, for `pd_cpu`. `code` holds the bytes from `start` to `end`, and `address` has its mode bits. */
void pd_decode_arm(const uint8_t *code, uint64_t start, uint64_t end, uint64_t address, pd_instruction *instruction);
