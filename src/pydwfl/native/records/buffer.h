/* Memory that holds records until they are taken in time order. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint8_t *data;
    uint64_t size;
    uint64_t users;                /* it may be reused or unmapped only while this is zero */
    uint64_t read_start, read_end; /* bounds what was read since the last trim */
    uint64_t last_taken;           /* where the record that was last taken starts */
} pd_buffer;

/* Maps a file for reading, or new writable memory if `fd` is -1. Keeps no descriptor. Sets errno. */
bool pd_buffer_map(pd_buffer *buffer, int fd, uint64_t size);
void pd_buffer_unmap(pd_buffer *buffer);

void pd_buffer_note_read(pd_buffer *buffer, uint64_t start, uint64_t end);

/* Takes the pages that were read out of resident memory. Those of records that wait for their turn stay,
 * if they span at most `most_kept` bytes. Only for a file, whose bytes come back on use. */
void pd_buffer_trim(pd_buffer *buffer, uint64_t most_kept);
