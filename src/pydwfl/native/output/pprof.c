#include "output/pprof.h"

#include "output/internal/put.h"

/* Each is a field's number and its wire type. */
enum { SAMPLE = 2 << 3 | 2, LOCATION = 4 << 3 | 2 };
enum { LOCATION_IDS = 1 << 3 | 2, VALUES = 2 << 3 | 2 };
enum { ID = 1 << 3, MAPPING_ID = 2 << 3, ADDRESS = 3 << 3 };

static inline void put_varint(pd_output *out, uint64_t number)
{
    for (; number > 0x7f; number >>= 7)
        put(out, &(char){(char)(number | 0x80)}, 1);
    put(out, &(char){(char)number}, 1);
}

static void put_ids(pd_output *out, const uint32_t *frames, uint32_t depth, pd_first_uses *locations)
{
    for (uint32_t i = 0; i < depth; i++)
        put_varint(out, pd_use(locations, frames[i]));
}

static void put_values(pd_output *out, const pd_total *entry, const pd_pprof_tables *tables)
{
    for (uint32_t event = 0; event < tables->event_count; event++) {
        bool is_own = event == tables->events[entry->context];
        put_varint(out, is_own ? entry->samples : 0);
        put_varint(out, !is_own ? 0 : entry->period < INT64_MAX ? entry->period : INT64_MAX);
    }
}

/* An integer field, or the start of one that is `number` bytes long. */
static void put_field(pd_output *out, unsigned field, uint64_t number)
{
    put_varint(out, field);
    put_varint(out, number);
}

static void put_sample(pd_output *out, const pd_total *entry, const uint32_t *frames, const pd_pprof_tables *tables)
{
    pd_output ids = {0}, values = {0}, rest = {0}; /* with no capacity, these only count */
    put_ids(&ids, frames, entry->depth, tables->locations);
    put_values(&values, entry, tables);
    put_field(&rest, LOCATION_IDS, ids.size);
    put_field(&rest, VALUES, values.size);
    put_text(&rest, &tables->labels, entry->context);

    put_field(out, SAMPLE, ids.size + values.size + rest.size);
    put_field(out, LOCATION_IDS, ids.size);
    put_ids(out, frames, entry->depth, tables->locations);
    put_field(out, VALUES, values.size);
    put_values(out, entry, tables);
    put_text(out, &tables->labels, entry->context);
}

size_t pd_render_pprof_samples(const pd_totals *totals, const pd_pprof_tables *tables, size_t first, pd_output *out)
{
    out->size = 0;
    for (pd_output draft = *out; first < totals->count; first++) {
        const pd_total *entry = &totals->entries[first];
        put_sample(&draft, entry, totals->frames + entry->start, tables);
        if (!keep_line(out, &draft))
            break;
    }
    return first;
}

static void put_location(pd_output *out, const pd_pprof_locations *locations, size_t n)
{
    put_field(out, ID, locations->ids[n]);
    put_field(out, MAPPING_ID, locations->mapping_id);
    if (locations->addresses[n])
        put_field(out, ADDRESS, locations->addresses[n]);
    put_text(out, &locations->lines, n);
}

size_t pd_render_pprof_locations(const pd_pprof_locations *locations, size_t first, pd_output *out)
{
    out->size = 0;
    for (pd_output draft = *out; first < locations->count; first++) {
        pd_output measured = {0};
        put_location(&measured, locations, first);
        put_field(&draft, LOCATION, measured.size);
        put_location(&draft, locations, first);
        if (!keep_line(out, &draft))
            break;
    }
    return first;
}
