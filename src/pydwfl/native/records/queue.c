/* Hands out the queued records in time order, by merging their runs. */
#define _GNU_SOURCE /* tdestroy */
#include <search.h>
#include <stdlib.h>

#include "records/internal/state.h"

/* A deferred chain may never come, so its sample holds up the queue for only this much input. */
enum { DEFERRED_CHAIN_WAIT = 32 << 20 };

pd_records *pd_records_new(bool swapped, bool from_simpleperf)
{
    pd_records *records = calloc(1, sizeof *records);
    if (records) {
        records->swapped = swapped;
        records->from_simpleperf = from_simpleperf;
    }
    return records;
}

void pd_records_free(pd_records *records)
{
    tdestroy(records->ids, free);
    tdestroy(records->queued_chains, free);
    tdestroy(records->latest_chains, free);
    free(records->layouts);
    free(records->runs);
    free(records);
}

pd_progress *pd_records_progress(pd_records *records)
{
    return &records->progress;
}

void pd_records_finish(pd_records *records)
{
    records->finished = true;
}

static bool is_earlier(const record_run *a, const record_run *b)
{
    return a->time != b->time ? a->time < b->time : a->sequence < b->sequence;
}

bool pd_queue_run(pd_records *records, const record_run *run)
{
    if (records->run_count == records->run_capacity) {
        size_t capacity = records->run_capacity ? 2 * records->run_capacity : 64;
        record_run *runs = capacity <= PD_MOST_RUNS ? realloc(records->runs, capacity * sizeof *runs) : NULL;
        if (!runs)
            return false;
        records->runs = runs;
        records->run_capacity = capacity;
    }
    size_t hole = records->run_count++;
    for (; hole && is_earlier(run, &records->runs[(hole - 1) / 2]); hole = (hole - 1) / 2)
        records->runs[hole] = records->runs[(hole - 1) / 2];
    records->runs[hole] = *run;
    run->buffer->users++;
    return true;
}

static void replace_earliest(pd_records *records, record_run run)
{
    size_t hole = 0;
    for (size_t child = 1; child < records->run_count; child = 2 * hole + 1) {
        if (child + 1 < records->run_count && is_earlier(&records->runs[child + 1], &records->runs[child]))
            child++;
        if (!is_earlier(&records->runs[child], &run))
            break;
        records->runs[hole] = records->runs[child];
        hole = child;
    }
    records->runs[hole] = run;
}

/* The scan checked the sizes, but another process can rewrite a mapped file. */
static time_kind read_first_record(const pd_records *records, const record_run *run, pd_record *record)
{
    *record = record_at(records, run->data);
    if (record->size < HEADER_SIZE || record->size > run->size)
        record->size = run->size < UINT16_MAX ? run->size : UINT16_MAX;
    return pd_identify_record(records, record);
}

static bool peek(const pd_records *records, pd_record *record)
{
    if (!records->run_count)
        return false;
    const record_run *run = &records->runs[0];
    if (!records->finished && run->time > records->released_time)
        return false;
    read_first_record(records, run, record);
    record->time = run->time;
    record->offset = run->offset;
    return records->finished || !pd_awaits_deferred_chain(records, record) ||
           records->progress.scanned_bytes - run->sequence > DEFERRED_CHAIN_WAIT;
}

static void drop_first_record(pd_records *records, uint32_t size)
{
    record_run run = records->runs[0];
    uint64_t position = (uint64_t)(run.data - run.buffer->data);
    pd_buffer_note_read(run.buffer, position, position + size);
    run.buffer->last_taken = position;
    run.data += size;
    run.size -= size;
    run.sequence += size;
    run.offset += run.was_compressed ? 0 : size;
    if (run.size >= HEADER_SIZE) {
        pd_record next;
        if (read_first_record(records, &run, &next) == TIME_KNOWN)
            run.time = next.time;
    } else {
        run.buffer->users--;
        run = records->runs[--records->run_count];
    }
    replace_earliest(records, run);
}

bool pd_records_ready(pd_records *records)
{
    pd_record record;
    return peek(records, &record);
}

bool pd_records_next(pd_records *records, pd_record *record)
{
    uint64_t *allowance = &records->progress.allowance;
    if (!*allowance || !peek(records, record))
        return false;
    *allowance -= *allowance < record->size ? *allowance : record->size;
    if (record->type == PD_RECORD_CALLCHAIN_DEFERRED)
        pd_pass_deferred_chain(records, record);
    else if (record->type == PD_RECORD_EXIT)
        pd_forget_deferred_chain(records, record);
    drop_first_record(records, record->size);
    return true;
}
