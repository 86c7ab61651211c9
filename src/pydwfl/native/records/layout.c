#include "records/layout.h"

#include "records/internal/format.h"

enum { READ_TIMES = PD_READ_TIME_ENABLED | PD_READ_TIME_RUNNING, READ_ID_AND_LOST = PD_READ_ID | PD_READ_LOST };

#define TOO_LONG UINT64_MAX

/* The order in which the kernel writes them. */
static const uint8_t FIELD_ORDER[PD_FIELD_COUNT] = {
    PD_FIELD_IDENTIFIER,     PD_FIELD_IP,             PD_FIELD_TID,            PD_FIELD_TIME,
    PD_FIELD_ADDR,           PD_FIELD_ID,             PD_FIELD_STREAM_ID,      PD_FIELD_CPU,
    PD_FIELD_PERIOD,         PD_FIELD_READ,           PD_FIELD_CALLCHAIN,      PD_FIELD_RAW,
    PD_FIELD_BRANCH_STACK,   PD_FIELD_REGS_USER,      PD_FIELD_STACK_USER,     PD_FIELD_WEIGHT,
    PD_FIELD_WEIGHT_STRUCT,  PD_FIELD_DATA_SRC,       PD_FIELD_TRANSACTION,    PD_FIELD_REGS_INTR,
    PD_FIELD_PHYS_ADDR,      PD_FIELD_CGROUP,         PD_FIELD_DATA_PAGE_SIZE, PD_FIELD_CODE_PAGE_SIZE,
    PD_FIELD_AUX,
};

static uint64_t array_size(uint32_t fixed, uint64_t count, uint32_t each)
{
    return count > UINT16_MAX ? TOO_LONG : fixed + count * each;
}

static uint64_t read_values_size(uint64_t format, uint64_t count)
{
    uint32_t shared = words_for(format & READ_TIMES), each = WORD + words_for(format & READ_ID_AND_LOST);
    return format & PD_READ_GROUP ? array_size(WORD + shared, count, each) : shared + each;
}

static inline __attribute__((always_inline)) uint64_t field_size(const pd_layout *layout, bool swapped, pd_field field,
                                                                 const uint8_t *at, uint32_t left)
{
    if (field == PD_FIELD_RAW)
        return left < 4 ? TOO_LONG : array_size(4, load32(at, swapped), 1);
    if (left < WORD)
        return TOO_LONG;
    uint64_t first = load64(at, swapped);
    switch (field) {
    case PD_FIELD_READ:
        return read_values_size(layout->read_format, first);
    case PD_FIELD_CALLCHAIN:
        return array_size(WORD, first, WORD);
    case PD_FIELD_BRANCH_STACK:
        return array_size(WORD + words_for(layout->branch_sample_type & PD_BRANCH_HW_INDEX), first,
                          BRANCH_SIZE + words_for(layout->branch_sample_type & PD_BRANCH_COUNTERS));
    case PD_FIELD_REGS_USER:
        return first ? WORD + words_for(layout->user_register_mask) : WORD;
    case PD_FIELD_REGS_INTR:
        return first ? WORD + words_for(layout->interrupt_register_mask) : WORD;
    case PD_FIELD_STACK_USER:
        return first ? array_size(2 * WORD, first, 1) : WORD;
    case PD_FIELD_AUX:
        return array_size(WORD, first, 1);
    default:
        return WORD;
    }
}

bool pd_locate_fields(const pd_layout *layout, bool swapped, const uint8_t *record, uint32_t size,
                      pd_fields *fields)
{
    uint64_t present = layout->sample_type;
    if (present & FIELD(WEIGHT_STRUCT))
        present &= ~FIELD(WEIGHT); /* two readings of one word */
    uint32_t position = HEADER_SIZE;
    if (size < position)
        return false;
#pragma GCC unroll 32 /* each field's size is then known as it is compiled */
    for (unsigned i = 0; i < PD_FIELD_COUNT; i++) {
        pd_field field = FIELD_ORDER[i];
        fields->start[field] = position;
        if (present >> field & 1) {
            uint64_t length = field_size(layout, swapped, field, record + position, size - position);
            if (length > size - position)
                return false;
            position += (uint32_t)length;
        }
        fields->end[field] = position;
    }
    return true;
}
