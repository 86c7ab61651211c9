/* Finds a thread's states and follows their frames.
 *
 * A thread can be stopped between any two instructions, when a pointer is stale or not yet set. So a chain
 * counts only if all of it holds together. */
#include "cpython/internal/objects.h"

enum { GENERATOR_OWNER = 1, FIRST_ENTRY_OWNER = 3, TAG_BITS = 3, CODE_UNIT = 2, STATE_BYTES_IN_3_10 = 280 };

/* Brent's method: a list has a cycle if it returns to a mark that is moved at every power of two. */
typedef struct {
    uint64_t mark, steps;
} cycle_check;

static bool closes_cycle(cycle_check *check, uint64_t node)
{
    if (node == check->mark)
        return true;
    check->steps++;
    if (!(check->steps & (check->steps - 1)))
        check->mark = node;
    return false;
}

static pd_thread_state read_state(pd_python *python, uint64_t state)
{
    const pd_python_offsets *at = &python->offsets;
    uint64_t interpreter = word_at(python, state + at->thread_interpreter);
    uint64_t ident = word_at(python, state + at->thread_ident);
    bool had_failed = python->memory.has_failed;
    int32_t tid = at->thread_tid ? (int32_t)word_at(python, state + at->thread_tid)
                                 : int_at(python, ident + python->pthread_tid);
    python->memory.has_failed = had_failed; /* a state may outlive its thread */
    return (pd_thread_state){state, interpreter, ident, tid};
}

static bool list_states_of(pd_python *python, uint64_t interpreter)
{
    const pd_python_offsets *at = &python->offsets;
    cycle_check check = {0};
    uint64_t state = word_at(python, interpreter + at->interpreter_threads);
    for (; state; state = word_at(python, state + at->thread_next)) {
        if (word_at(python, state + at->thread_interpreter) != interpreter || closes_cycle(&check, state) ||
            python->state_count == PD_MOST_THREAD_STATES)
            return false;
        python->states[python->state_count++] = read_state(python, state);
    }
    return true;
}

void pd_python_list_threads(pd_python *python)
{
    pd_target_forget(&python->memory);
    python->state_count = 0;
    cycle_check check = {0};
    uint64_t interpreter = word_at(python, python->runtime + python->offsets.runtime_interpreters);
    while (interpreter && !closes_cycle(&check, interpreter) && list_states_of(python, interpreter))
        interpreter = word_at(python, interpreter + python->offsets.interpreter_next);
    python->is_listed = true;
    python->is_list_whole = !interpreter && !python->memory.has_failed;
}

static void append_number(pd_python *python, uint64_t number)
{
    if (number >= 10)
        append_number(python, number / 10);
    append_byte(python, '0' + (uint32_t)(number % 10));
}

static void append_anchor(pd_python *python, uint64_t anchor)
{
    append_byte(python, '\2');
    append_number(python, anchor);
    append_byte(python, '\2');
}

/* The frame's place in its code, in bytes; negative before the first instruction. False if it is outside. */
static bool find_offset(pd_python *python, uint64_t frame, uint64_t code, int64_t *offset)
{
    const pd_python_offsets *at = &python->offsets;
    uint64_t size;
    if (python->minor <= 10) {
        *offset = (int64_t)int_at(python, frame + at->frame_position) * (python->minor == 10 ? CODE_UNIT : 1);
        size = word_at(python, word_at(python, code + at->code_instructions) + at->object_size);
    } else {
        uint64_t start = code + at->code_instructions;
        /* Without a GIL, each thread may run its own copy. The array of copies starts with their count. */
        uint64_t copy = at->frame_tlbc ? (uint32_t)int_at(python, frame + at->frame_tlbc) : 0;
        if (copy)
            start = word_at(python, word_at(python, code + at->code_tlbc) + (1 + copy) * python->memory.word_size);
        *offset = (int64_t)(word_at(python, frame + at->frame_position) - start);
        size = CODE_UNIT * word_at(python, code + at->object_size);
    }
    return *offset >= -CODE_UNIT && *offset <= (int64_t)size;
}

static bool append_frame(pd_python *python, uint64_t frame)
{
    const pd_python_offsets *at = &python->offsets;
    uint64_t code = word_at(python, frame + at->frame_code) & ~(uint64_t)TAG_BITS;
    uint64_t name = word_at(python, code + at->code_name), file = word_at(python, code + at->code_file);
    int64_t offset;
    source_line line;
    if (!find_offset(python, frame, code, &offset) || !pd_python_find_line(python, code, offset, &line))
        return false;
    /* From 3.13, the interpreter puts a frame of its own under a specialised call of __init__. */
    if (python->minor >= 13 && name == file && line.is_missing)
        return true;
    append_number(python, (uint64_t)line.number);
    append_byte(python, '\1');
    bool has_name = pd_python_copy_str(python, name);
    append_byte(python, '\1');
    bool has_file = pd_python_copy_str(python, file);
    append_byte(python, '\0');
    return has_name && has_file;
}

/* Whether a frame lies in the unused part of the thread's data stack, whose limit follows its top. */
static bool was_popped(pd_python *python, uint64_t state, uint64_t frame)
{
    uint64_t top = state + python->offsets.thread_stack_top;
    return frame >= word_at(python, top) && frame < word_at(python, top + python->memory.word_size);
}

/* Before 3.11, each frame has a C call of its own. */
static pd_chain_status append_frame_objects(pd_python *python, uint64_t state)
{
    const pd_python_offsets *at = &python->offsets;
    cycle_check frames = {0}, cframes = {0};
    uint64_t frame = word_at(python, state + at->thread_frame);
    for (; frame; frame = word_at(python, frame + at->frame_previous)) {
        if (closes_cycle(&frames, frame) || !append_frame(python, frame))
            return PD_CHAIN_BROKEN;
        if (frames.steps > PD_MOST_PYTHON_FRAMES)
            return PD_CHAIN_TOO_LONG;
        /* A frame saves the top of its value stack while no C call runs it. */
        uint64_t saved_top = frame + at->frame_entry;
        bool is_resting = python->minor == 9 ? word_at(python, saved_top) != 0 : int_at(python, saved_top) >= 0;
        append_anchor(python, is_resting ? PD_RESTING_FRAME : PD_NO_ANCHOR);
    }
    /* 3.10 lists its C calls too, but nothing ties them to frames. The last one is part of the state. */
    uint64_t cframe = at->thread_cframe && frames.steps ? word_at(python, state + at->thread_cframe) : state;
    for (; cframe - state >= STATE_BYTES_IN_3_10; cframe = word_at(python, cframe + at->cframe_previous)) {
        if (closes_cycle(&cframes, cframe) || cframes.steps > PD_MOST_PYTHON_FRAMES)
            return PD_CHAIN_BROKEN;
        append_anchor(python, cframe);
    }
    return PD_CHAIN_WHOLE;
}

/* 3.11 marks the frame that C called. Later versions put an entry frame under it, which lies on the C stack. */
static pd_chain_status append_interpreter_frames(pd_python *python, uint64_t state)
{
    const pd_python_offsets *at = &python->offsets;
    uint64_t cframe = at->thread_cframe ? word_at(python, state + at->thread_cframe) : 0;
    uint64_t frame = word_at(python, at->thread_cframe ? cframe + at->cframe_frame : state + at->thread_frame);
    cycle_check check = {0};
    bool is_entry = true;
    for (uint64_t previous; frame; frame = previous) {
        previous = word_at(python, frame + at->frame_previous);
        uint64_t outer = cframe ? word_at(python, cframe + at->cframe_previous) : 0;
        bool is_last_of_call = outer && word_at(python, outer + at->cframe_frame) == previous;
        uint8_t mark = byte_at(python, frame + at->frame_entry);
        is_entry = python->minor == 11 ? mark : mark >= FIRST_ENTRY_OWNER;
        /* In 3.11, throw() links in generators that keep the mark of their last run. The owner follows it. */
        if (python->minor == 11 && byte_at(python, frame + at->frame_entry + 1) == GENERATOR_OWNER)
            is_entry &= is_last_of_call;
        bool runs_code = python->minor == 11 || !is_entry;
        if (closes_cycle(&check, frame) || was_popped(python, state, frame) ||
            (runs_code && !append_frame(python, frame)))
            return PD_CHAIN_BROKEN;
        if (check.steps > PD_MOST_PYTHON_FRAMES)
            return PD_CHAIN_TOO_LONG;
        if (!is_entry)
            continue;
        if (at->thread_cframe && !is_last_of_call)
            return PD_CHAIN_BROKEN;
        append_anchor(python, cframe ? cframe : frame);
        cframe = outer;
    }
    /* A C call that has just begun may not have set its frame. greenlet adds a call that never has one. */
    uint64_t outer = cframe ? word_at(python, cframe + at->cframe_previous) : 0;
    bool has_more = outer && word_at(python, outer + at->cframe_frame);
    return is_entry && !has_more ? PD_CHAIN_WHOLE : PD_CHAIN_BROKEN;
}

static bool holds_gil(pd_python *python, const pd_thread_state *state)
{
    const pd_python_offsets *at = &python->offsets;
    uint64_t gil = at->runtime_gil ? python->runtime + at->runtime_gil
                                   : word_at(python, state->interpreter + at->interpreter_gil);
    return gil && int_at(python, gil + at->gil_locked) > 0 && word_at(python, gil + at->gil_holder) == state->address;
}

static bool is_unchanged(pd_python *python, const pd_thread_state *state)
{
    pd_thread_state now = read_state(python, state->address);
    return now.interpreter == state->interpreter && now.tid == state->tid;
}

/* A new interpreter or state goes at the head of its list. */
static bool has_same_heads(pd_python *python)
{
    const pd_python_offsets *at = &python->offsets;
    const pd_thread_state *first = python->states;
    return python->state_count && first->interpreter == first[python->state_count - 1].interpreter &&
           word_at(python, python->runtime + at->runtime_interpreters) == first->interpreter &&
           word_at(python, first->interpreter + at->interpreter_threads) == first->address;
}

static void copy_listed_chain(pd_python *python, pd_python_chain *chain)
{
    python->memory.has_failed = false;
    chain->start = python->text_size;
    chain->status = PD_CHAIN_WHOLE;
    chain->holds_gil = false;
    bool is_found = false;
    /* A thread has a state for each interpreter that it has entered. */
    for (size_t i = 0; i < python->state_count && chain->status == PD_CHAIN_WHOLE; i++) {
        const pd_thread_state *state = &python->states[i];
        if (state->tid != chain->tid || !is_unchanged(python, state))
            continue;
        is_found = true;
        chain->holds_gil |= holds_gil(python, state);
        chain->status = (python->minor <= 10 ? append_frame_objects : append_interpreter_frames)(python, state->address);
    }
    if (python->memory.has_failed || !(is_found || python->is_list_whole))
        chain->status = PD_CHAIN_BROKEN;
    else if (python->text_size > python->text_capacity)
        chain->status = PD_CHAIN_TOO_LONG;
    if (chain->status != PD_CHAIN_WHOLE)
        python->text_size = chain->start;
    chain->end = python->text_size;
}

void pd_python_copy_chain(pd_python *python, pd_python_chain *chain)
{
    pd_target_forget(&python->memory);
    /* Listing costs a read for each thread. A state that was freed since the last listing has no frames. */
    if (python->is_listed || has_same_heads(python)) {
        copy_listed_chain(python, chain);
        if (python->is_listed || chain->end > chain->start)
            return;
    }
    pd_python_list_threads(python);
    copy_listed_chain(python, chain);
}
