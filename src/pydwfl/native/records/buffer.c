#include "records/buffer.h"

#include <errno.h>
#include <stddef.h>
#include <sys/mman.h>

/* A fault maps its neighbours too, up to a whole huge page. */
enum { FAULT_REACH = 2 << 20 };

bool pd_buffer_map(pd_buffer *buffer, int fd, uint64_t size)
{
    if (size != (size_t)size) {
        errno = EFBIG;
        return false;
    }
    void *data = fd < 0 ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                        : mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        return false;
    *buffer = (pd_buffer){.data = data, .size = size, .read_start = size};
    return true;
}

void pd_buffer_unmap(pd_buffer *buffer)
{
    if (buffer->data)
        munmap(buffer->data, buffer->size);
    *buffer = (pd_buffer){0};
}

void pd_buffer_note_read(pd_buffer *buffer, uint64_t start, uint64_t end)
{
    if (start < buffer->read_start)
        buffer->read_start = start;
    if (end > buffer->read_end)
        buffer->read_end = end;
}

void pd_buffer_trim(pd_buffer *buffer, uint64_t most_kept)
{
    if (buffer->read_start >= buffer->read_end)
        return;
    uint64_t start = buffer->read_start / FAULT_REACH * FAULT_REACH;
    uint64_t end = (buffer->read_end / FAULT_REACH + 1) * FAULT_REACH;
    uint64_t waiting = buffer->last_taken / FAULT_REACH * FAULT_REACH;
    if (buffer->users && start <= waiting && waiting < end && end - waiting <= most_kept) {
        buffer->read_start = end = waiting;
    } else {
        buffer->read_start = buffer->size;
        buffer->read_end = 0;
    }
    madvise(buffer->data + start, (end < buffer->size ? end : buffer->size) - start, MADV_DONTNEED);
}
