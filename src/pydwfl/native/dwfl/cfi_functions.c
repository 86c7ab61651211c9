#include "dwfl/cfi_functions.h"

#include <stdlib.h>

#include "dwfl/internal/cfi_reader.h"

/* 0 for the forms that no linker uses here. */
static uint64_t read_number(reader *in, uint8_t encoding)
{
    unsigned form = encoding & 7, size = form == DW_EH_PE_absptr ? in->format->address_size : 1u << (form - 1);
    if (form == DW_EH_PE_uleb128 || size > 8)
        return 0;
    uint64_t value = read_word(in, size), sign = UINT64_C(1) << (8 * size - 1);
    return encoding & DW_EH_PE_signed ? (value ^ sign) - sign : value;
}

static int by_start(const void *one, const void *other)
{
    const pd_cfi_function *a = one, *b = other;
    return (a->start > b->start) - (a->start < b->start);
}

size_t pd_cfi_functions(uint8_t *table, size_t size, pd_cfi_format format, uint64_t address, pd_cfi_function *found)
{
    reader rest = {table, table + size, &format}, entry;
    uint64_t offset = 0, owner_offset = UINT64_MAX, its_cie, mask = UINT64_MAX >> (64 - 8 * format.address_size);
    uint8_t encoding = 0;
    size_t count = 0;
    for (; read_entry(&rest, table, &entry, &its_cie); offset = rest.at - table) {
        if (its_cie >= size || its_cie == offset)
            continue;
        if (found) {
            if (its_cie != owner_offset)
                encoding = cie_at(table, (reader){table + its_cie, table + size, &format}).pointer_encoding;
            owner_offset = its_cie;
            uint64_t base = encoding & DW_EH_PE_pcrel ? address + (entry.at - table) : 0;
            found[count].start = (base + read_number(&entry, encoding)) & mask;
            found[count].end = found[count].start + read_number(&entry, encoding);
        }
        count++;
    }
    if (found)
        qsort(found, count, sizeof *found, by_start);
    return count;
}

void pd_cfi_starts(const pd_cfi_function *sorted, size_t count, const uint64_t *addresses, size_t address_count,
                   uint64_t *starts)
{
    for (size_t i = 0; i < address_count; i++) {
        size_t low = 0, high = count;
        while (low < high) {
            size_t middle = (low + high) / 2;
            if (sorted[middle].start <= addresses[i])
                low = middle + 1;
            else
                high = middle;
        }
        starts[i] = low && addresses[i] < sorted[low - 1].end ? sorted[low - 1].start : 0;
    }
}
