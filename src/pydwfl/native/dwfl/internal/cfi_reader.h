/* Reads the entries of .eh_frame or .debug_frame, never past the table's end. */
#pragma once
#include "dwfl/internal/reader.h"

enum {
    LONGEST_AUGMENTATION = 15,
    INVALID = 0x3f, /* neither an instruction nor a CIE version */

    DW_EH_PE_absptr = 0x00,
    DW_EH_PE_uleb128 = 0x01,
    DW_EH_PE_signed = 0x08,
    DW_EH_PE_pcrel = 0x10,
};

typedef struct {
    uint8_t pointer_encoding;
    bool has_augmentation_data;
} cie;

static inline void skip_pointer(reader *in, uint8_t encoding)
{
    unsigned form = encoding & 7;
    if (form == DW_EH_PE_uleb128)
        read_leb128(in);
    else
        skip(in, form == DW_EH_PE_absptr ? in->format->address_size : 1u << (form - 1));
}

/* Takes an entry off `table`. It is a CIE if `*its_cie` comes out as its own offset. False at the end. */
static inline bool read_entry(reader *table, const uint8_t *start, reader *entry, uint64_t *its_cie)
{
    unsigned word_size;
    uint64_t offset = table->at - start, size = read_length(table, &word_size);
    *entry = take(table, size);

    uint64_t id_offset = entry->at - start, id = word_size == 8 ? read_word(entry, 8) : read_word(entry, 4);
    if (table->format->is_eh_frame)
        *its_cie = id ? id_offset - id : offset;
    else
        *its_cie = id == (word_size == 8 ? UINT64_MAX : UINT32_MAX) ? offset : id;
    return size != 0;
}

/* Reads a CIE's header, and leaves `in` at its instructions. */
static inline cie read_cie(reader *in)
{
    cie found = {DW_EH_PE_absptr, false};
    uint8_t *version = in->at;
    skip(in, 1);
    const char *augmentation = (const char *)in->at;
    size_t letters = strnlen(augmentation, in->end - in->at);
    skip(in, letters + 1);
    if (in->at == in->end)
        return found;
    /* Before 0.196, libdw reads data for each letter without minding the entry's end. */
    if (letters > LONGEST_AUGMENTATION)
        *version = INVALID;
    skip(in, *version >= 4 ? 2 : 0); /* address and segment size */
    read_leb128(in);                 /* code alignment */
    read_leb128(in);                 /* data alignment */
    if (*version >= 3)               /* return address register */
        read_leb128(in);
    else
        skip(in, 1);

    found.has_augmentation_data = augmentation[0] == 'z';
    if (found.has_augmentation_data) {
        uint64_t size = read_leb128(in);
        reader data = *in;
        skip(in, size);
        for (size_t i = 1; i < letters && i <= LONGEST_AUGMENTATION; i++)
            if (augmentation[i] == 'R')
                found.pointer_encoding = read_byte(&data);
            else if (augmentation[i] == 'P')
                skip_pointer(&data, read_byte(&data));
            else if (augmentation[i] == 'L')
                skip(&data, 1);
    }
    return found;
}

static inline cie cie_at(const uint8_t *start, reader in)
{
    reader entry;
    uint64_t its_cie;
    read_entry(&in, start, &entry, &its_cie);
    return read_cie(&entry);
}
