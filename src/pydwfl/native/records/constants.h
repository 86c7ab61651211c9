/* The numbers of perf's format, for both C and Python. The host's kernel headers may be too old to have them. */
#pragma once

/* perf_event_header.type */
typedef enum {
    /* Written by the kernel: */
    PD_RECORD_MMAP = 1,
    PD_RECORD_LOST = 2,
    PD_RECORD_COMM = 3,
    PD_RECORD_EXIT = 4,
    PD_RECORD_FORK = 7,
    PD_RECORD_SAMPLE = 9,
    PD_RECORD_MMAP2 = 10,
    PD_RECORD_LOST_SAMPLES = 13,
    PD_RECORD_SWITCH = 14,
    PD_RECORD_SWITCH_CPU_WIDE = 15,
    PD_RECORD_KSYMBOL = 17,
    PD_RECORD_CALLCHAIN_DEFERRED = 22,
    /* Written by perf: */
    PD_RECORD_ATTR = 64,
    PD_RECORD_EVENT_TYPE = 65,
    PD_RECORD_TRACING_DATA = 66,
    PD_RECORD_BUILD_ID = 67,
    PD_RECORD_FINISHED_ROUND = 68,
    PD_RECORD_AUXTRACE = 71,
    PD_RECORD_EVENT_UPDATE = 78,
    PD_RECORD_FEATURE = 80,
    PD_RECORD_COMPRESSED = 81,
    PD_RECORD_COMPRESSED2 = 83,
    /* Written by simpleperf: */
    PD_RECORD_SIMPLEPERF_EVENT_IDS = 32774,
} pd_record_type;

/* perf_event_header.misc. The meaning of a high bit depends on the record's type. */
enum {
    PD_MISC_CPUMODE_MASK = 7,
    PD_MISC_KERNEL = 1,
    PD_MISC_USER = 2,
    PD_MISC_HYPERVISOR = 3,
    PD_MISC_GUEST_KERNEL = 4,
    PD_MISC_GUEST_USER = 5,
    PD_MISC_MMAP_TIMEOUT = 0x1000,
    PD_MISC_MMAP_DATA = 0x2000,
    PD_MISC_COMM_EXEC = 0x2000,
    PD_MISC_FORK_EXEC = 0x2000,
    PD_MISC_SWITCH_OUT = 0x2000,
    PD_MISC_EXACT_IP = 0x4000,
    PD_MISC_MMAP_BUILD_ID = 0x4000,
    PD_MISC_BUILD_ID_SIZE = 0x8000,
    PD_MISC_LOST_TO_FILTER = 0x8000,
};

/* perf_event_attr.read_format */
enum { PD_READ_TIME_ENABLED = 1, PD_READ_TIME_RUNNING = 2, PD_READ_ID = 4, PD_READ_GROUP = 8, PD_READ_LOST = 16 };

/* perf_event_attr.branch_sample_type */
enum { PD_BRANCH_CALL_STACK = 0x800, PD_BRANCH_HW_INDEX = 0x20000, PD_BRANCH_COUNTERS = 0x80000 };

/* Markers in a call chain, which say whose addresses follow. The chain has them as 64-bit words. */
enum {
    PD_CONTEXT_KERNEL = -128,
    PD_CONTEXT_USER = -512,
    PD_CONTEXT_DEFERRED = -640,
    PD_CONTEXT_GUEST = -2048,
    PD_CONTEXT_LOWEST = -4095,
};
