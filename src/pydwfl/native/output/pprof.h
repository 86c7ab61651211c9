/* Writes the Sample and Location messages of pprof's profile.proto. */
#pragma once
#include "output/first_uses.h"
#include "output/render.h"

typedef struct {
    pd_texts labels;        /* by context: its encoded Label fields */
    const uint32_t *events; /* by context: which pair of values is its own */
    uint32_t event_count;
    pd_first_uses *locations; /* gives them their ids */
} pd_pprof_tables;

/* Columns for the locations in one mapping. */
typedef struct {
    const uint64_t *ids, *addresses;
    pd_texts lines; /* encoded Line fields */
    size_t count;
    uint64_t mapping_id;
} pd_pprof_locations;

/* Both are like pd_render_folded, with a message for a line. */
size_t pd_render_pprof_samples(const pd_totals *totals, const pd_pprof_tables *tables, size_t first, pd_output *out);
size_t pd_render_pprof_locations(const pd_pprof_locations *locations, size_t first, pd_output *out);
