#include <stdlib.h>

#include "_cgo_export.h"

volatile int c_sink;

__attribute__((noinline)) void c_inner(int depth)
{
    volatile char *room = __builtin_alloca(depth + 8); /* so that its CFI needs the frame pointer */
    goCallback(depth - 1);
    room[0] = 1;
}

__attribute__((noinline)) void c_outer(int depth)
{
    if (!depth)
        *(volatile int *)(size_t)c_sink = 0;
    c_inner(depth);
    c_sink++;
}
