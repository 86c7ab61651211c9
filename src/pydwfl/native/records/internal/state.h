/* The state behind pd_records, shared by the files that scan, queue and parse. */
#pragma once
#include "records/internal/format.h"
#include "records/records.h"

#define UNKNOWN_EVENT UINT32_MAX

/* Records that lie one after another and are already in time order. Sorting is merging these. */
typedef struct {
    uint64_t time;     /* of its first record */
    uint64_t sequence; /* how much input came before it; keeps equal times in file order */
    uint64_t offset;
    pd_buffer *buffer;
    const uint8_t *data;
    uint32_t size;
    bool was_compressed;
} record_run;

/* A record holds fewer words than this, and a deferred chain adds a second record's. */
enum { MOST_CHAIN_WORDS = 2 * 65536 / WORD };

struct pd_records {
    pd_progress progress;
    bool swapped, from_simpleperf, finished;

    pd_layout *layouts;
    uint32_t event_count;
    /* Trees of tsearch: */
    void *ids;
    void *queued_chains; /* the deferred chains whose records are still in the queue */
    void *latest_chains; /* for each thread, the last whose record was taken */

    record_run *runs; /* a heap, earliest first */
    size_t run_count, run_capacity;
    uint64_t newest_time, newest_at_last_round;
    uint64_t released_time; /* no record up to this time is still to come */

    uint64_t registers[64], kernel_chain[MOST_CHAIN_WORDS], user_chain[MOST_CHAIN_WORDS];
};

typedef enum { TIME_ABSENT, TIME_BLANK, TIME_KNOWN } time_kind;

/* events.c: fills in the event of a record, and its time if that is known. */
time_kind pd_identify_record(const pd_records *records, pd_record *record);

/* queue.c */
bool pd_queue_run(pd_records *records, const record_run *run);

/* deferred.c */
typedef struct {
    uint64_t cookie;
    int32_t tid;
    uint32_t depth;
    const uint8_t *addresses;
} deferred_chain;

bool pd_remember_deferred_chain(pd_records *records, const pd_record *record);
void pd_pass_deferred_chain(pd_records *records, const pd_record *record);
void pd_forget_deferred_chain(pd_records *records, const pd_record *exit);
const deferred_chain *pd_find_deferred_chain(const pd_records *records, int32_t tid, uint64_t cookie);
bool pd_awaits_deferred_chain(const pd_records *records, const pd_record *record);

static inline pd_record record_at(const pd_records *records, const uint8_t *data)
{
    return (pd_record){.data = data,
                       .type = load32(data, records->swapped),
                       .misc = load16(data + 4, records->swapped),
                       .size = load16(data + 6, records->swapped)};
}
