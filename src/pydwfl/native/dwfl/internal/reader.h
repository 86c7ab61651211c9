/* Reads DWARF's numbers, never past the end: there it gives zeros. */
#pragma once
#include <string.h>

#include "dwfl/cfi_guard.h"

typedef struct {
    uint8_t *at, *end;
    const pd_cfi_format *format;
} reader;

static inline void skip(reader *in, uint64_t size)
{
    in->at = size < (size_t)(in->end - in->at) ? in->at + size : in->end;
}

/* Takes the next bytes off `in`, to be read by themselves. */
static inline reader take(reader *in, uint64_t size)
{
    reader part = *in;
    skip(in, size);
    part.end = in->at;
    return part;
}

static inline uint8_t read_byte(reader *in)
{
    return in->at < in->end ? *in->at++ : 0;
}

static inline uint64_t read_word(reader *in, unsigned size)
{
    uint64_t value = 0;
    if ((size_t)(in->end - in->at) >= size)
        memcpy(&value, in->at, size);
    skip(in, size);
    if (in->format->is_big_endian != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__))
        value = __builtin_bswap64(value);
    return in->format->is_big_endian ? value >> (64 - 8 * size) : value;
}

/* Reads an initial length, whose form tells the size of the offsets in what follows. */
static inline uint64_t read_length(reader *in, unsigned *offset_size)
{
    uint64_t length = read_word(in, 4);
    *offset_size = length == UINT32_MAX ? 8 : 4;
    return *offset_size == 8 ? read_word(in, 8) : length;
}

static inline uint64_t read_leb128(reader *in)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = read_byte(in);
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return value;
}

static inline uint64_t read_signed_leb128(reader *in)
{
    const uint8_t *start = in->at;
    uint64_t value = read_leb128(in), bits = 7 * (in->at - start);
    return bits && bits < 64 && value >> (bits - 1) ? value | UINT64_MAX << bits : value;
}
