/* What the files of the CPython reader share. */
#pragma once
#include "cpython/reader.h"

enum { BYTES_TYPE_FLAG = 1 << 27, STR_TYPE_FLAG = 1 << 28 };

static inline uint64_t word_at(pd_python *python, uint64_t address)
{
    return pd_target_integer(&python->memory, address, python->memory.word_size);
}

static inline int32_t int_at(pd_python *python, uint64_t address)
{
    return (int32_t)pd_target_integer(&python->memory, address, 4);
}

static inline uint8_t byte_at(pd_python *python, uint64_t address)
{
    return *pd_target_peek(&python->memory, address);
}

/* Reads bytes in order. No other read may come in between. */
typedef struct {
    pd_target_memory *memory;
    uint64_t next, end;
    const uint8_t *cached;
} byte_stream;

static inline bool has_more(const byte_stream *stream)
{
    return stream->next < stream->end && !stream->memory->has_failed;
}

static inline uint8_t take(byte_stream *stream)
{
    if (!stream->cached || stream->next % PD_BLOCK_BYTES == 0)
        stream->cached = pd_target_peek(stream->memory, stream->next);
    stream->next++;
    return *stream->cached++;
}

static inline bool has_type_flag(pd_python *python, uint64_t object, uint64_t flag)
{
    return word_at(python, word_at(python, object + python->offsets.object_type) + python->offsets.type_flags) & flag;
}

/* `text_size` goes on counting when the text is full. */
static inline void append_byte(pd_python *python, uint32_t byte)
{
    if (python->text_size < python->text_capacity)
        python->text[python->text_size] = (uint8_t)byte;
    python->text_size++;
}

typedef struct {
    int64_t number;  /* for an instruction that has no line, that of an earlier one */
    bool is_missing; /* the instruction has none */
} source_line;

/* The line of the instruction at a byte offset in a code object; false if its table is not valid. */
bool pd_python_find_line(pd_python *python, uint64_t code, int64_t offset, source_line *line);
