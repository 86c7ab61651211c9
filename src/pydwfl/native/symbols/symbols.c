#include "symbols/symbols.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "symbols/internal/spans.h"

/* A span's value is the entry's number in its table, with these flags above it. */
enum { SECOND_TABLE = 1 << 29, SIZELESS = 1 << 30, ENTRY_NUMBER = SECOND_TABLE - 1 };
enum { VERSION_HIDDEN = 0x8000, LONGEST_NAME = 1 << 16 };

struct pd_symbol_index {
    pd_symbol_file file;
    Spans symbols;
};

typedef pd_symbol_entry Entry;

typedef struct {
    const char *text;
    size_t length;
} Name;

static inline uint64_t read_number(const pd_symbol_file *file, const uint8_t *bytes, size_t size)
{
    uint64_t number = 0;
    memcpy(&number, bytes, size);
    if (file->is_big_endian != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__))
        number = __builtin_bswap64(number);
    return file->is_big_endian ? number >> (64 - 8 * size) : number;
}

static size_t entry_size(const pd_symbol_file *file)
{
    return file->is_64_bit ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
}

static const pd_symbol_table *table_of(const pd_symbol_file *file, uint32_t key)
{
    return &file->tables[key & SECOND_TABLE ? 1 : 0];
}

#define READ_AS(type, field) read_number(file, bytes + offsetof(type, field), sizeof((type *)0)->field)
#define READ(field) (file->is_64_bit ? READ_AS(Elf64_Sym, field) : READ_AS(Elf32_Sym, field))

static inline Entry read_entry(const pd_symbol_file *file, uint32_t key)
{
    const uint8_t *bytes = table_of(file, key)->entries.data + (key & ENTRY_NUMBER) * entry_size(file);
    uint8_t info = READ(st_info);
    return (Entry){READ(st_name), READ(st_value), READ(st_size), READ(st_shndx), ELF64_ST_TYPE(info),
                   ELF64_ST_BIND(info)};
}

pd_symbol_entry pd_symbols_entry(const uint8_t *table, uint32_t number, bool is_64_bit, bool is_big_endian)
{
    pd_symbol_file file = {.is_64_bit = is_64_bit, .is_big_endian = is_big_endian};
    file.tables[0].entries.data = table;
    return read_entry(&file, number & ENTRY_NUMBER);
}

size_t pd_symbols_decode(const pd_symbol_file *file, pd_symbol_entry *entries, size_t room)
{
    size_t count = file->tables[0].entries.size / entry_size(file);
    for (uint32_t number = 0; number < count && number < room && number <= ENTRY_NUMBER; number++)
        entries[number] = read_entry(file, number);
    return count;
}

static bool is_function(const Entry *entry)
{
    return entry->type == STT_FUNC || entry->type == STT_GNU_IFUNC;
}

/* Mapping symbols ($x, $t) and the assembler's own labels (.L1) mark places, not functions. */
static bool is_marker(const pd_symbol_table *table, const Entry *entry)
{
    uint8_t first = table->names.data[entry->name];
    return first == '$' || first == '.';
}

static uint64_t code_address(const pd_symbol_file *file, uint64_t value)
{
    uint64_t offset = value - file->descriptors_address;
    size_t word = file->is_64_bit ? 8 : 4;
    if (offset < file->descriptors.size && file->descriptors.size - offset >= word)
        value = read_number(file, file->descriptors.data + offset, word);
    return value & file->pc_mask;
}

static void add_entry(pd_symbol_index *index, const Spans *code, uint32_t key)
{
    const pd_symbol_table *table = table_of(&index->file, key);
    Entry entry = read_entry(&index->file, key);
    if (entry.section == SHN_UNDEF || !entry.name || entry.name >= table->names.size)
        return;
    if (!is_function(&entry) && (entry.type != STT_NOTYPE || entry.section == SHN_ABS))
        return;
    uint64_t start = is_function(&entry) ? code_address(&index->file, entry.value) : entry.value;
    /* The usual case reads no name, which spares the string table's pages. */
    if (!is_function(&entry) || !entry.size) {
        const Span *section = spans_least(code, start);
        if (!section || (!is_function(&entry) && is_marker(table, &entry)))
            return;
        if (!entry.size) {
            spans_add(&index->symbols, start, table->exports_only ? start + 1 : section->end, key | SIZELESS);
            return;
        }
    }
    spans_add(&index->symbols, start, start + entry.size, key);
}

/* A label without a size runs to the next symbol; inside a sized symbol it counts for nothing. */
static void end_labels(Spans *symbols)
{
    Span *items = symbols->items;
    uint64_t covered_until = 0;
    for (uint32_t first = 0, next = 0; first < symbols->count; first = next) {
        for (; next < symbols->count && items[next].start == items[first].start; next++)
            if (!(items[next].value & SIZELESS) && items[next].end > covered_until)
                covered_until = items[next].end;
        for (Span *label = &items[first]; label < &items[next]; label++) {
            if (!(label->value & SIZELESS))
                continue;
            if (label->start < covered_until)
                label->end = label->start;
            else if (next < symbols->count && items[next].start < label->end)
                label->end = items[next].start;
        }
    }
}

pd_symbol_index *pd_symbols_create(const pd_symbol_file *file)
{
    pd_symbol_index *index = calloc(1, sizeof *index);
    if (!index)
        return NULL;
    index->file = *file;
    Spans code = {0};
    for (size_t i = 0; i < file->code_count; i++)
        spans_add(&code, file->code[2 * i], file->code[2 * i + 1], 0);
    spans_sort(&code);
    spans_link(&code);
    for (uint32_t table = 0; table <= SECOND_TABLE; table += SECOND_TABLE) {
        size_t count = table_of(file, table)->entries.size / entry_size(file);
        for (uint32_t number = 0; number < count && number <= ENTRY_NUMBER; number++)
            add_entry(index, &code, table | number);
    }
    spans_free(&code);
    spans_sort(&index->symbols);
    end_labels(&index->symbols);
    spans_link(&index->symbols);
    return index;
}

void pd_symbols_destroy(pd_symbol_index *index)
{
    spans_free(&index->symbols);
    free(index);
}

static Name name_of(const pd_symbol_file *file, const Span *span)
{
    const pd_file_area *names = &table_of(file, span->value)->names;
    size_t offset = read_entry(file, span->value).name;
    if (offset > names->size) /* the file was rewritten under its mapping */
        offset = names->size;
    const char *name = (const char *)names->data + offset;
    size_t room = names->size - offset < LONGEST_NAME ? names->size - offset : LONGEST_NAME;
    return (Name){name, strnlen(name, room)};
}

/* A name kept only for programs linked long ago, such as cfree@GLIBC_2.2.5 beside free. */
static bool is_superseded(const pd_symbol_file *file, uint32_t key, Name name)
{
    const pd_file_area *versions = &table_of(file, key)->versions;
    size_t number = key & ENTRY_NUMBER;
    if (number < versions->size / 2)
        return read_number(file, versions->data + 2 * number, 2) & VERSION_HIDDEN;
    const char *end = name.text + name.length, *at = memchr(name.text, '@', name.length);
    return at && at + 1 < end && at[1] != '@';
}

/* The alias with the greatest merit gives the name. The order is perf's, except that superseded versions lose. */
static uint64_t merit(const pd_symbol_file *file, const Span *span)
{
    Entry entry = read_entry(file, span->value);
    Name name = name_of(file, span);
    uint8_t underscores = 0;
    while (underscores < name.length && underscores < UINT8_MAX && name.text[underscores] == '_')
        underscores++;
    uint64_t rank = is_function(&entry);
    rank = rank << 1 | !is_superseded(file, span->value, name);
    rank = rank << 1 | (entry.binding != STB_WEAK);
    rank = rank << 1 | (entry.binding == STB_GLOBAL);
    rank = rank << 8 | (UINT8_MAX - underscores);
    return rank << 32 | name.length;
}

static uint32_t find(const pd_symbol_index *index, uint64_t address)
{
    SpanSearch search = spans_search(&index->symbols, address);
    const Span *best = spans_next(&search);
    if (!best)
        return 0;
    /* Aliases come last to first, so of two equals the earlier in the table wins. */
    for (const Span *alias; (alias = spans_next(&search)) && alias->start == best->start;)
        if (merit(&index->file, alias) >= merit(&index->file, best))
            best = alias;
    return best - index->symbols.items + 1;
}

void pd_symbols_find(const pd_symbol_index *index, const uint64_t *addresses, size_t count, uint32_t *ids)
{
    for (size_t i = 0; i < count; i++)
        ids[i] = find(index, addresses[i]);
}

uint32_t pd_symbols_aliases(const pd_symbol_index *index, uint32_t id, uint32_t *first)
{
    const Span *items = index->symbols.items;
    uint32_t low = id - 1, high = id;
    while (low > 0 && items[low - 1].start == items[id - 1].start)
        low--;
    while (high < index->symbols.count && items[high].start == items[id - 1].start)
        high++;
    *first = low + 1;
    return high - low;
}

size_t pd_symbols_describe(const pd_symbol_index *index, const uint32_t *ids, size_t count, uint64_t *starts,
                           uint64_t *sizes, char *names, size_t room)
{
    size_t needed = 0;
    for (size_t i = 0; i < count; i++) {
        const Span *span = &index->symbols.items[ids[i] - 1];
        Name name = name_of(&index->file, span);
        starts[i] = span->start;
        sizes[i] = span->end - span->start;
        if (needed + name.length < room) {
            memcpy(names + needed, name.text, name.length);
            names[needed + name.length] = 0;
        }
        needed += name.length + 1;
    }
    return needed;
}
