/* Stops a process's threads, copies their registers and stacks, and resumes them, in one call. */
#pragma once
#include "cpython/reader.h"

enum { PD_MOST_REGISTER_BYTES = 1024, PD_MOST_SNAPSHOTS = 512 };

/* Memory to copy. */
typedef struct {
    uint64_t address;
    size_t capacity;
    uint8_t *bytes;
    size_t size; /* afterwards, how much was read */
} pd_copied_span;

typedef struct {
    int32_t tid;
    pd_copied_span *spans; /* at least one; the address of the first is filled in, from SP */
    size_t span_count;
    uint64_t stack_end; /* the first span stops here, if it would pass it */
    int state_fd;           /* for a burst: its stat in /proc, or with `turns_at_rest` its schedstat */
    uint64_t turns_at_rest; /* if not 0, it needs no copy until it has been given a CPU more often */

    int error; /* 0 once copied, ESRCH if it ended, EINPROGRESS if it did not stop in time, or ptrace's */
    size_t register_bytes;
    uint8_t registers[PD_MOST_REGISTER_BYTES]; /* the general register set */
    pd_python_chain chain;                     /* if the trace has a Python */
} pd_traced_thread;

typedef struct {
    size_t tick;
    pd_copied_span stack;
    pd_traced_thread thread;
} pd_snapshot;

/* Times are nanoseconds of CLOCK_MONOTONIC. */
typedef struct {
    int64_t *times; /* when each tick is due, and afterwards when it came */
    size_t tick_count;
    int64_t longest_lag;
    int task_folder_fd;
    const char *links; /* "NAME\0TARGET\0" for each link, from that folder, that must stay as it is; then "\0" */
    bool running_only; /* otherwise a thread that falls asleep ends the burst */
    uint8_t *arena;    /* for the stacks */
    size_t arena_size;
    pd_snapshot *snapshots; /* room for PD_MOST_SNAPSHOTS */

    size_t ticks_done, snapshot_count;
} pd_burst;

typedef struct {
    pd_traced_thread **threads;
    size_t thread_count;
    size_t sp_index, word_size; /* where SP is in the register set */
    size_t red_zone;
    double timeout; /* how many seconds the threads have to stop */
    pd_python *python; /* or null */
    pd_burst *burst;   /* or null; the threads must then be all of the process's, and are left as they are */
} pd_trace;

/* The tracer is a short-lived task of its own, because only the tracer's end releases a thread that
 * never stopped. Each call returns 0, or the errno of failing to start that task. */

/* The tracer is a process, so whoever here waits for the target sees nothing of the stops. */
int pd_trace_from_process(pd_trace trace);

/* The threads are this process's, and the calling one may be among them. With `must_allow`, Yama is told
 * meanwhile that our descendants may trace us. */
int pd_trace_own_process(pd_trace trace, bool must_allow);

/* The tracer is a thread, as Yama may demand. With more than one thread to trace, an exec could hang it,
 * so a burst stops them one by one. */
int pd_trace_from_thread(pd_trace trace);
