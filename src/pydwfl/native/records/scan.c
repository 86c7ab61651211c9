/* Splits input into records, and queues the kernel's ones as runs. */
#include "common/internal/prefetch.h"
#include "records/internal/state.h"

enum { RECORDS_AHEAD = 4 }; /* if they are all of one size */
enum { FIRST_TOOL_RECORD = PD_RECORD_ATTR, FIRST_SIMPLEPERF_RECORD = 32769 };

static bool is_metadata(const pd_records *records, uint32_t type)
{
    switch (type) {
    case PD_RECORD_ATTR:
    case PD_RECORD_EVENT_TYPE:
    case PD_RECORD_TRACING_DATA:
    case PD_RECORD_BUILD_ID:
    case PD_RECORD_AUXTRACE:
    case PD_RECORD_EVENT_UPDATE:
    case PD_RECORD_FEATURE:
    case PD_RECORD_COMPRESSED:
    case PD_RECORD_COMPRESSED2:
        return true;
    default:
        return records->from_simpleperf && type == PD_RECORD_SIMPLEPERF_EVENT_IDS;
    }
}

/* Unknown types are skipped, so this is all that tells a future record from text or noise. */
static bool is_plausible(const pd_record *record)
{
    if (record->type == 0 || record->size < HEADER_SIZE)
        return false;
    if (record->type <= UINT16_MAX)
        return true;
    return record->misc == 0 && record->size % WORD == 0;
}

/* perf empties each CPU's buffer once a round, so no record older than the previous round's newest can follow. */
static void finish_round(pd_records *records)
{
    if (records->progress.ignores_rounds)
        return;
    records->released_time = records->newest_at_last_round;
    records->newest_at_last_round = records->newest_time;
}

static void place_in_time(pd_records *records, pd_record *record, time_kind kind)
{
    if (kind == TIME_BLANK)
        record->time = records->released_time; /* perf made it up, to describe what was already running */
    else if (kind == TIME_ABSENT)
        record->time = records->newest_time; /* its place in the file is all we know */
    else if (record->time > records->newest_time)
        records->newest_time = record->time;
}

/* The run that a scan is still adding to. */
typedef struct {
    record_run run;
    uint64_t last_time;
} open_run;

static bool close_run(pd_records *records, open_run *open)
{
    bool queued = !open->run.size || pd_queue_run(records, &open->run);
    open->run.size = 0;
    return queued;
}

static bool add_to_run(pd_records *records, const pd_scan *scan, open_run *open, pd_record *record)
{
    time_kind kind = pd_identify_record(records, record);
    place_in_time(records, record, kind);
    /* Inside a run, a record without a time of its own takes that of the one before. */
    bool follows = kind == TIME_KNOWN ? record->time >= open->last_time : record->time == open->last_time;
    if (!follows && !close_run(records, open))
        return false;
    if (!open->run.size)
        open->run = (record_run){.time = record->time,
                                 .sequence = records->progress.scanned_bytes,
                                 .offset = scan->offset,
                                 .buffer = scan->buffer,
                                 .data = record->data,
                                 .was_compressed = scan->was_compressed};
    open->run.size += record->size;
    open->last_time = record->time;
    records->progress.scanned_samples += record->type == PD_RECORD_SAMPLE;
    return record->type != PD_RECORD_CALLCHAIN_DEFERRED || pd_remember_deferred_chain(records, record);
}

static pd_scan_stop scan_records(pd_records *records, pd_scan *scan, uint64_t pause, open_run *open)
{
    while (scan->position < pause) {
        scan->type = 0;
        scan->size = HEADER_SIZE;
        if (scan->end - scan->position < HEADER_SIZE)
            return PD_SCAN_INCOMPLETE;
        pd_record record = record_at(records, scan->buffer->data + scan->position);
        if (records->from_simpleperf && record.type >= FIRST_SIMPLEPERF_RECORD)
            record.size |= (uint32_t)record.misc << 16;
        if (!is_plausible(&record))
            return PD_SCAN_NOT_A_RECORD;
        scan->type = record.type;
        scan->size = record.size;
        if (scan->end - scan->position < record.size)
            return PD_SCAN_INCOMPLETE;
        records->progress.scanned_by_type[record.type < PD_COUNTED_TYPES ? record.type : 0]++;
        if (is_metadata(records, record.type))
            return PD_SCAN_METADATA;

        prefetch(record.data, RECORDS_AHEAD * record.size, CACHE_LINE);
        bool is_the_kernels = record.type < FIRST_TOOL_RECORD;
        if (is_the_kernels ? !add_to_run(records, scan, open, &record) : !close_run(records, open))
            return PD_SCAN_QUEUE_FULL;
        if (record.type == PD_RECORD_FINISHED_ROUND)
            finish_round(records);
        scan->position += record.size;
        scan->offset += scan->was_compressed ? 0 : record.size;
        records->progress.scanned_bytes += record.size;
    }
    return PD_SCAN_PAUSED;
}

pd_scan_stop pd_records_scan(pd_records *records, pd_scan *scan, uint64_t budget)
{
    open_run open = {0};
    uint64_t start = scan->position;
    pd_scan_stop stop = scan_records(records, scan, start + budget, &open);
    pd_buffer_note_read(scan->buffer, start, scan->position + HEADER_SIZE);
    return close_run(records, &open) ? stop : PD_SCAN_QUEUE_FULL;
}
