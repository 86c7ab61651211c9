/* Where the fields of a sample record lie. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* Numbered as the bits of perf_event_attr.sample_type. */
typedef enum {
    PD_FIELD_IP,
    PD_FIELD_TID,
    PD_FIELD_TIME,
    PD_FIELD_ADDR,
    PD_FIELD_READ,
    PD_FIELD_CALLCHAIN,
    PD_FIELD_ID,
    PD_FIELD_CPU,
    PD_FIELD_PERIOD,
    PD_FIELD_STREAM_ID,
    PD_FIELD_RAW,
    PD_FIELD_BRANCH_STACK,
    PD_FIELD_REGS_USER,
    PD_FIELD_STACK_USER,
    PD_FIELD_WEIGHT,
    PD_FIELD_DATA_SRC,
    PD_FIELD_IDENTIFIER,
    PD_FIELD_TRANSACTION,
    PD_FIELD_REGS_INTR,
    PD_FIELD_PHYS_ADDR,
    PD_FIELD_AUX,
    PD_FIELD_CGROUP,
    PD_FIELD_DATA_PAGE_SIZE,
    PD_FIELD_CODE_PAGE_SIZE,
    PD_FIELD_WEIGHT_STRUCT,
    PD_FIELD_COUNT
} pd_field;

/* What an event's attributes say about its records. */
typedef struct {
    uint64_t sample_type, read_format, branch_sample_type;
    uint64_t user_register_mask, interrupt_register_mask;
    uint64_t period; /* for samples that do not hold one */
    bool sample_id_all, defers_callchain, is_off_cpu;
    bool samples_switches;     /* its samples are taken as a thread leaves its CPU */
    bool callers_are_one_less; /* user chains hold each return address minus one, as pydwfl writes them */
} pd_layout;

/* Offsets in the record. An absent field is empty, and lies where it would be inserted. */
typedef struct {
    uint32_t start[PD_FIELD_COUNT], end[PD_FIELD_COUNT];
} pd_fields;

/* False if the fields do not fit in the record's `size` bytes. */
bool pd_locate_fields(const pd_layout *layout, bool swapped, const uint8_t *record, uint32_t size,
                      pd_fields *fields);
