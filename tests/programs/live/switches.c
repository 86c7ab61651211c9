/* Runs `leaf` on the stack "above" or "below" its caller's, with exact CFI, as OCaml 5 does to call C. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define APART __attribute__((noinline))
enum { STACK = 1 << 20 };
static volatile long sink;
static int parks;

void on_stack(void (*function)(void), char *stack);
__asm__(".text; .globl on_stack; .type on_stack, @function; on_stack: .cfi_startproc\n"
        "mov %rsp, %rax; .cfi_def_cfa_register %rax\n"
        "lea -16(%rsi), %rsp; mov %rax, (%rsp)\n"
        ".cfi_escape 0x0f, 5, 0x77, 0, 0x06, 0x23, 8\n" /* the CFA is the word at SP, plus 8 */
        "call *%rdi; mov (%rsp), %rsp; .cfi_def_cfa %rsp, 8\n"
        "ret; .cfi_endproc; .size on_stack, . - on_stack");

APART void leaf(void)
{
    if (parks && puts("ready") && !fflush(stdout))
        pause();
    for (long i = 0; i < 30000000; i++)
        sink++;
}

APART void *top(void *other)
{
    on_stack(leaf, other);
    return NULL;
}

int main(int count, char **words)
{
    char *low = mmap(NULL, 3 * STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *high = low + 2 * STACK;
    int is_above = !strcmp(words[1], "above");
    pthread_attr_t attributes;
    pthread_t thread;
    parks = count > 2;
    munmap(low + STACK, STACK);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, is_above ? low : high, STACK);
    pthread_create(&thread, &attributes, top, (is_above ? high : low) + STACK);
    return pthread_join(thread, NULL);
}
