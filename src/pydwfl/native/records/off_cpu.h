/* Time spent switched out. The sample taken as a thread leaves its CPU is held until the thread is back. */
#pragma once
#include "records/records.h"

typedef struct {
    void *held;    /* a tree of tsearch, by tid */
    void *resumed; /* the last one given out */
    uint64_t switches, sampled_switches;
} pd_off_cpu;

void pd_off_cpu_clear(pd_off_cpu *off_cpu);

/* Holds a copy of a sample that was taken at a switch. False when out of memory. */
bool pd_off_cpu_hold(pd_off_cpu *off_cpu, const pd_records *records, const pd_record *record, const pd_sample *sample);

/* Follows a record that is no sample. If that ends a thread's time off the CPU, gives the thread's sample, whose `time`
 * is when it left; else null. The sample is valid until the next one is given. */
const pd_record *pd_off_cpu_follow(pd_off_cpu *off_cpu, const pd_records *records, const pd_record *record);

/* Likewise gives the sample of some thread that is still switched out; null if none is left. */
const pd_record *pd_off_cpu_take_any(pd_off_cpu *off_cpu);
