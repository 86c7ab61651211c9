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

/* `entry` is an FDE, just past its CIE pointer, which is at the address `place`. */
static pd_cfi_function read_function(reader entry, uint8_t encoding, uint64_t place)
{
    uint64_t mask = UINT64_MAX >> (64 - 8 * entry.format->address_size);
    uint64_t start = ((encoding & DW_EH_PE_pcrel ? place : 0) + read_number(&entry, encoding)) & mask;
    return (pd_cfi_function){start, start + read_number(&entry, encoding)};
}

size_t pd_cfi_functions(uint8_t *table, size_t size, pd_cfi_format format, uint64_t address, pd_cfi_function *found)
{
    reader rest = {table, table + size, &format}, entry;
    uint64_t offset = 0, owner_offset = UINT64_MAX, its_cie;
    uint8_t encoding = 0;
    size_t count = 0;
    for (; read_entry(&rest, table, &entry, &its_cie); offset = rest.at - table) {
        if (its_cie >= size || its_cie == offset)
            continue;
        if (found) {
            if (its_cie != owner_offset)
                encoding = cie_at(table, (reader){table + its_cie, table + size, &format}).pointer_encoding;
            owner_offset = its_cie;
            found[count] = read_function(entry, encoding, address + (entry.at - table));
        }
        count++;
    }
    if (found)
        qsort(found, count, sizeof *found, by_start);
    return count;
}

static uint64_t indexed_address(const pd_cfi_index *index, const pd_cfi_format *format, size_t word)
{
    reader in = {index->pairs + 4 * word, index->pairs + 4 * word + 4, format};
    return index->address + (uint64_t)(int32_t)read_word(&in, 4);
}

void pd_cfi_indexed_starts(uint8_t *table, size_t size, pd_cfi_format format, uint64_t address, pd_cfi_index index,
                           const uint64_t *addresses, size_t address_count, uint64_t *starts)
{
    for (size_t i = 0; i < address_count; i++) {
        size_t low = 0, high = index.count;
        while (low < high) {
            size_t middle = (low + high) / 2;
            if (indexed_address(&index, &format, 2 * middle) <= addresses[i])
                low = middle + 1;
            else
                high = middle;
        }
        starts[i] = 0;
        uint64_t offset = low ? indexed_address(&index, &format, 2 * low - 1) - address : size, its_cie;
        if (offset >= size)
            continue;
        reader rest = {table + offset, table + size, &format}, entry;
        if (!read_entry(&rest, table, &entry, &its_cie) || its_cie >= size || its_cie == offset)
            continue;
        uint8_t encoding = cie_at(table, (reader){table + its_cie, table + size, &format}).pointer_encoding;
        pd_cfi_function found = read_function(entry, encoding, address + (entry.at - table));
        if (found.start <= addresses[i] && addresses[i] < found.end)
            starts[i] = found.start;
    }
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
