/* Takes several samples in a row. A burst ends as soon as anything needs a decision. */
#include "ptrace/internal/burst.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { NS_PER_SECOND = 1000 * 1000 * 1000, LINE_START_BYTES = 96, OWN_LINKS = 2 };

typedef enum { SKIP, COPY, END_BURST } action;

static int64_t wait_until(int64_t time)
{
    struct timespec moment = {(time_t)(time / NS_PER_SECOND), time % NS_PER_SECOND};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &moment, NULL);
    clock_gettime(CLOCK_MONOTONIC, &moment);
    return (int64_t)moment.tv_sec * NS_PER_SECOND + moment.tv_nsec;
}

static action action_for(const pd_burst *burst, const pd_traced_thread *thread)
{
    char line[LINE_START_BYTES + 1] = {0};
    if (pread(thread->state_fd, line, LINE_START_BYTES, 0) <= 0)
        return END_BURST;
    if (thread->turns_at_rest) {
        const char *last = strrchr(line, ' ');
        return last && strtoull(last, NULL, 10) == thread->turns_at_rest ? SKIP : END_BURST;
    }
    const char *name_end = strrchr(line, ')');
    if (name_end && strncmp(name_end, ") R", 3) == 0)
        return COPY;
    return burst->running_only ? SKIP : END_BURST;
}

/* Gives each thread that runs a snapshot, with room in the arena. Returns how many, or -1. */
static int prepare_snapshots(const pd_trace *trace, size_t arena_used, pd_traced_thread **chosen)
{
    pd_burst *burst = trace->burst;
    struct stat folder;
    if (fstat(burst->task_folder_fd, &folder) != 0 || folder.st_nlink != OWN_LINKS + trace->thread_count)
        return -1;
    int count = 0;
    for (size_t i = 0; i < trace->thread_count; i++) {
        const pd_traced_thread *thread = trace->threads[i];
        action wanted = action_for(burst, thread);
        if (wanted == SKIP)
            continue;
        size_t room = thread->spans[0].capacity, number = burst->snapshot_count + (size_t)count;
        if (wanted == END_BURST || number == PD_MOST_SNAPSHOTS || room > burst->arena_size - arena_used)
            return -1;
        pd_snapshot *snapshot = &burst->snapshots[number];
        snapshot->tick = burst->ticks_done;
        snapshot->stack = (pd_copied_span){.capacity = room, .bytes = burst->arena + arena_used};
        arena_used += room;
        snapshot->thread.tid = thread->tid;
        snapshot->thread.chain.tid = thread->chain.tid;
        snapshot->thread.stack_end = thread->stack_end;
        snapshot->thread.spans = &snapshot->stack;
        snapshot->thread.span_count = 1;
        chosen[count++] = &snapshot->thread;
    }
    return count;
}

static bool has_same_links(const pd_burst *burst)
{
    char found[PATH_MAX];
    for (const char *name = burst->links, *target; *name; name = target + strlen(target) + 1) {
        target = name + strlen(name) + 1;
        ssize_t size = readlinkat(burst->task_folder_fd, name, found, sizeof found);
        if (size != (ssize_t)strlen(target) || memcmp(found, target, (size_t)size) != 0)
            return false;
    }
    return true;
}

void pd_run_burst(const pd_trace *trace, copy_function *copy)
{
    pd_burst *burst = trace->burst;
    pd_traced_thread *chosen[PD_MOST_SNAPSHOTS];
    size_t arena_used = 0;
    for (; burst->ticks_done < burst->tick_count; burst->ticks_done++) {
        int64_t *time = &burst->times[burst->ticks_done], now = wait_until(*time);
        int count = now - *time > burst->longest_lag ? -1 : prepare_snapshots(trace, arena_used, chosen);
        if (count < 0)
            return;
        *time = now;
        pd_trace tick = *trace;
        tick.threads = chosen;
        tick.thread_count = (size_t)count;
        copy(&tick);
        if (count && !has_same_links(burst))
            return;
        for (int i = 0; i < count; i++) {
            if (chosen[i]->error)
                return;
            /* Closing the gaps keeps the arena in the CPU's cache. */
            pd_copied_span *stack = chosen[i]->spans;
            stack->bytes = memmove(burst->arena + arena_used, stack->bytes, stack->size);
            arena_used += stack->size;
        }
        burst->snapshot_count += (size_t)count;
    }
}
