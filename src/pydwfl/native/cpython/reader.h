/* Copies the Python frames of a CPython thread that is not running.
 *
 * Names and lines are copied at once, because a code object may be freed, and its address reused, as soon as
 * the thread runs again. Nothing here allocates or locks, so the stopped thread may be one of our own. */
#pragma once
#include "cpython/memory.h"

enum { PD_MOST_THREAD_STATES = 32768, PD_MOST_PYTHON_FRAMES = 100000 };

/* Offsets in CPython's structs; live/cpython/layout.py has the values. */
typedef struct {
    uint32_t runtime_interpreters, runtime_gil;
    uint32_t interpreter_next, interpreter_threads, interpreter_gil, interpreter_modules;
    uint32_t gil_holder, gil_locked;
    uint32_t thread_next, thread_interpreter, thread_ident, thread_tid;
    uint32_t thread_frame, thread_cframe, thread_stack_top;
    uint32_t cframe_frame, cframe_previous;
    uint32_t frame_previous, frame_code, frame_position, frame_entry, frame_tlbc;
    uint32_t code_name, code_file, code_lines, code_first_line, code_instructions, code_tlbc;
    uint32_t object_type, object_size;
    uint32_t type_basic_size, type_flags, type_dict_offset, type_shared_keys;
    uint32_t bytes_data, str_state, str_ascii_data, str_data, dict_keys;
} pd_python_offsets;

typedef struct {
    uint64_t address, interpreter;
    uint64_t ident; /* its pthread_t */
    int32_t tid;    /* in the target's own pid namespace */
} pd_thread_state;

typedef struct {
    pd_target_memory memory;
    uint64_t runtime; /* the address of _PyRuntime */
    uint32_t minor;   /* of the version */
    bool is_free_threaded;
    pd_python_offsets offsets;
    uint32_t pthread_tid; /* before 3.11, where the C library keeps the tid in a pthread_t */

    bool is_listed, is_list_whole; /* clear `is_listed` once threads may have come or gone */
    pd_thread_state *states;       /* room for PD_MOST_THREAD_STATES */
    size_t state_count;

    uint8_t *text; /* what has been copied */
    size_t text_size, text_capacity;
} pd_python;

/* Before 3.11 each frame has one of these for an anchor, and 3.10's true anchors follow with no frames. */
enum { PD_NO_ANCHOR, PD_RESTING_FRAME };

typedef enum { PD_CHAIN_WHOLE, PD_CHAIN_BROKEN, PD_CHAIN_TOO_LONG } pd_chain_status;

/* A thread's frames, innermost first, are a part of the reader's `text`. Each is "LINE\1NAME\1FILE\0", in
 * UTF-8. The frames that one C call of the interpreter runs are followed by "\2ANCHOR\2": an address within
 * that call's native frame. Numbers are decimal. */
typedef struct {
    int32_t tid; /* given, in the target's own pid namespace */
    pd_chain_status status;
    bool holds_gil;
    size_t start, end;
} pd_python_chain;

void pd_python_list_threads(pd_python *python);

void pd_python_copy_chain(pd_python *python, pd_python_chain *chain);

/* Appends a str object to `text`; false if it is none. */
bool pd_python_copy_str(pd_python *python, uint64_t object);
