#include "dwfl/cfi_guard.h"

#include "dwfl/internal/cfi_reader.h"

enum {
    HIGHEST_REGISTER = 16383, /* two bytes of LEB128; no CPU needs more */
    MOST_REMEMBERED_STATES = 256,

    DW_CFA_remember_state = 0x0a,
    DW_CFA_restore_state = 0x0b,
    DW_CFA_advance_loc = 0x40,
    DW_CFA_offset = 0x80,
    DW_CFA_restore = 0xc0,
};

/* By opcode. r: a register given a rule; n: another LEB128; b: a block; p: a pointer; a digit: that many bytes. */
static const char OPERANDS[DW_CFA_advance_loc][3] = {
    [0x01] = "p",  [0x02] = "1",  [0x03] = "2",  [0x04] = "4",  [0x05] = "rn", [0x06] = "r",
    [0x07] = "r",  [0x08] = "r",  [0x09] = "rn", [0x0c] = "nn", [0x0d] = "n",  [0x0e] = "n",
    [0x0f] = "b",  [0x10] = "rb", [0x11] = "rn", [0x12] = "nn", [0x13] = "n",  [0x14] = "rn",
    [0x15] = "rn", [0x16] = "rb", [0x1d] = "8",  [0x2e] = "n",  [0x2f] = "rn",
};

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
