# Functions with frames of known shapes. NAME_back is the address that NAME's call returns to.
.include "functions.inc"

function outermost
    .cfi_undefined rip
    call middle
outermost_back:
    hlt
end outermost

# 16 bytes: the saved rbp, then the return address.
function middle
    push %rbp
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbp, -16
    call leaf
middle_back:
    pop %rbp
    .cfi_adjust_cfa_offset -8
middle_popped:
    ret
end middle

function leaf
    ret
end leaf

# Its frame hangs on rbx, which libdw's backend does not preserve across the functions that it calls.
function by_rbx
    .cfi_def_cfa rbx, 16
    call leaf
by_rbx_back:
    ret
end by_rbx

function by_rbp
    .cfi_def_cfa rbp, 16
    call middle
by_rbp_back:
    ret
end by_rbp

# CFA = rsp + 8 + 8, as an expression that only libdw evaluates.
function by_expression
    .cfi_escape 0x0f, 4, 0x77, 8, 0x38, 0x22
    call leaf
by_expression_back:
    ret
end by_expression

# CFA = a 4-byte load from rsp, which crashes libdw.
function fatal
    .cfi_escape 0x0f, 4, 0x77, 0, 0x94, 4
    ret
end fatal

# No CFI, and instructions that never show a way out.
    .type opaque, @function
opaque:
    mov %rax, %rsp
opaque_lost:
    jmp *%rax
    .size opaque, . - opaque

    .type pushes_from_memory, @function
pushes_from_memory:
    push (%rdi)
    pop %rax
    ret
    .size pushes_from_memory, . - pushes_from_memory

# As V8's call builtins: one path moves the return address down by an unknown amount, and then both jump on.
.macro adapter name, first
    .type \name, @function
\name:
    \first
    test %rbx, %rbx
    jz \name\()_joined
    mov (%rsp), %r10
    sub %rbx, %rsp
\name\()_moving:
    mov %r10, (%rsp)
\name\()_joined:
    mov (%rdi), %rcx
    jmp *%rcx
    .size \name, . - \name
.endm
adapter adapter, nop
adapter framed_adapter, "push %rax"

# As V8's: it is jumped to with a frame, which it then leaves, dropping an unknown number of arguments.
    .type leaver, @function
leaver:
    call *%rax
leaver_back:
    mov %rbp, %rsp
    pop %rbp
leaver_left:
    pop %r8
    add %rbx, %rsp
    jmp *%r8
    .size leaver, . - leaver

# Like `middle`, but it keeps a frame pointer, and calls through a register.
function dispatcher
    push %rbp
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register rbp
    call *%rax
dispatcher_back:
    pop %rbp
    .cfi_def_cfa rsp, 8
    ret
end dispatcher

function calls_dispatcher
    call dispatcher
calls_dispatcher_back:
    ret
end calls_dispatcher

# An interpreter's one row says 48 bytes, even in its subroutine, which has no frame.
function interpreter
    .cfi_def_cfa_offset 48
    call subroutine
interpreter_back:
    jmp *%rax
subroutine:
    ret
end interpreter

# As OpenSSL's SHA-512 does, it saves its SP in an aligned frame, and later keeps that just below SP.
function hashes
    call hash
hashes_back:
    ret
end hashes
function hash
    mov %rsp, %rax
    and $-64, %rsp
    .cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8
hash_rounds:
    mov -8(%rsp), %rsp
    ret
end hash

# What Boost.Context leaves as a fiber's return address.
    ret
fiber_end:
    xor %edi, %edi
    call leaf
    hlt

function serves_for_ever
    push %rbp
    .cfi_adjust_cfa_offset 8
1:  call leaf
serves_back:
    jmp 1b
end serves_for_ever

# It can return, but not once it has found its frame overwritten.
function checks_its_frame
    push %rbp
    .cfi_adjust_cfa_offset 8
    jne 1f
    jc cold_part
    pop %rbp
    ret
1:  call leaf
checks_its_frame_back:
    hlt
end checks_its_frame
function cold_part
    .cfi_def_cfa_offset 16
    call leaf
cold_part_back:
    hlt
end cold_part

function only_exits
    push %rbp
    .cfi_adjust_cfa_offset 8
    call leaf
    hlt
end only_exits

function works_and_exits
    push %rbp
    .cfi_adjust_cfa_offset 8
    call leaf
    call leaf
    hlt
end works_and_exits
