#include "mapped/guard.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static pd_guard *guards;
static struct sigaction earlier;
static uintptr_t page_size;

static bool fill_with_zeros(uintptr_t address)
{
    for (pd_guard *guard = __atomic_load_n(&guards, __ATOMIC_ACQUIRE); guard; guard = guard->next) {
        uintptr_t size = __atomic_load_n(&guard->size, __ATOMIC_ACQUIRE), page = address & -page_size;
        if (address - guard->start < size) {
            guard->was_cut = true;
            return mmap((void *)page, guard->start + size - page, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) != MAP_FAILED;
        }
    }
    return false;
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    int error = errno;
    bool is_ours = info->si_code == BUS_ADRERR && fill_with_zeros((uintptr_t)info->si_addr);
    errno = error;
    if (is_ours || (earlier.sa_handler == SIG_IGN && info->si_code <= 0))
        return;
    if (earlier.sa_handler == SIG_DFL || earlier.sa_handler == SIG_IGN) {
        signal(number, SIG_DFL);
        raise(number);
    } else if (earlier.sa_flags & SA_SIGINFO) {
        earlier.sa_sigaction(number, info, context);
    } else {
        earlier.sa_handler(number);
    }
}

/* An earlier handler removes ours with its own, as faulthandler.disable() does, so this is done for each file. A later
 * handler is left in place: it may pass the signal to ours, which would then pass it back for ever. */
static void install_handler(void)
{
    struct sigaction current, ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGBUS, NULL, &current);
    if (current.sa_sigaction == on_bus_error || (page_size && current.sa_handler != SIG_DFL))
        return;
    earlier = current;
    page_size = sysconf(_SC_PAGESIZE);
    sigaction(SIGBUS, &ours, NULL);
}

pd_guard *pd_guard_new(void)
{
    pd_guard *guard = calloc(1, sizeof *guard);
    if (!guard)
        return NULL;
    while (!__atomic_compare_exchange_n(&guards, &guard->next, guard, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        continue;
    return guard;
}

void pd_guard_begin(pd_guard *guard, const void *start, uintptr_t size)
{
    install_handler();
    guard->start = (uintptr_t)start;
    guard->was_cut = false;
    __atomic_store_n(&guard->size, size, __ATOMIC_RELEASE);
}

void pd_guard_end(pd_guard *guard)
{
    __atomic_store_n(&guard->size, 0, __ATOMIC_RELEASE);
}
