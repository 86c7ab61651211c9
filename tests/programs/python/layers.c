/* The C between the Python frames of threads.py, which calls it through ctypes. */
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

typedef void callback(void);
static _Atomic int parked;
static bool is_crashing;

void park(void)
{
    if (is_crashing)
        abort();
    for (parked++;;)
        pause();
}

void outer_c(callback *python) { python(); }

void inner_c(callback *python) { python(); }

static void *foreign_thread(void *python)
{
    ((callback *)python)();
    return NULL;
}

void start_foreign(callback *python)
{
    pthread_t thread;
    pthread_create(&thread, NULL, foreign_thread, python ? python : park);
}

void await_parked(int count)
{
    while (parked < count)
        usleep(1000);
}

void announce(int should_crash)
{
    is_crashing = should_crash;
    if (write(1, "ready\n", 6) == 6)
        park();
}
