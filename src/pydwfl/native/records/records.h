/* The records of a perf.data in time order, and the fields of its samples. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "records/buffer.h"
#include "records/layout.h"

typedef struct pd_records pd_records;

typedef struct {
    const uint8_t *data; /* the whole record, in the file's byte order; valid until the stream advances */
    uint32_t size;
    uint32_t type;
    uint32_t event; /* the index of the event it belongs to */
    uint16_t misc;
    uint64_t time;   /* what it is sorted by: its own time, if it has one */
    uint64_t offset; /* in the input; of the compressed record, if it came in one */
} pd_record;

/* Arrays are in the host's byte order and valid until the next sample is parsed. */
typedef struct {
    uint64_t ip, time, period;
    int32_t pid, tid, cpu; /* -1 when not recorded */
    bool has_ip, has_time, is_at_switch;
    bool in_kernel; /* `ip` is not a user address */
    bool is_precise; /* `ip` is a user instruction that had already run when the rest was sampled */
    bool in_guest;  /* `ip` is a virtual machine's or the hypervisor's, so `has_ip` is false */

    /* The chains that the file holds, innermost first, without context markers. */
    const uint64_t *kernel_chain, *user_chain;
    uint32_t kernel_depth, user_depth;
    bool user_chain_is_exact; /* its callers are call sites, not return addresses */
    bool user_chain_is_from_branches;

    uint32_t abi;              /* 0: no user registers, 1: a 32-bit task, 2: a 64-bit one */
    const uint64_t *registers; /* one for each bit of the event's user register mask */

    const uint8_t *stack; /* the valid part of the stack copy, as the target had it */
    uint64_t stack_size;
    bool stack_is_short; /* the kernel stopped early, at a page that was not in memory */
} pd_sample;

/* Takes the next record, once no earlier one can still arrive. False when the stream must advance first. */
bool pd_records_next(pd_records *records, pd_record *record);

/* False if the sample is malformed; the stream then reports the damage. */
bool pd_records_parse_sample(pd_records *records, const pd_record *record, pd_sample *sample);

/* The rest is for the stream that feeds the queue. */

enum { PD_COUNTED_TYPES = 128 };

typedef struct {
    uint64_t scanned_by_type[PD_COUNTED_TYPES]; /* all higher types count as type 0 */
    uint64_t scanned_bytes, scanned_samples;
    uint64_t malformed_samples, first_malformed_offset;
    uint64_t allowance;  /* how many more bytes pd_records_next may hand out before the stream advances */
    bool ignores_rounds; /* the input is several files, so a round of one says nothing of the others */
} pd_progress;

/* A stretch of input, of which pd_records_scan takes whole records from the front. */
typedef struct {
    pd_buffer *buffer;
    uint64_t position, end;
    uint64_t offset;     /* of `position` in the input */
    bool was_compressed; /* if so, `offset` stays that of the compressed record */
    uint32_t type, size; /* of the record at which the scan stopped, as far as known */
} pd_scan;

typedef enum {
    PD_SCAN_PAUSED,     /* the budget is spent */
    PD_SCAN_INCOMPLETE, /* fewer than `size` bytes are left */
    PD_SCAN_METADATA,   /* the caller must read this record and step over it */
    PD_SCAN_NOT_A_RECORD,
    PD_SCAN_QUEUE_FULL,
} pd_scan_stop;

enum { PD_MOST_RUNS = 4194304 };

pd_records *pd_records_new(bool swapped, bool from_simpleperf);
void pd_records_free(pd_records *records);
pd_progress *pd_records_progress(pd_records *records);

/* `event` is an index in use or the next one. These two fail only for lack of memory. */
bool pd_records_set_event(pd_records *records, uint32_t event, const pd_layout *layout);
bool pd_records_add_ids(pd_records *records, uint32_t event, const uint64_t *ids, size_t count);

pd_scan_stop pd_records_scan(pd_records *records, pd_scan *scan, uint64_t budget);

/* Says that the input has ended, so that every queued record is ready. */
void pd_records_finish(pd_records *records);

/* Whether the earliest record can be taken. */
bool pd_records_ready(pd_records *records);
