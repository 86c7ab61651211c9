/* Writes samples as text, from templates that Python has formatted once for each thread context and site. */
#pragma once
#include "records/batcher.h"
#include "totals/totals.h"

/* In a template, a NUL and one of these stand for a value. Names have their NULs escaped. */
typedef enum {
    /* In a frame's template: */
    PD_HOLE_HEX_PC = 1,    /* right-aligned in 16 columns */
    PD_HOLE_HEX_BEFORE_PC, /* the same for PC - 1 */
    PD_HOLE_PC,
    PD_HOLE_VIA,
    PD_HOLE_COMMA, /* ", " before every frame but the first */
    /* In a sample's template; a value that was not recorded prints as null: */
    PD_HOLE_TIME,
    PD_HOLE_CPU,
    PD_HOLE_PERIOD,
    PD_HOLE_END,
    PD_HOLE_FRAMES,
    PD_HOLE_LEAF, /* the first frame, from `leaves` */
    /* The same as perf prints them; a value that was not recorded prints as nothing: */
    PD_HOLE_PERF_MICROSECONDS,
    PD_HOLE_PERF_NANOSECONDS,
    PD_HOLE_PERF_CPU,
    PD_HOLE_PERF_PERIOD,
    /* In a Location's template, which pd_render_sites turns into one for each site that shares it. The first three
     * are followed by a decimal number and a ";". The site's distance from the Location's anchor is added to it. */
    PD_HOLE_DECIMAL,
    PD_HOLE_PERF_HEX,        /* one more for a recorded return address, which perf looks up as it is */
    PD_HOLE_PERF_HEX_COLUMN, /* the same, right-aligned in 16 columns */
    PD_HOLE_PERF_PC,         /* becomes HEX_PC or HEX_BEFORE_PC: the address that perf looks up */
    PD_HOLE_IS_ACTIVATION,
} pd_hole;

/* Text n runs from bytes[starts[n]] up to bytes[starts[n + 1]]. */
typedef struct {
    const char *bytes;
    const uint64_t *starts;
} pd_texts;

typedef struct {
    pd_texts threads, sites, leaves, vias, ends;
} pd_templates;

typedef struct {
    char *bytes;
    size_t size, capacity;
} pd_output;

/* Columns of pydwfl.unwind.sites.Sites. */
typedef struct {
    const uint64_t *anchors;
    const uint32_t *positions;
    const uint8_t *kinds;
    const uint64_t *addresses;
} pd_named_sites;

/* Appends a template for each site from `first` up to `end`, made from its Location's template in `shared`, and
 * sets ends[site] to where it ends. What exceeds the capacity is counted in the size but not written. */
void pd_render_sites(const pd_named_sites *sites, const pd_texts *shared, size_t first, size_t end, pd_output *out,
                     uint64_t *ends);

/* Both fill `out` with whole lines, starting at line `first`, and return the first line that did not fit. */
size_t pd_render_rows(const pd_batcher *batcher, const pd_templates *templates, size_t first, pd_output *out);
size_t pd_render_folded(const pd_totals *totals, const pd_texts *contexts, const pd_texts *frames, size_t first,
                        pd_output *out);
