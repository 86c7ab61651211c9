/* Start-up code that jumps to C, as musl's does, so that the first function has no return address. */
#if defined __aarch64__
__asm__(".globl _start; _start: mov x29, 0; mov x30, 0; adr x0, start_c; br x0");
#elif defined __powerpc64__
__asm__(".globl _start; _start: addis 2, 12, .TOC.-_start@ha; addi 2, 2, .TOC.-_start@l\n"
        "li 0, 0; mtlr 0; stdu 0, -32(1); b start_c");
#else
__asm__(".globl _start; _start: jmp start_c");
#endif

static volatile int *volatile nowhere;

__attribute__((noinline)) void crash(void) { *nowhere = 1; }

void start_c(void)
{
    for (;;)
        crash();
}
