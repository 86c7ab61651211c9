/* Address ranges that may nest or overlap, sorted once and then searched. Zeroed, it is empty. */
#pragma once
#include "common/internal/list.h"

typedef struct {
    uint64_t start, end;
    uint32_t value;
    uint32_t outer; /* one more than the index of the nearest earlier span still open at `start`, or 0 */
} Span;

typedef LIST(Span) Spans;

/* Visits the spans that cover an address, latest start first. */
typedef struct {
    const Spans *spans;
    uint64_t address;
    uint32_t next, steps;
} SpanSearch;

/* A span for which there is no memory is left out. */
void spans_add(Spans *spans, uint64_t start, uint64_t end, uint32_t value);
/* Orders by start, keeping the order of equals. */
void spans_sort(Spans *spans);
/* Makes sorted spans searchable, once their ends are final. */
void spans_link(Spans *spans);
void spans_free(Spans *spans);

SpanSearch spans_search(const Spans *spans, uint64_t address);
const Span *spans_next(SpanSearch *search);
/* Of the spans that cover an address, the one with the least or the greatest value; or NULL. */
const Span *spans_least(const Spans *spans, uint64_t address);
const Span *spans_greatest(const Spans *spans, uint64_t address);
