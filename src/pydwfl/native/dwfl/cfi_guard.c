#include "dwfl/cfi_guard.h"

#include <string.h>

enum {
    HIGHEST_REGISTER = 16383, /* two bytes of LEB128; no CPU needs more */
    MOST_REMEMBERED_STATES = 256,
    LONGEST_AUGMENTATION = 15,
    INVALID = 0x3f, /* neither an instruction nor a CIE version */

    DW_CFA_remember_state = 0x0a,
    DW_CFA_restore_state = 0x0b,
    DW_CFA_advance_loc = 0x40,
    DW_CFA_offset = 0x80,
    DW_CFA_restore = 0xc0,

    DW_EH_PE_absptr = 0x00,
    DW_EH_PE_uleb128 = 0x01,
};

/* By opcode. r: a register given a rule; n: another LEB128; b: a block; p: a pointer; a digit: that many bytes. */
static const char OPERANDS[DW_CFA_advance_loc][3] = {
    [0x01] = "p",  [0x02] = "1",  [0x03] = "2",  [0x04] = "4",  [0x05] = "rn", [0x06] = "r",
    [0x07] = "r",  [0x08] = "r",  [0x09] = "rn", [0x0c] = "nn", [0x0d] = "n",  [0x0e] = "n",
    [0x0f] = "b",  [0x10] = "rb", [0x11] = "rn", [0x12] = "nn", [0x13] = "n",  [0x14] = "rn",
    [0x15] = "rn", [0x16] = "rb", [0x1d] = "8",  [0x2e] = "n",  [0x2f] = "rn",
};

typedef struct {
    uint8_t *at, *end;
    const pd_cfi_format *format;
} reader;

typedef struct {
    uint8_t pointer_encoding;
    bool has_augmentation_data;
} cie;

static void skip(reader *in, uint64_t size)
{
    in->at = size < (size_t)(in->end - in->at) ? in->at + size : in->end;
}

static uint8_t read_byte(reader *in)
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

static uint64_t read_leb128(reader *in)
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

static void skip_pointer(reader *in, uint8_t encoding)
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
    uint64_t offset = table->at - start, size = read_word(table, 4);
    unsigned word_size = size == UINT32_MAX ? 8 : 4;
    if (word_size == 8)
        size = read_word(table, 8);
    *entry = *table;
    skip(table, size);
    entry->end = table->at;

    uint64_t id_offset = entry->at - start, id = word_size == 8 ? read_word(entry, 8) : read_word(entry, 4);
    if (table->format->is_eh_frame)
        *its_cie = id ? id_offset - id : offset;
    else
        *its_cie = id == (word_size == 8 ? UINT64_MAX : UINT32_MAX) ? offset : id;
    return size != 0;
}

/* Reads a CIE's header, and leaves `in` at its instructions. */
static cie read_cie(reader *in)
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

static cie cie_at(const uint8_t *start, reader in)
{
    reader entry;
    uint64_t its_cie;
    read_entry(&in, start, &entry, &its_cie);
    return read_cie(&entry);
}

/* Skips an instruction's operands. False if a register's number is too high. */
static bool skip_operands(reader *in, const char *operands, const cie *owner)
{
    for (; *operands; operands++)
        if (*operands == 'n')
            read_leb128(in);
        else if (*operands == 'b')
            skip(in, read_leb128(in));
        else if (*operands == 'p')
            skip_pointer(in, owner->pointer_encoding);
        else if (*operands != 'r')
            skip(in, *operands - '0');
        else if (read_leb128(in) > HIGHEST_REGISTER)
            return false;
    return true;
}

/* A pre-check that nearly every function passes, and that is several times quicker than decoding. */
static bool is_plainly_harmless(reader in)
{
    uint64_t two_in_a_row = 0, these, next;
    const uint8_t *at = in.at;
    for (; in.end - at > 8; at += 8) {
        memcpy(&these, at, 8);
        memcpy(&next, at + 1, 8);
        two_in_a_row |= these & next;
    }
    for (; in.end - at > 1; at++)
        two_in_a_row |= at[0] & at[1];
    return in.end - in.at <= MOST_REMEMBERED_STATES && !(two_in_a_row & UINT64_C(0x8080808080808080));
}

static void defuse_instructions(reader in, const cie *owner)
{
    if (is_plainly_harmless(in))
        return;
    int states = 0;
    while (in.at < in.end) {
        uint8_t *opcode = in.at++;
        if (*opcode >= DW_CFA_offset && *opcode < DW_CFA_restore)
            read_leb128(&in);
        if (*opcode >= DW_CFA_advance_loc)
            continue;
        states += (*opcode == DW_CFA_remember_state) - (*opcode == DW_CFA_restore_state);
        if (states > MOST_REMEMBERED_STATES || !skip_operands(&in, OPERANDS[*opcode], owner)) {
            *opcode = INVALID;
            return;
        }
    }
}

void pd_cfi_defuse(uint8_t *table, size_t size, pd_cfi_format format)
{
    reader rest = {table, table + size, &format}, entry;
    cie owner = {0};
    uint64_t owner_offset = UINT64_MAX, its_cie;
    while (rest.at < rest.end) {
        uint64_t offset = rest.at - table;
        if (!read_entry(&rest, table, &entry, &its_cie))
            return; /* the terminator, beyond which may be anything */
        if (its_cie >= size)
            continue;
        if (its_cie == offset) {
            owner = read_cie(&entry);
            owner_offset = offset;
        } else {
            if (its_cie != owner_offset) {
                owner = cie_at(table, (reader){table + its_cie, table + size, &format});
                owner_offset = its_cie;
            }
            skip_pointer(&entry, owner.pointer_encoding);
            skip_pointer(&entry, owner.pointer_encoding);
            skip(&entry, owner.has_augmentation_data ? read_leb128(&entry) : 0);
        }
        defuse_instructions(entry, &owner);
    }
}
