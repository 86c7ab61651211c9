@ Functions whose frames a search by instructions could mistake. WIDTH is 32 for A32, and 16 for Thumb.
    .syntax unified
    .arch armv7-a
    .macro function name
    .balign 4
    .type \name, %function
\name:
    .endm
    .macro end name
    .size \name, . - \name
    .space 32 @ so that no function is set aside for what its neighbour holds
    .endm

    .text
    .if WIDTH == 16
    .thumb
    .endif
    .global _start, __aeabi_unwind_cpp_pr0, __aeabi_unwind_cpp_pr1
    __aeabi_unwind_cpp_pr0 = 0
    __aeabi_unwind_cpp_pr1 = 0

    function _start
    .fnstart
    push {r4, lr}
    .save {r4, lr}
    bl described
    .fnend
    end _start

    function leaf
    add r0, r0, #1
    bx lr
    end leaf

    function described
    .fnstart
    strd r4, r5, [sp, #-16]!
    str lr, [sp, #12]
    .save {lr}
    .pad #4
    .save {r4, r5}
    mov r4, r0
    bl leaf
    cmp r0, #0
    ittt eq
    moveq r0, r4
    addeq sp, sp, #12
    popeq {pc}
    ldrd r4, r5, [sp]
    add sp, sp, #12
    pop {pc}
    .fnend
    end described

@ The entry above extends over these two, which have other frames.
    function undescribed
    push {r4, lr}
    sub sp, sp, #32
    mov r4, r0
    bl leaf
    add sp, sp, #32
    pop {r4, pc}
    end undescribed

    function by_frame_pointer
    push {r4, r7, r11, lr}
    add r7, sp, #0
    sub sp, sp, r0
    bl leaf
    mov sp, r7
    pop {r4, r7, r11, pc}
    end by_frame_pointer

    function cannot_unwind
    .fnstart
    .cantunwind
    push {r4, r5, r6, lr}
1:  mov r4, r0
    bl leaf
    subs r0, r4, #1
    bne 1b
    it cs
    popcs {r4, r5, r6, pc}
    pop {r4, r5, r6, lr}
    b leaf
    .fnend
    end cannot_unwind

@ What follows the call that does not return has a smaller frame.
    function two_frames
    push {r4, lr}
    cmp r0, #0
    beq 1f
    push {r0, r1}
    mov r0, r1
    bl spin
1:  bl leaf
    pop {r4, pc}
    end two_frames

@ The same, but only a switch leads to that call.
    function aborts_in_a_case
    push {r4, lr}
    cmp r0, #0
    beq 1f
    bx r1
    push {r0, r1}
    mov r0, r1
    bl abort
1:  bl leaf
    pop {r4, pc}
    end aborts_in_a_case

    function abort
1:  b 1b
    end abort

    .if WIDTH == 16
    function switches_by_link_register
    push {r4, lr}
    mov lr, r1
    add lr, r0
    bx lr
    pop {r4, pc}
    end switches_by_link_register

    function leaves_in_two_blocks
    push {r4, lr}
    sub sp, #16
    it gt
    addgt sp, #16
    it gt
    popgt {r4, pc}
    add sp, #16
    pop {r4, pc}
    end leaves_in_two_blocks
    .endif

    function needless_frame_pointer
    push {r7, lr}
    add r7, sp, #0
    bl leaf
    mov sp, r7
    pop {r7, pc}
    end needless_frame_pointer

    function spin
1:  b 1b
    end spin

    function probes_stack
    sub r3, sp, #8192
1:  sub sp, sp, #4096
    cmp sp, r3
    bne 1b
    add sp, sp, #8192
    bx lr
    end probes_stack

@ Each of these reaches a return, but is stepped from in a way of its own.
    function after_trampoline
    mov r7, #119
    svc #0
    add r0, r0, #1
    bx lr
    end after_trampoline

    function jumps_to_handler
    mov sp, ip
    pop {pc}
    end jumps_to_handler

    function calls_unwinder
    .fnstart
    push {lr}
    .save {lr}
    push {r0-r12}
    .pad #52
    add r1, sp, #4
    bl leaf
    add sp, sp, #52
    pop {pc}
    .fnend
    end calls_unwinder

    function clone
    .fnstart
    .cantunwind
    push {r4, r7}
    movs r7, #120
    mov r7, #120
    svc #0
    cmp r0, #0
    beq 1f
    pop {r4, r7}
    bx lr
1:  blx r1
    mov r7, #1
    svc #0
    .fnend
    end clone
