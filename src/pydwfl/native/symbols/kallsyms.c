#include "symbols/kallsyms.h"

#include <stdlib.h>
#include <string.h>

enum { FEWEST_DIGITS = 8, MOST_DIGITS = 16 };

static bool is_blank(char c)
{
    return (unsigned char)c <= ' ';
}

static const char *after_blanks(const char *at, const char *end)
{
    while (at < end && is_blank(*at))
        at++;
    return at;
}

/* One more than each hex digit's value. Digits and letters alternate at random, so a test would be mispredicted. */
static const uint8_t HEX_DIGITS[256] = {
    ['0'] = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, ['A'] = 11, 12, 13, 14, 15, 16, ['a'] = 11, 12, 13, 14, 15, 16,
};

/* Reads "ADDRESS TYPE NAME", up to the newline at `end`. */
static bool parse_line(const char *text, const char *at, const char *end, pd_kallsym *symbol)
{
    at = after_blanks(at, end);
    if (end - at > 2 && at[0] == '0' && at[1] == 'x')
        at += 2;
    const char *digits = at;
    uint64_t address = 0;
    for (int digit; (digit = HEX_DIGITS[(uint8_t)*at]); at++)
        address = address << 4 | (uint64_t)(digit - 1);
    if (at - digits < FEWEST_DIGITS || at - digits > MOST_DIGITS)
        return false;

    const char *type = after_blanks(at, end);
    if (type == at || end - type < 3 || !is_blank(type[1]))
        return false;
    const char *name = after_blanks(type + 1, end);
    if (name == end)
        return false;

    /* Constants, mapping symbols and local labels neither start nor end a function. */
    char kind = *type | ('a' - 'A');
    if (kind == 'a' || name[0] == '$' || (name[0] == '.' && name[1] == 'L'))
        return false;
    *symbol = (pd_kallsym){address, name - text, kind == 't' || kind == 'w'};
    return true;
}

static int by_address(const void *left, const void *right)
{
    const pd_kallsym *a = left, *b = right;
    if (a->address != b->address)
        return a->address < b->address ? -1 : 1;
    return (a->name > b->name) - (a->name < b->name);
}

size_t pd_kallsyms_index(const char *text, uint32_t size, pd_kallsym *symbols, size_t capacity)
{
    size_t count = 0;
    bool sorted = true;
    for (size_t line = 0; line < size && count < capacity;) {
        const char *end = memchr(text + line, '\n', size - line);
        if (!end)
            break;
        if (parse_line(text, text + line, end, &symbols[count])) {
            sorted &= count == 0 || symbols[count - 1].address <= symbols[count].address;
            count++;
        }
        line = end - text + 1;
    }
    if (!sorted)
        qsort(symbols, count, sizeof *symbols, by_address);
    return count;
}

const pd_kallsym *pd_kallsyms_named(const char *text, const pd_kallsym *symbols, size_t count, const char *name)
{
    size_t size = strlen(name);
    for (size_t i = 0; i < count; i++)
        if (strncmp(text + symbols[i].name, name, size) == 0 && is_blank(text[symbols[i].name + size]))
            return &symbols[i];
    return NULL;
}
