/* A CPU's descriptor and registers, as the walk sees them. Registers live in numbered slots. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { PD_SLOTS = 64, PD_DWARF_NUMBERS = 128, PD_NO_SLOT = 255 };

/* A kind of instruction that frees stack space: it matches `code` in the bits of `mask`. */
typedef struct {
    uint32_t code, mask; /* four bytes, as the host loads them */
    uint8_t size;        /* of the instruction */
    uint8_t slot;        /* it matters only while the CFA is counted from this one; PD_NO_SLOT if always */
} pd_stack_adjustment;

typedef struct pd_instruction pd_instruction;

/* See pydwfl.arch.descriptor for the meaning of each field. */
typedef struct {
    uint8_t slot_count;
    uint8_t slot_of[PD_DWARF_NUMBERS];
    uint16_t number_of[PD_SLOTS];
    uint8_t sp, lr, millicode_lr, pc, result, frame_pointer;
    uint64_t callee_saved, handler_registers;
    uint16_t handler_hint;
    uint8_t word_size;
    bool big_endian;
    uint64_t address_mask, pc_mask;
    uint32_t cfa_above_sp, red_zone, doubted_frame_size;
    bool signs_return_addresses, saves_below_sp, has_back_chain, zero_return_is_outermost, leaf_looks_outermost;
    uint8_t return_thunk_end[8], return_thunk_end_size;
    uint8_t adjustment_count;
    pd_stack_adjustment adjustments[16];
    void (*decode)(const uint8_t *code, uint64_t start, uint64_t end, uint64_t address, pd_instruction *instruction);
} pd_cpu;

typedef struct {
    uint64_t pc;
    uint64_t known; /* a bit for each slot */
    uint64_t values[PD_SLOTS];
} pd_registers;

/* Where each value of a sample belongs, for one CPU and one list of registers. */
typedef struct {
    uint8_t count;
    uint8_t slots[64];
    uint8_t pc_count;
    uint8_t pc_positions[4];
    bool keeps_all_ones;
} pd_translator;

/* Moves a sample's registers into their slots. The PC is left zero if the sample has none. */
void pd_translate(const pd_translator *translator, const uint64_t *sampled, pd_registers *registers);
