#define _GNU_SOURCE /* tdestroy */
#include "records/off_cpu.h"

#include <search.h>
#include <stdlib.h>

#include "records/internal/state.h"

enum { TID_IN_TRAILER = 4, TID_IN_FORK_OR_EXIT = 16 };

typedef struct {
    int32_t tid;
    bool is_out; /* the switch itself has been seen */
    pd_record sample;
} held_sample;

static int compare_threads(const void *left, const void *right)
{
    const held_sample *a = left, *b = right;
    return (a->tid > b->tid) - (a->tid < b->tid);
}

void pd_off_cpu_clear(pd_off_cpu *off_cpu)
{
    tdestroy(off_cpu->held, free);
    free(off_cpu->resumed);
    off_cpu->held = off_cpu->resumed = NULL;
}

static held_sample *find(pd_off_cpu *off_cpu, int32_t tid)
{
    held_sample **found = tfind(&(held_sample){.tid = tid}, &off_cpu->held, compare_threads);
    return found ? *found : NULL;
}

/* Removes a held sample, if there is one. Gives it if its thread was seen to leave. */
static const pd_record *release(pd_off_cpu *off_cpu, held_sample *held)
{
    if (!held)
        return NULL;
    tdelete(held, &off_cpu->held, compare_threads);
    free(off_cpu->resumed);
    off_cpu->resumed = held;
    return held->is_out ? &held->sample : NULL;
}

bool pd_off_cpu_hold(pd_off_cpu *off_cpu, const pd_records *records, const pd_record *record, const pd_sample *sample)
{
    if (sample->tid <= 0) /* the idle task, or one that is gone */
        return true;
    off_cpu->sampled_switches++;
    release(off_cpu, find(off_cpu, sample->tid));
    /* A task with no user stack is a kernel thread, or is leaving for good. */
    if (!sample->stack_size && !sample->user_depth && !records->layouts[record->event].defers_callchain)
        return true;
    held_sample *held = malloc(sizeof *held + record->size);
    if (!held)
        return false;
    *held = (held_sample){.tid = sample->tid, .sample = *record};
    held->sample.data = memcpy(held + 1, record->data, record->size);
    if (tsearch(held, &off_cpu->held, compare_threads))
        return true;
    free(held);
    return false;
}

/* The thread that a switch moves, a fork starts or an exit ends; 0 for other records. */
static int32_t thread_of(const pd_records *records, const pd_record *record)
{
    uint32_t at = TID_IN_FORK_OR_EXIT;
    if (record->type == PD_RECORD_SWITCH || record->type == PD_RECORD_SWITCH_CPU_WIDE)
        at = HEADER_SIZE + (record->type == PD_RECORD_SWITCH ? 0 : WORD) + TID_IN_TRAILER;
    else if (record->type != PD_RECORD_FORK && record->type != PD_RECORD_EXIT)
        return 0;
    return at + sizeof(int32_t) <= record->size ? (int32_t)load32(record->data + at, records->swapped) : 0;
}

const pd_record *pd_off_cpu_follow(pd_off_cpu *off_cpu, const pd_records *records, const pd_record *record)
{
    int32_t tid = thread_of(records, record);
    if (tid <= 0)
        return NULL;
    held_sample *held = find(off_cpu, tid);
    bool is_switch = record->type != PD_RECORD_FORK && record->type != PD_RECORD_EXIT;
    if (is_switch && !(record->misc & PD_MISC_SWITCH_OUT))
        return release(off_cpu, held);
    off_cpu->switches += is_switch;
    if (is_switch && held && !held->is_out) {
        held->is_out = true;
        held->sample.time = record->time;
    } else { /* the sample is of an earlier switch, whose end was lost */
        release(off_cpu, held);
    }
    return NULL;
}

const pd_record *pd_off_cpu_take_any(pd_off_cpu *off_cpu)
{
    const pd_record *sample = NULL;
    while (!sample && off_cpu->held)
        sample = release(off_cpu, *(held_sample **)off_cpu->held);
    return sample;
}
