/* One stack in one call, for a profiler that hands over its samples one by one, or unwinds itself. */
#pragma once
#include "unwind/walk.h"

enum { PD_OWN_FRAMES = 2, PD_OWN_COPY_BYTES = 262144 };

/* The layout of `packed`. A column starts this many bytes for each frame after the header. */
enum { PD_PACKED_HEADER_WORDS = 3, PD_PACKED_SITES_AT = 16, PD_PACKED_VIAS_AT = 20, PD_PACKED_FRAME_BYTES = 21 };

typedef struct {
    pd_walk *walk;
    /* The finished stack. First the words: the frame count, the end, whether the table of sites grew, the PCs and
     * the SPs. Then the 32-bit site numbers and the 8-bit vias. It has room for the walk's `max_depth`. */
    uint64_t *packed;
    uint8_t *own_copy; /* PD_OWN_COPY_BYTES, for pd_single_own_thread */

    size_t sites_before, skipped_frames;
} pd_single;

/* Each gives the walk's request. Serve that and call pd_single_resume, until it is PD_DONE. */

/* `values` has a word for each of the translator's slots. */
pd_request pd_single_copy(pd_single *single, const pd_process_view *process, const pd_translator *translator,
                          const uint8_t *values, uint64_t start, const uint8_t *bytes, size_t size);
pd_request pd_single_memory(pd_single *single, const pd_process_view *process, const pd_translator *translator,
                            const uint8_t *values, bool (*read_word)(void *, uint64_t, uint64_t *), void *context);
/* The calling thread, without the PD_OWN_FRAMES of this function and of cffi's wrapper. */
pd_request pd_single_own_thread(pd_single *single, const pd_process_view *process);
pd_request pd_single_resume(pd_single *single);

/* How many times this process has unloaded a library, in the high half, and loaded one, in the low. */
uint64_t pd_loader_changes(void);
