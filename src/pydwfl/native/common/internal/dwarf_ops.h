/* The DWARF expression operators that we recognise in call frame information. */
#pragma once

enum {
    DW_OP_deref = 0x06,
    DW_OP_and = 0x1a,
    DW_OP_div = 0x1b,
    DW_OP_plus = 0x22,
    DW_OP_plus_uconst = 0x23,
    DW_OP_shl = 0x24,
    DW_OP_ge = 0x2a,
    DW_OP_lit0 = 0x30,
    DW_OP_breg0 = 0x70,
    DW_OP_breg31 = 0x8f,
    DW_OP_regx = 0x90,
    DW_OP_bregx = 0x92,
    DW_OP_deref_size = 0x94,
    DW_OP_call_frame_cfa = 0x9c,
    DW_OP_stack_value = 0x9f,
};
