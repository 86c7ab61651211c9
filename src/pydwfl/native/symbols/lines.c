#include "symbols/internal/lines.h"

#include "dwfl/internal/reader.h"
#include "symbols/internal/dwarf_info.h"

enum { DW_LNCT_path = 1, DW_LNCT_directory_index = 2 };
enum { DW_LNE_end_sequence = 1, DW_LNE_set_address = 2 };
enum {
    DW_LNS_copy = 1,
    DW_LNS_advance_pc = 2,
    DW_LNS_advance_line = 3,
    DW_LNS_set_file = 4,
    DW_LNS_const_add_pc = 8,
    DW_LNS_fixed_advance_pc = 9,
};

typedef struct {
    const pd_line_sections *sections;
    unsigned offset_size;
    uint8_t instruction_size, line_range, opcode_base;
    int8_t line_base;
    reader operand_counts; /* for each opcode from 1 up to `opcode_base` */
} Header;

/* NULL if the text is empty or has no end. */
static const char *read_text(reader *in)
{
    const char *text = (const char *)in->at;
    size_t room = in->end - in->at, length = room ? strnlen(text, room) : 0;
    skip(in, length + 1);
    return length && length < room ? text : NULL;
}

static reader section_from(pd_section section, uint64_t offset, const pd_cfi_format *format)
{
    reader in = {section.bytes, section.bytes + section.size, format};
    skip(&in, offset);
    return in;
}

/* One field of a directory or file. False if its form, and so its size, is unknown. */
static bool read_field(reader *in, const Header *header, uint64_t form, const char **text, uint64_t *number)
{
    if (form == DW_FORM_strp || form == DW_FORM_line_strp) {
        pd_section texts = form == DW_FORM_strp ? header->sections->str : header->sections->line_str;
        reader rest = section_from(texts, read_word(in, header->offset_size), NULL);
        *text = read_text(&rest);
        return true;
    }
    switch (form) {
    case DW_FORM_string: *text = read_text(in); break;
    case DW_FORM_udata: *number = read_leb128(in); break;
    case DW_FORM_data1: *number = read_byte(in); break;
    case DW_FORM_data2: *number = read_word(in, 2); break;
    case DW_FORM_data4: skip(in, 4); break;
    case DW_FORM_data8: skip(in, 8); break;
    case DW_FORM_data16: skip(in, 16); break;
    case DW_FORM_block: skip(in, read_leb128(in)); break;
    default: return false;
    }
    return true;
}

static bool add_file(Files *files, const char *name, const Files *directories, uint64_t directory)
{
    const char *folder = directory < directories->count ? directories->items[directory].name : NULL;
    return APPEND(*files, (pd_source_file){.directory = folder, .name = name});
}

/* DWARF 5's list of directories, or of files. */
static bool read_described_list(reader *in, const Header *header, Files *list, const Files *directories)
{
    uint8_t field_count = read_byte(in);
    reader fields = *in;
    for (unsigned i = 0; i < 2u * field_count; i++)
        read_leb128(in);
    for (uint64_t left = read_leb128(in); left && field_count && in->at < in->end; left--) {
        const char *name = NULL, *other_text;
        uint64_t directory = 0, other_number;
        reader field = fields;
        for (unsigned i = 0; i < field_count; i++) {
            uint64_t content = read_leb128(&field), form = read_leb128(&field);
            if (!read_field(in, header, form, content == DW_LNCT_path ? &name : &other_text,
                            content == DW_LNCT_directory_index ? &directory : &other_number))
                return false;
        }
        if (!add_file(list, name, directories, directory))
            return false;
    }
    return true;
}

/* Earlier versions count from 1, and follow a file's name with its directory, time and size. */
static bool read_plain_list(reader *in, Files *list, const Files *directories)
{
    bool has_room = APPEND(*list, (pd_source_file){0});
    for (const char *name; has_room && (name = read_text(in));) {
        uint64_t numbers[3] = {0};
        for (int i = 0; i < 3 && directories->count; i++)
            numbers[i] = read_leb128(in);
        has_room = add_file(list, name, directories, numbers[0]);
    }
    return has_room;
}

/* Narrows `in` to the unit's program. */
static bool read_header(reader *in, Header *header, Files *files)
{
    *in = take(in, read_length(in, &header->offset_size));
    unsigned version = read_word(in, 2);
    if (version < 2 || version > 5)
        return false;
    skip(in, version == 5 ? 2 : 0); /* address and segment size */
    reader fields = take(in, read_word(in, header->offset_size));
    header->instruction_size = read_byte(&fields);
    skip(&fields, version >= 4 ? 2 : 1); /* operations in an instruction, and is_stmt */
    header->line_base = read_byte(&fields);
    header->line_range = read_byte(&fields);
    header->opcode_base = read_byte(&fields);
    header->operand_counts = take(&fields, header->opcode_base - 1u);

    Files none = {0}, directories = {0};
    if (version == 5 && read_described_list(&fields, header, &directories, &none))
        read_described_list(&fields, header, files, &directories);
    else if (version < 5 && read_plain_list(&fields, &directories, &none))
        read_plain_list(&fields, files, &directories);
    free(directories.items);
    return header->line_range && header->opcode_base;
}

/* Runs the program up to its next row. False if that row only marks the end of a sequence, or there is none. */
static bool advance(reader *in, const Header *header, Row *row)
{
    while (in->at < in->end) {
        uint8_t opcode = read_byte(in);
        if (opcode >= header->opcode_base) {
            uint8_t special = opcode - header->opcode_base;
            row->address += special / header->line_range * header->instruction_size;
            row->line += header->line_base + special % header->line_range;
            return true;
        }
        switch (opcode) {
        case DW_LNS_copy: return true;
        case DW_LNS_advance_pc: row->address += read_leb128(in) * header->instruction_size; break;
        case DW_LNS_advance_line: row->line += read_signed_leb128(in); break;
        case DW_LNS_set_file: row->file = read_leb128(in); break;
        case DW_LNS_fixed_advance_pc: row->address += read_word(in, 2); break;
        case DW_LNS_const_add_pc:
            row->address += (255 - header->opcode_base) / header->line_range * header->instruction_size;
            break;
        case 0: { /* an extended opcode */
            reader operands = take(in, read_leb128(in));
            uint8_t operation = read_byte(&operands);
            size_t size = operands.end - operands.at;
            if (operation == DW_LNE_end_sequence)
                return false;
            if (operation == DW_LNE_set_address && (size == 4 || size == 8))
                row->address = read_word(&operands, size);
            break;
        }
        default: {
            reader counts = header->operand_counts;
            skip(&counts, opcode - 1);
            for (uint8_t left = read_byte(&counts); left; left--)
                read_leb128(in);
        }
        }
    }
    return false;
}

/* Keeps only the rows that change the line, and of several at one address the last. */
static void read_sequence(Lines *lines, reader *in, const Header *header)
{
    Row row = {.file = 1, .line = 1};
    uint32_t first = lines->rows.count;
    bool is_usable = true;
    while (advance(in, header, &row)) {
        Row *last = lines->rows.count > first ? &lines->rows.items[lines->rows.count - 1] : NULL;
        if (row.address < (last ? last->address : LOWEST_REAL_ADDRESS))
            is_usable = false;
        else if (last && last->address == row.address)
            *last = row;
        else if (!last || last->line != row.line || last->file != row.file)
            is_usable &= APPEND(lines->rows, row);
    }
    if (is_usable && lines->rows.count > first && APPEND(lines->sequences, (Sequence){first, lines->rows.count}))
        spans_add(&lines->spans, lines->rows.items[first].address, row.address, lines->sequences.count - 1);
    else
        lines->rows.count = first;
}

void lines_read(Lines *lines, const pd_line_sections *sections, uint64_t offset, const char *compilation)
{
    pd_cfi_format format = {.is_big_endian = sections->is_big_endian};
    reader in = section_from(sections->line, offset, &format);
    Header header = {.sections = sections};
    for (bool is_valid = read_header(&in, &header, &lines->files); is_valid && in.at < in.end;)
        read_sequence(lines, &in, &header);
    for (uint32_t i = 0; i < lines->files.count; i++)
        lines->files.items[i].compilation = compilation;
    spans_sort(&lines->spans);
    spans_link(&lines->spans);
}

void lines_free(Lines *lines)
{
    free(lines->files.items);
    free(lines->rows.items);
    free(lines->sequences.items);
    spans_free(&lines->spans);
}

pd_source_line lines_in_file(const Lines *lines, uint64_t file, uint64_t line)
{
    return (pd_source_line){file < lines->files.count ? (uintptr_t)&lines->files.items[file] : 0, line};
}

pd_source_line lines_at(const Lines *lines, uint64_t address)
{
    const Span *span = spans_greatest(&lines->spans, address);
    if (!span)
        return (pd_source_line){0};
    Sequence left = lines->sequences.items[span->value];
    while (left.end - left.first > 1) {
        uint32_t middle = left.first + (left.end - left.first) / 2;
        *(lines->rows.items[middle].address <= address ? &left.first : &left.end) = middle;
    }
    const Row *row = &lines->rows.items[left.first];
    return lines_in_file(lines, row->file, row->line);
}
