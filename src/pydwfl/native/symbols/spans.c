#include "symbols/internal/spans.h"

#include <stdlib.h>

enum {
    DIGIT_BITS = 9,
    DIGITS = 1 << DIGIT_BITS,
    FEW = 48,             /* up to here, insertion beats a radix sort's set-up */
    MOST_OVERLAPS = 4096, /* keeps a search short in a corrupt file */
};

void spans_add(Spans *spans, uint64_t start, uint64_t end, uint32_t value)
{
    APPEND(*spans, (Span){start, end, value, 0});
}

void spans_free(Spans *spans)
{
    free(spans->items);
    *spans = (Spans){0};
}

static void insertion_sort(Span *items, uint32_t count)
{
    for (uint32_t i = 1; i < count; i++) {
        Span moving = items[i];
        uint32_t place = i;
        for (; place && items[place - 1].start > moving.start; place--)
            items[place] = items[place - 1];
        items[place] = moving;
    }
}

static void sort_by_digit(const Span *from, Span *to, uint32_t count, unsigned shift)
{
    uint32_t places[DIGITS + 1] = {0};
    for (uint32_t i = 0; i < count; i++)
        places[(from[i].start >> shift) % DIGITS + 1]++;
    for (unsigned digit = 1; digit < DIGITS; digit++)
        places[digit] += places[digit - 1];
    for (uint32_t i = 0; i < count; i++)
        to[places[(from[i].start >> shift) % DIGITS]++] = from[i];
}

/* A radix sort, since qsort takes several times as long over a large symbol table. */
void spans_sort(Spans *spans)
{
    if (spans->count <= FEW) {
        insertion_sort(spans->items, spans->count);
        return;
    }
    Span *spare = malloc(spans->count * sizeof *spare);
    if (!spare) {
        spans_free(spans);
        return;
    }
    uint64_t varying = 0;
    for (uint32_t i = 1; i < spans->count; i++)
        varying |= spans->items[i].start ^ spans->items[0].start;
    for (unsigned shift = 0; shift < 64 && varying >> shift; shift += DIGIT_BITS) {
        Span *sorted = spare;
        sort_by_digit(spans->items, sorted, spans->count, shift);
        spare = spans->items;
        spans->items = sorted;
    }
    spans->capacity = spans->count;
    free(spare);
}

void spans_link(Spans *spans)
{
    Span *items = spans->items;
    for (uint32_t i = 0; i < spans->count; i++) {
        uint32_t outer = i;
        while (outer && items[outer - 1].end <= items[i].start)
            outer = items[outer - 1].outer;
        items[i].outer = outer;
    }
}

SpanSearch spans_search(const Spans *spans, uint64_t address)
{
    uint32_t low = 0, high = spans->count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (spans->items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return (SpanSearch){spans, address, low, 0};
}

const Span *spans_next(SpanSearch *search)
{
    while (search->next && search->steps++ < MOST_OVERLAPS) {
        const Span *span = &search->spans->items[search->next - 1];
        search->next = span->outer;
        if (search->address < span->end)
            return span;
    }
    return NULL;
}

static const Span *extreme(const Spans *spans, uint64_t address, bool greatest)
{
    SpanSearch search = spans_search(spans, address);
    const Span *best = spans_next(&search);
    for (const Span *span; (span = spans_next(&search));)
        if ((span->value > best->value) == greatest)
            best = span;
    return best;
}

const Span *spans_least(const Spans *spans, uint64_t address)
{
    return extreme(spans, address, false);
}

const Span *spans_greatest(const Spans *spans, uint64_t address)
{
    return extreme(spans, address, true);
}
