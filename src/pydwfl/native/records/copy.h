/* Copies records, and gives each sample its unwound chain in place of its registers and stack. */
#pragma once
#include "records/records.h"
#include "unwind/walk.h"

enum { PD_LARGEST_RECORD = 0xfff8 };

typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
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
