/* Copies records, and gives each sample its unwound chain in place of its registers and stack. */
#pragma once
#include "records/records.h"
#include "unwind/walk.h"

enum { PD_LARGEST_RECORD = 0xfff8 };

/* Where a sample and its chain's length lie in the copy. */
typedef struct {
    size_t record, length;
    const pd_cpu *cpu;
} pd_copied_chain;

typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
    pd_copied_chain latest;
    /* While chains are extended: the new form of the first `rewritten` bytes. */
    uint8_t *longer;
    size_t longer_size, longer_capacity, rewritten;
    uint64_t record_count;
} pd_copy;

/* A sample's frames are the walk's from `first` on, and those before `first_user` are the kernel's. */
typedef struct {
    const pd_walk *walk;
    size_t first, first_user;
} pd_unwound;

void pd_copy_clear(pd_copy *copy);

/* The samples of other events already hold whatever stack they have. */
bool pd_gets_chain(const pd_layout *layout);

/* `stack` is null unless the record is a sample. False when out of memory. */
bool pd_copy_record(pd_copy *copy, const pd_records *records, const pd_record *record, const pd_unwound *stack);

/* Adds the walk's frames from `first` on to a copied chain. Extend chains in their order, and then settle the copy.
 * Both are false when out of memory. */
bool pd_copy_extend(pd_copy *copy, const pd_records *records, const pd_copied_chain *chain, const pd_walk *walk,
                    size_t first);
bool pd_copy_settle(pd_copy *copy);
