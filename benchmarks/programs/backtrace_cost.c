#include <execinfo.h>

/* Calls glibc's backtrace `calls` times, and gives the depth that it found. */
int call_backtrace(int calls)
{
    void *addresses[256];
    int depth = 0;
    while (calls--)
        depth = backtrace(addresses, 256);
    return depth;
}
