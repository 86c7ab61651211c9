/* Turns a recording's samples into rows and frames, a batch at a time. */
#pragma once
#include "records/contexts.h"
#include "records/copy.h"
#include "records/off_cpu.h"
#include "records/selection.h"
#include "totals/timeline.h"
#include "unwind/walk.h"

/* What the loop asks of Python, besides a walk's requests. PD_DONE here means that the stream must advance. */
typedef enum {
    PD_TAKE_BATCH = 16,
    PD_TAKE_RECORD,         /* `record` is Python's to handle */
    PD_START_CLOCK,         /* `sample` is the first, so `times` can now be set */
    PD_MEET_DEADLINE,       /* `sample` is at or after `deadline` */
    PD_FILL_THREAD_CONTEXT, /* fill in the rest of `thread`, whose key is set */
    PD_FILL_SPACE,          /* fill in only the address space of `thread`'s process */
    PD_CHECK_KERNEL_CALL,   /* settle `follows_call` of the walk's `caller_site`: no if a function starts there */
    PD_CHECK_TRAP_ENTRY,    /* settle `takes_traps` of the walk's `site` */
} pd_batcher_request;

enum { PD_BATCH_ROWS = 8192 };
enum { PD_OFF_CPU = 0x40000000 }; /* added to an event's index for the time that its samples' threads were out */

/* A sample. Its frames are the walk's, from `first_frame` up to `end_frame`. */
typedef struct {
    uint64_t time, period;
    uint32_t thread; /* the number of its thread context */
    int32_t cpu;     /* -1 if unknown */
    uint32_t first_frame, end_frame;
    uint8_t end;
    bool has_time;
} pd_row;

/* How often a site has been on a stack, and how often as its innermost frame. */
typedef struct {
    uint64_t frames, leaves;
    uint64_t no_unwind_info, bad_frame; /* stacks that ended there in these ways */
} pd_site_use;

/* A row whose stack is still truncated, and has `depth` user frames. */
typedef struct {
    pd_links *links;
    uint32_t row, depth;
    pd_copied_chain chain; /* if there is a copy */
} pd_open_row;

/* See internal/stitch.h. */
typedef struct {
    bool is_on;
    pd_open_row *open;
    size_t open_count, open_capacity;
    pd_links trial_links; /* while it is off, some samples show whether it would help */
} pd_stitching;

enum { PD_NEED_STEP = 8192, PD_NEEDS = 9 };

/* What would complete the truncated stacks; estimated like a pd_site_use. */
typedef struct {
    uint64_t count, would_stitch;
    uint64_t short_copies;      /* the kernel copied less than it was asked to */
    uint64_t by_need[PD_NEEDS]; /* the rest, by the steps of bytes that they need at least; the last has no limit */
} pd_truncations;

typedef struct {
    pd_records *records;
    pd_walk *walk;
    pd_contexts *contexts;
    pd_space *kernel; /* where the kernel's code has changed; a key is the module of the sites there */
    pd_totals *totals; /* if set, samples are added here, under thread * PD_ENDS + end, and make no rows */
    pd_timeline *timeline; /* if set, the samples that go to `totals` go here too */
    pd_copy *copy;         /* if set, selected samples and all other records go here too */
    pd_stitching stitching;
    bool big_endian;
    bool every_record; /* stop after each sample, and at each other record */
    bool is_others_share; /* another process adds up these samples, so they are only surveyed */
    pd_ranges times, cpus;
    pd_off_cpu *off_cpu; /* null unless the time spent switched out is wanted */
    bool input_has_ended;
    uint64_t deadline; /* Python has something to do before a sample at or after this time */

    pd_record record;
    pd_sample sample;
    uint32_t event; /* the sample's, perhaps with PD_OFF_CPU */
    pd_thread_context *thread;
    size_t first_user_frame; /* of the sample, in the walk's frames */
    uint8_t phase;

    uint32_t row_count;
    pd_row rows[PD_BATCH_ROWS];
    uint32_t group_size;
    pd_total group[PD_LARGEST_GROUP]; /* samples on their way to `totals` */
    bool has_sampled, has_sampled_in_time;
    uint64_t first_time, last_time; /* of all samples, selected or not */
    uint64_t latest_time;           /* of any record; kept only for `off_cpu` */
    uint64_t off_cpu_samples;
    uint64_t samples_by_end[PD_ENDS];
    uint64_t map_timeouts; /* how often perf gave up listing a running process's mappings */
    uint64_t sample_count;
    pd_site_use *uses; /* by site; estimated from some of the samples, once there are many */
    size_t use_count;
    pd_truncations truncations;
} pd_batcher;

void pd_batcher_clear(pd_batcher *batcher);

/* Empties the walk's table of sites, but for its rules. There must be no rows. */
void pd_batcher_forget_sites(pd_batcher *batcher);

/* With stitching, call this before taking rows. It leaves none if there are `totals`. False when out of memory. */
bool pd_batcher_finish_batch(pd_batcher *batcher);

/* Returns a pd_request or a pd_batcher_request. */
int pd_batcher_run(pd_batcher *batcher);
