/* Decodes the three forms of a code object's line table: Objects/lnotab_notes.txt and locations.md in CPython. */
#include "cpython/internal/objects.h"

enum { LARGEST_TABLE = 64 << 20, NO_LINE_IN_3_10 = -128 };
enum { ONE_LINE_FORM = 10, NO_COLUMNS_FORM = 13, LONG_FORM = 14, NO_LOCATION_FORM = 15, ENTRY_START = 0x80 };

/* 3.9: each pair says where the next line starts. */
static void find_in_lnotab(byte_stream *table, int64_t offset, source_line *line)
{
    while (has_more(table) && (offset -= take(table)) >= 0)
        line->number += (int8_t)take(table);
}

/* 3.10: each pair is a length and its line. */
static void find_in_ranges(byte_stream *table, int64_t offset, source_line *line)
{
    while (has_more(table) && offset >= 0) {
        offset -= take(table);
        int8_t change = (int8_t)take(table);
        line->number += change == NO_LINE_IN_3_10 ? 0 : change;
    }
}

static int64_t take_signed_varint(byte_stream *table)
{
    uint64_t value = 0;
    for (unsigned shift = 0, part = 64; part & 64 && shift < 36; shift += 6)
        value |= (uint64_t)((part = take(table)) & 63) << shift;
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

/* 3.11 on: only an entry's first byte has its top bit set, so the columns need no decoding. */
static void find_in_locations(byte_stream *table, int64_t offset, source_line *line)
{
    while (has_more(table) && offset >= 0) {
        uint8_t first = take(table), form = first >> 3 & 15;
        if (!(first & ENTRY_START))
            continue;
        offset -= 2 * ((first & 7) + 1);
        line->is_missing = form == NO_LOCATION_FORM;
        if (form == NO_COLUMNS_FORM || form == LONG_FORM)
            line->number += take_signed_varint(table);
        else if (form >= ONE_LINE_FORM && form < NO_COLUMNS_FORM)
            line->number += form - ONE_LINE_FORM;
    }
}

bool pd_python_find_line(pd_python *python, uint64_t code, int64_t offset, source_line *line)
{
    const pd_python_offsets *at = &python->offsets;
    uint64_t bytes = word_at(python, code + at->code_lines), size = word_at(python, bytes + at->object_size);
    if (!has_type_flag(python, bytes, BYTES_TYPE_FLAG) || size > LARGEST_TABLE)
        return false;
    byte_stream table = {&python->memory, bytes + at->bytes_data, .end = bytes + at->bytes_data + size};
    int32_t first_line = int_at(python, code + at->code_first_line);
    *line = (source_line){first_line, .is_missing = true};
    (python->minor >= 11 ? find_in_locations : python->minor == 10 ? find_in_ranges : find_in_lnotab)(
        &table, offset, line);
    if (line->number <= 0) /* a module starts at line 0 */
        line->number = first_line > 0 ? first_line : 1;
    return true;
}
