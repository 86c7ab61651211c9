/* Appending to a pd_output. */
#pragma once
#include <string.h>

#include "output/render.h"

/* What exceeds the capacity is counted but not written, so the caller can tell that the line did not fit. */
static inline void put(pd_output *out, const char *bytes, size_t size)
{
    if (out->size + size <= out->capacity)
        memcpy(out->bytes + out->size, bytes, size);
    out->size += size;
}

static inline void put_text(pd_output *out, const pd_texts *texts, size_t n)
{
    put(out, texts->bytes + texts->starts[n], texts->starts[n + 1] - texts->starts[n]);
}

/* `draft` is `out` plus one line. Extends `out` over that line if it fitted. */
static inline bool keep_line(pd_output *out, const pd_output *draft)
{
    if (draft->size <= draft->capacity)
        out->size = draft->size;
    return draft->size <= draft->capacity;
}
