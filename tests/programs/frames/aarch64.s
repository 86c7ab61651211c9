// Functions with frames of known shapes. NAME_back is the address that NAME's call returns to.
.arch armv8.3-a+sve
.include "functions.inc"

function outermost
    .cfi_undefined x30
    bl signing
outermost_back:
    brk 0
end outermost

function signing
    paciasp
    .cfi_negate_ra_state
    stp x29, x30, [sp, -16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    bl leaf
signing_back:
    brk 0
end signing

function leaf
    ret
end leaf

// One SVE vector below the frame record: CFA = sp + 16 + 8 * VG.
function scalable
    stp x29, x30, [sp, -16]!
    addvl sp, sp, -1
    .cfi_escape 0x0f, 8, 0x8f, 16, 0x92, 46, 0, 0x38, 0x1e, 0x22
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    bl leaf
scalable_back:
    brk 0
end scalable

// As a lazy-binding resolver has it: the PLT has pushed two words, and the CFA does not count them.
function resolver
    nop
    .cfi_rel_offset x30, 8
    sub sp, sp, 32
    .cfi_adjust_cfa_offset 32
    bl leaf
resolver_back:
    brk 0
end resolver

// The whole prologue is described only at its end.
function late
    sub sp, sp, 32
late_started:
    stp x29, x30, [sp, 16]
    .cfi_def_cfa_offset 32
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    ldp x29, x30, [sp, 16]
    add sp, sp, 32
    ret
end late

function dispatcher
    stp x29, x30, [sp, -16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    blr x0
dispatcher_back:
    ldp x29, x30, [sp], 16
    .cfi_def_cfa_offset 0
    ret
end dispatcher
