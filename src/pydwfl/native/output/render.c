#include "output/render.h"

#include "output/internal/put.h"

enum { MOST_DIGITS = 20 };
static const uint64_t NANOSECONDS = 1000000000;

static inline void put_string(pd_output *out, const char *string)
{
    put(out, string, strlen(string));
}

static void put_decimal(pd_output *out, uint64_t number, size_t columns, char padding)
{
    char digits[MOST_DIGITS];
    size_t used = 0;
    memset(digits, padding, sizeof digits);
    do
        digits[MOST_DIGITS - ++used] = (char)('0' + number % 10);
    while (number /= 10);
    used = used < columns ? columns : used;
    put(out, digits + MOST_DIGITS - used, used);
}

static void put_hex(pd_output *out, uint64_t number, bool is_column)
{
    char digits[16], *at = digits + sizeof digits;
    memset(digits, ' ', sizeof digits);
    do
        *--at = "0123456789abcdef"[number & 15];
    while (number >>= 4);
    at = is_column ? digits : at;
    put(out, at, (size_t)(digits + sizeof digits - at));
}

typedef struct {
    const char *at, *end;
} template;

static inline template template_of(const pd_texts *texts, size_t n)
{
    return (template){texts->bytes + texts->starts[n], texts->bytes + texts->starts[n + 1]};
}

/* Copies a template up to its next hole and returns that hole, or 0 at the end. */
static inline int next_hole(pd_output *out, template *rest)
{
    const char *hole = memchr(rest->at, 0, (size_t)(rest->end - rest->at));
    put(out, rest->at, (size_t)((hole ? hole : rest->end) - rest->at));
    if (!hole || hole + 1 == rest->end)
        return 0;
    rest->at = hole + 2;
    return hole[1];
}

static uint64_t take_number(template *rest)
{
    uint64_t number = 0;
    while (rest->at < rest->end && *rest->at++ != ';')
        number = 10 * number + (uint64_t)(rest->at[-1] - '0');
    return number;
}

static void put_site_value(pd_output *out, int hole, template *rest, uint64_t distance, pd_site_kind kind)
{
    switch (hole) {
    case PD_HOLE_DECIMAL:
        put_decimal(out, take_number(rest) + distance, 0, 0);
        break;
    case PD_HOLE_PERF_HEX:
    case PD_HOLE_PERF_HEX_COLUMN:
        put_hex(out, take_number(rest) + distance + (kind == PD_RECORDED_RETURN), hole == PD_HOLE_PERF_HEX_COLUMN);
        break;
    case PD_HOLE_IS_ACTIVATION:
        put_string(out, kind == PD_ACTIVATION ? "true" : "false");
        break;
    case PD_HOLE_PERF_PC:
        hole = kind == PD_RETURN ? PD_HOLE_HEX_BEFORE_PC : PD_HOLE_HEX_PC;
        /* fall through */
    default:
        put(out, (char[]){0, (char)hole}, 2);
    }
}

void pd_render_sites(const pd_named_sites *sites, const pd_texts *shared, size_t first, size_t end, pd_output *out,
                     uint64_t *ends)
{
    for (size_t site = first; site < end; site++) {
        uint32_t position = sites->positions[site];
        template rest = template_of(shared, position);
        for (int hole; (hole = next_hole(out, &rest));)
            put_site_value(out, hole, &rest, sites->addresses[site] - sites->anchors[position], sites->kinds[site]);
        ends[site] = out->size;
    }
}

static void put_frames(pd_output *out, const pd_frames *frames, const pd_texts *texts, const pd_texts *vias,
                       size_t first, size_t end)
{
    for (size_t i = first; i < end; i++) {
        template rest = template_of(texts, frames->sites[i]);
        for (int hole; (hole = next_hole(out, &rest));) {
            if (hole == PD_HOLE_HEX_PC || hole == PD_HOLE_HEX_BEFORE_PC)
                put_hex(out, frames->pcs[i] - (hole == PD_HOLE_HEX_BEFORE_PC), true);
            else if (hole == PD_HOLE_PC)
                put_decimal(out, frames->pcs[i], 0, 0);
            else if (hole == PD_HOLE_VIA)
                put_text(out, vias, frames->vias[i]);
            else if (hole == PD_HOLE_COMMA && i > first)
                put_string(out, ", ");
        }
    }
}

static void put_optional(pd_output *out, bool is_known, uint64_t number)
{
    if (is_known)
        put_decimal(out, number, 0, 0);
    else
        put_string(out, "null");
}

static void put_perf_time(pd_output *out, uint64_t time, bool in_nanoseconds)
{
    put_decimal(out, time / NANOSECONDS, 5, ' ');
    put_string(out, ".");
    put_decimal(out, time % NANOSECONDS / (in_nanoseconds ? 1 : 1000), in_nanoseconds ? 9 : 6, '0');
    put_string(out, ": ");
}

static void put_row_value(pd_output *out, int hole, const pd_row *row, const pd_frames *frames,
                          const pd_templates *templates)
{
    switch (hole) {
    case PD_HOLE_TIME:
        put_optional(out, row->has_time, row->time);
        break;
    case PD_HOLE_CPU:
        put_optional(out, row->cpu >= 0, (uint64_t)row->cpu);
        break;
    case PD_HOLE_PERIOD:
    case PD_HOLE_PERF_PERIOD:
        put_decimal(out, row->period, hole == PD_HOLE_PERIOD ? 0 : 10, ' ');
        break;
    case PD_HOLE_END:
        put_text(out, &templates->ends, row->end);
        break;
    case PD_HOLE_FRAMES:
        put_frames(out, frames, &templates->sites, &templates->vias, row->first_frame, row->end_frame);
        break;
    case PD_HOLE_LEAF:
        if (row->first_frame < row->end_frame)
            put_frames(out, frames, &templates->leaves, &templates->vias, row->first_frame, row->first_frame + 1);
        break;
    case PD_HOLE_PERF_MICROSECONDS:
    case PD_HOLE_PERF_NANOSECONDS:
        if (row->has_time)
            put_perf_time(out, row->time, hole == PD_HOLE_PERF_NANOSECONDS);
        break;
    case PD_HOLE_PERF_CPU:
        if (row->cpu >= 0) {
            put_string(out, "[");
            put_decimal(out, (uint64_t)row->cpu, 3, '0');
            put_string(out, "] ");
        }
    }
}

size_t pd_render_rows(const pd_batcher *batcher, const pd_templates *templates, size_t first, pd_output *out)
{
    out->size = 0;
    for (pd_output draft = *out; first < batcher->row_count; first++) {
        const pd_row *row = &batcher->rows[first];
        template rest = template_of(&templates->threads, row->thread);
        for (int hole; (hole = next_hole(&draft, &rest));)
            put_row_value(&draft, hole, row, &batcher->walk->frames, templates);
        if (!keep_line(out, &draft))
            break;
    }
    return first;
}

size_t pd_render_folded(const pd_totals *totals, const pd_texts *contexts, const pd_texts *frames, size_t first,
                        pd_output *out)
{
    out->size = 0;
    for (pd_output draft = *out; first < totals->count; first++) {
        const pd_total *entry = &totals->entries[first];
        put_text(&draft, contexts, entry->context);
        for (size_t i = entry->depth; i > 0; i--)
            put_text(&draft, frames, totals->frames[entry->start + i - 1]);
        put_string(&draft, " ");
        put_decimal(&draft, entry->period, 0, 0);
        put_string(&draft, "\n");
        if (!keep_line(out, &draft))
            break;
    }
    return first;
}
