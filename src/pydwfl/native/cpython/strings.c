/* Turns the target's str objects into UTF-8. */
#include "cpython/internal/objects.h"

enum { LONGEST_STR = 4096, LAST_SEPARATOR = 2, LAST_CHARACTER = 0x10FFFF };

static void append_character(pd_python *python, uint32_t character)
{
    /* Python keeps a byte of a path that is not UTF-8 as a lone surrogate. */
    bool is_escaped_byte = character >= 0xDC80 && character <= 0xDCFF;
    if (character < 0x80 || is_escaped_byte) {
        append_byte(python, character <= LAST_SEPARATOR ? '?' : character);
        return;
    }
    int following = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
    append_byte(python, 0xFF80u >> following | character >> 6 * following);
    while (following--)
        append_byte(python, 0x80 | (character >> 6 * following & 0x3F));
}

/* Compilers for big-endian CPUs allot bit fields from the top. */
static uint32_t bit_field(const pd_python *python, uint32_t bits, uint32_t position, uint32_t width)
{
    return bits >> (python->memory.is_big_endian ? 32 - position - width : position) & ((1u << width) - 1);
}

bool pd_python_copy_str(pd_python *python, uint64_t object)
{
    const pd_python_offsets *at = &python->offsets;
    uint32_t state = (uint32_t)int_at(python, object + at->str_state);
    uint32_t interned_bits = python->is_free_threaded && python->minor >= 14 ? 8 : 2;
    uint32_t width = bit_field(python, state, interned_bits, 3);
    bool is_compact = bit_field(python, state, interned_bits + 3, 1);
    bool is_ascii = bit_field(python, state, interned_bits + 4, 1);
    if (!has_type_flag(python, object, STR_TYPE_FLAG) || (width != 1 && width != 2 && width != 4))
        return false;

    uint64_t data = object + (is_compact && is_ascii ? at->str_ascii_data : at->str_data);
    if (!is_compact)
        data = word_at(python, data);
    uint64_t length = word_at(python, object + at->object_size);
    byte_stream bytes = {&python->memory, data, .end = data + width * (length < LONGEST_STR ? length : LONGEST_STR)};
    while (has_more(&bytes)) {
        uint32_t character = 0;
        for (uint32_t i = 0; i < width; i++)
            character |= (uint32_t)take(&bytes) << 8 * (python->memory.is_big_endian ? width - 1 - i : i);
        if (character > (is_ascii ? 0x7F : LAST_CHARACTER))
            return false;
        append_character(python, character);
    }
    return !python->memory.has_failed;
}
