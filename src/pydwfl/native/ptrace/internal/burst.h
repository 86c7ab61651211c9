#pragma once
#include "ptrace/tracer.h"

/* Stops, copies and resumes the threads of a trace, and sets each one's `error`. */
typedef void copy_function(const pd_trace *trace);

/* Calls `copy` for the threads that run at each of the burst's times. */
void pd_run_burst(const pd_trace *trace, copy_function *copy);
