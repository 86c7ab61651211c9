/* Crashes under main, top and mid, in the way that its argument names. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#ifndef HOW
#define HOW "null"
#endif
#define APART __attribute__((noinline))
static void (*volatile hook)(void);
static volatile int sink, *volatile nowhere;
static long data[4] = {1};

APART void crash(void) { *nowhere = 1; }
APART void on_fault(int number) { crash(); sink++; }
APART void park(int number) { write(1, "ready\n", 6); pause(); }
APART void mid(void) { hook(); sink++; }
APART void top(void) { mid(); sink++; }

/* On ppc64 ELFv1 a function pointer leads to a descriptor, whose first word is the code's address. */
static void aim(void *code)
{
#if _CALL_ELF == 1
    static void *descriptor[3];
    descriptor[0] = code;
    code = descriptor;
#endif
    hook = code;
}

int main(int count, char **words)
{
    const char *how = count > 1 ? words[1] : HOW;
    long local[4] = {0};
    aim(strstr(how, "wild")    ? (void *)0x2ead0000
        : strstr(how, "data")  ? (void *)data
        : strstr(how, "heap")  ? calloc(1, 64)
        : strstr(how, "stack") ? (void *)local
                                    : NULL);
    if (strstr(how, "handled"))
        signal(SIGSEGV, on_fault);
    if (strstr(how, "parked"))
        signal(SIGSEGV, park);
#ifdef __GLIBC__
    if (strstr(how, "fiber")) {
        static ucontext_t fiber, home;
        hook = crash;
        getcontext(&fiber);
        fiber.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
        fiber.uc_link = &home;
        makecontext(&fiber, top, 0);
        swapcontext(&home, &fiber);
    }
#endif
    top();
    return sink;
}
