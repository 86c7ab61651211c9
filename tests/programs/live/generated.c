/* Crashes under three frames of code that was copied to anonymous memory, as a JIT would have made it. */
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#define APART __attribute__((noinline))
typedef int relay_function(int depth, void *self, int (*last)(void));
extern char __start_copied[], __stop_copied[];
static volatile int *volatile nowhere;

APART int crash(void) { return *nowhere; }

__attribute__((section("copied"), used)) static int relay(int depth, void *self, int (*last)(void))
{
    return 1 + (depth ? ((relay_function *)self)(depth - 1, self, last) : last());
}

APART int enter(relay_function *code) { return 1 + code(2, code, crash); }

int main(void)
{
    void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, __start_copied, __stop_copied - __start_copied);
    return 1 + enter(code);
}
