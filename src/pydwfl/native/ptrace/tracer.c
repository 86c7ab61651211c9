#define _GNU_SOURCE
#include "ptrace/internal/burst.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    GENERAL_REGISTERS = 1, /* NT_PRSTATUS */
    INTERRUPT_EVENT = 128, /* PTRACE_EVENT_STOP, which some C libraries lack */
    TRACER_STACK_BYTES = 128 * 1024,
    SLICE_NS = 300 * 1000,
    FIRST_NAP_NS = 8 * 1000,
    LONGEST_NAP_NS = 2 * 1000 * 1000,
};

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void copy_span(pid_t tid, pd_copied_span *span, uint64_t end)
{
    size_t wanted = end > span->address && end - span->address < span->capacity ? end - span->address : span->capacity;
    struct iovec here = {span->bytes, wanted}, there = {(void *)(uintptr_t)span->address, wanted};
    ssize_t size = process_vm_readv(tid, &here, 1, &there, 1, 0);
    span->size = size < 0 ? 0 : (size_t)size;
}

static uint64_t stack_pointer(const pd_trace *trace, const pd_traced_thread *thread)
{
    const uint8_t *slot = thread->registers + trace->sp_index * trace->word_size;
    uint32_t narrow;
    uint64_t wide;
    memcpy(&narrow, slot, sizeof narrow);
    memcpy(&wide, slot, sizeof wide);
    return trace->word_size == sizeof narrow ? narrow : wide;
}

static int copy_stopped(const pd_trace *trace, pd_traced_thread *thread)
{
    struct iovec registers = {thread->registers, sizeof thread->registers};
    if (ptrace(PTRACE_GETREGSET, thread->tid, (void *)GENERAL_REGISTERS, &registers) != 0)
        return errno;
    thread->register_bytes = registers.iov_len;

    pd_copied_span *stack = &thread->spans[0];
    stack->address = stack_pointer(trace, thread) - trace->red_zone;
    copy_span(thread->tid, stack, thread->stack_end);
    if (stack->size == 0) { /* the red zone may reach into a guard page */
        stack->address += trace->red_zone;
        copy_span(thread->tid, stack, thread->stack_end);
    }
    for (size_t i = 1; i < thread->span_count; i++)
        copy_span(thread->tid, &thread->spans[i], 0);
    if (trace->python) {
        trace->python->memory.tid = thread->tid;
        pd_python_copy_chain(trace->python, &thread->chain);
    }
    return 0;
}

/* Only looks: an exit status stays for the thread's parent to collect. */
static bool has_ended(pid_t tid)
{
    siginfo_t info = {0};
    if (waitid(P_PID, (id_t)tid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL | __WNOTHREAD) != 0)
        return true;
    return info.si_pid != 0 && info.si_code != CLD_TRAPPED && info.si_code != CLD_STOPPED;
}

/* Gives the thread's `error`. A stop is not learnt from wait, whose report another thread may take first. */
static int copy_and_resume_if_stopped(const pd_trace *trace, pd_traced_thread *thread)
{
    siginfo_t stop;
    if (ptrace(PTRACE_GETSIGINFO, thread->tid, NULL, &stop) != 0)
        return has_ended(thread->tid) ? ESRCH : EINPROGRESS;
    int error = copy_stopped(trace, thread);
    /* It may have stopped for a signal on its way, which would be lost unless handed back. */
    intptr_t pending_signal = stop.si_code >> 8 == INTERRUPT_EVENT ? 0 : stop.si_signo;
    ptrace(PTRACE_DETACH, thread->tid, NULL, (void *)pending_signal);
    return error;
}

static void interrupt(pd_traced_thread *thread)
{
    thread->error = EINPROGRESS;
    if (ptrace(PTRACE_SEIZE, thread->tid, NULL, NULL) != 0 ||
        ptrace(PTRACE_INTERRUPT, thread->tid, NULL, NULL) != 0)
        thread->error = errno;
}

/* All threads are interrupted before any is resumed, so the copies show a single moment.
 * Any signal in `wakers` cuts a nap short. */
static void collect(const pd_trace *trace, const sigset_t *wakers, long first_nap)
{
    if (trace->python)
        trace->python->is_listed = false;
    double deadline = seconds_now() + trace->timeout;
    for (long nap = first_nap;; nap = nap < LONGEST_NAP_NS ? 2 * nap : nap) {
        bool is_late = seconds_now() > deadline, is_done = true;
        for (size_t i = 0; i < trace->thread_count; i++) {
            pd_traced_thread *thread = trace->threads[i];
            if (thread->error == EINPROGRESS)
                thread->error = copy_and_resume_if_stopped(trace, thread);
            is_done &= thread->error != EINPROGRESS;
        }
        if (is_done || is_late)
            return;
        sigtimedwait(wakers, NULL, &(struct timespec){.tv_nsec = nap});
    }
}

/* From Linux 6.12, a task with a short slice gets a CPU as soon as it wakes. Earlier kernels ignore this. */
static void ask_for_short_slices(void)
{
    struct { /* the first version of sched_attr, which most C libraries lack */
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes;
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) == 0 && attributes.policy == SCHED_OTHER) {
        attributes.runtime = SLICE_NS;
        syscall(SYS_sched_setattr, 0, &attributes, 0);
    }
}

static void run(const pd_trace *trace, copy_function *copy)
{
    ask_for_short_slices();
    if (trace->burst)
        pd_run_burst(trace, copy);
    else
        copy(trace);
}

static void copy_one_by_one(const pd_trace *trace)
{
    sigset_t none; /* SIGCHLD belongs to the whole process */
    sigemptyset(&none);
    pd_trace single = *trace;
    single.thread_count = 1;
    for (; single.threads < trace->threads + trace->thread_count; single.threads++) {
        interrupt(*single.threads);
        collect(&single, &none, FIRST_NAP_NS);
        if ((*single.threads)->error)
            return;
    }
}

static void *tracer_thread(void *trace)
{
    prctl(PR_SET_TIMERSLACK, 1);
    run(trace, copy_one_by_one);
    return NULL;
}

/* An exec waits for its dying threads to be released by their tracer, while PTRACE_SEIZE waits for the exec.
 * The alarm ends that deadlock by ending the tracer, which holds no lock or allocation of ours. */
static void copy_together(const pd_trace *trace)
{
    for (size_t i = 0; i < trace->thread_count; i++) {
        if (i > 0)
            alarm(1);
        interrupt(trace->threads[i]);
    }
    if (trace->thread_count > 1)
        alarm(0);
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGCHLD);
    collect(trace, &stops, LONGEST_NAP_NS);
}

static int tracer_process(void *trace)
{
    sigset_t alarm_only;
    sigemptyset(&alarm_only);
    sigaddset(&alarm_only, SIGALRM);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGALRM, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &alarm_only, NULL);
    run(trace, copy_together);
    return 0;
}

/* Blocks every signal, for the tracer to inherit: neither Ctrl-C nor Ctrl-Z may catch it half way. */
static int prepare(pd_trace *trace, sigset_t *blocked_before)
{
    if (trace->sp_index * trace->word_size + sizeof(uint64_t) > PD_MOST_REGISTER_BYTES)
        return EINVAL;
    for (size_t i = 0; i < trace->thread_count; i++)
        trace->threads[i]->error = EINPROGRESS;
    sigset_t all;
    sigfillset(&all);
    return pthread_sigmask(SIG_SETMASK, &all, blocked_before);
}

static int trace_from_process(pd_trace trace, int more_flags)
{
    sigset_t blocked_before;
    int error = prepare(&trace, &blocked_before);
    if (error)
        return error;
    char *stack = malloc(TRACER_STACK_BYTES);
    /* The tracer uses this thread's memory, even its errno and its pthread state, so this thread only waits, and
     * without the C library's wrapper. No SIGCHLD announces the end. */
    int flags = CLONE_VM | CLONE_FILES | CLONE_UNTRACED | more_flags;
    pid_t tracer = stack ? clone(tracer_process, stack + TRACER_STACK_BYTES, flags, &trace) : -1;
    if (tracer < 0)
        error = errno;
    while (tracer > 0 && syscall(SYS_waitid, P_PID, tracer, NULL, WEXITED | __WALL, NULL) != 0 && kill(tracer, 0) == 0)
        continue;
    free(stack);
    pthread_sigmask(SIG_SETMASK, &blocked_before, NULL);
    return error;
}

int pd_trace_from_process(pd_trace trace)
{
    return trace_from_process(trace, CLONE_VFORK);
}

int pd_trace_own_process(pd_trace trace, bool must_allow)
{
    if (must_allow)
        prctl(PR_SET_PTRACER, getpid());
    int error = trace_from_process(trace, 0); /* a thread that waits for a vfork cannot be stopped */
    if (must_allow)
        prctl(PR_SET_PTRACER, 0);
    return error;
}

int pd_trace_from_thread(pd_trace trace)
{
    sigset_t blocked_before;
    int error = prepare(&trace, &blocked_before);
    if (error)
        return error;
    pthread_t tracer;
    error = pthread_create(&tracer, NULL, tracer_thread, &trace);
    if (!error)
        pthread_join(tracer, NULL);
    pthread_sigmask(SIG_SETMASK, &blocked_before, NULL);
    return error;
}
