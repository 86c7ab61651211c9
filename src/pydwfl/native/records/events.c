/* Which event a record belongs to, and when it happened. */
#include <search.h>
#include <stdlib.h>

#include "records/internal/state.h"

typedef struct {
    uint64_t id;
    uint32_t event;
} event_id;

static int compare_ids(const void *left, const void *right)
{
    const event_id *a = left, *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

bool pd_records_set_event(pd_records *records, uint32_t event, const pd_layout *layout)
{
    if (event >= records->event_count) {
        pd_layout *layouts = realloc(records->layouts, (records->event_count + 1) * sizeof *layouts);
        if (!layouts)
            return false;
        records->layouts = layouts;
        event = records->event_count++;
    }
    records->layouts[event] = *layout;
    return true;
}

bool pd_records_add_ids(pd_records *records, uint32_t event, const uint64_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        event_id *entry = malloc(sizeof *entry);
        if (!entry)
            return false;
        *entry = (event_id){ids[i], event};
        event_id **found = tsearch(entry, &records->ids, compare_ids);
        if (!found || *found != entry)
            free(entry);
        if (!found)
            return false;
    }
    return true;
}

/* Reads a word that lies `position` bytes into a sample's body, or before another record's end. */
static bool read_word(const pd_records *records, const pd_record *record, uint32_t position, uint64_t *word)
{
    if (HEADER_SIZE + position + WORD > record->size)
        return false;
    uint32_t at = record->type == PD_RECORD_SAMPLE ? HEADER_SIZE + position : record->size - position - WORD;
    *word = load64(record->data + at, records->swapped);
    return true;
}

static uint32_t find_event(const pd_records *records, const pd_record *record)
{
    if (records->event_count <= 1)
        return records->event_count ? 0 : UNKNOWN_EVENT;
    /* All the events of a file keep their ids in the same place. */
    uint64_t fields = records->layouts[0].sample_type;
    bool is_sample = record->type == PD_RECORD_SAMPLE;
    if (!(fields & (FIELD(ID) | FIELD(IDENTIFIER))) || !(is_sample || records->layouts[0].sample_id_all))
        return 0;
    uint64_t between =
        is_sample ? FIELD(IP) | FIELD(TID) | FIELD(TIME) | FIELD(ADDR) : FIELD(STREAM_ID) | FIELD(CPU);
    event_id key;
    if (!read_word(records, record, fields & FIELD(IDENTIFIER) ? 0 : words_for(fields & between), &key.id))
        return UNKNOWN_EVENT;
    event_id *const *found = tfind(&key, &records->ids, compare_ids);
    if (found)
        return (*found)->event;
    return key.id == 0 ? 0 : UNKNOWN_EVENT; /* perf gives id 0 to the records that it makes up */
}

time_kind pd_identify_record(const pd_records *records, pd_record *record)
{
    bool is_sample = record->type == PD_RECORD_SAMPLE;
    record->event = find_event(records, record);
    if (record->event == UNKNOWN_EVENT && !is_sample)
        record->event = 0; /* a mapping is worth having whoever reported it */
    if (record->event >= records->event_count)
        return TIME_ABSENT;

    const pd_layout *layout = &records->layouts[record->event];
    uint64_t between = is_sample ? FIELD(IDENTIFIER) | FIELD(IP) | FIELD(TID)
                                 : FIELD(ID) | FIELD(STREAM_ID) | FIELD(CPU) | FIELD(IDENTIFIER);
    if (!(layout->sample_type & FIELD(TIME)) || !(is_sample || layout->sample_id_all) ||
        !read_word(records, record, words_for(layout->sample_type & between), &record->time))
        return TIME_ABSENT;
    return record->time == 0 || record->time == UINT64_MAX ? TIME_BLANK : TIME_KNOWN;
}
