/* Reads from a sample what unwinding needs. */
#include "records/internal/state.h"

enum { WIDEST_REGISTER_ABI = 2 };

typedef struct {
    pd_records *records;
    const pd_layout *layout;
    const uint8_t *data;
    pd_fields *fields;
    pd_sample *sample;
} parser;

/* The start of a field, or NULL if the sample lacks it. */
static const uint8_t *field_at(const parser *p, pd_field field)
{
    return p->layout->sample_type >> field & 1 ? p->data + p->fields->start[field] : NULL;
}

static uint64_t word_at(const parser *p, const uint8_t *at)
{
    return load64(at, p->records->swapped);
}

static void read_task(const parser *p, const uint8_t *at)
{
    p->sample->pid = (int32_t)load32(at, p->records->swapped);
    p->sample->tid = (int32_t)load32(at + 4, p->records->swapped);
}

static void read_scalars(const parser *p)
{
    pd_sample *sample = p->sample;
    const uint8_t *at;
    if ((at = field_at(p, PD_FIELD_IP))) {
        sample->ip = word_at(p, at);
        sample->has_ip = !sample->in_guest;
    }
    if ((at = field_at(p, PD_FIELD_TID)))
        read_task(p, at);
    if ((at = field_at(p, PD_FIELD_TIME))) {
        sample->time = word_at(p, at);
        sample->has_time = true;
    }
    if ((at = field_at(p, PD_FIELD_CPU)))
        sample->cpu = (int32_t)load32(at, p->records->swapped);
    at = field_at(p, PD_FIELD_PERIOD);
    sample->period = at ? word_at(p, at) : p->layout->period;
}

/* Sorts addresses into the kernel's and the user's. Returns a pointer to the cookie if the rest was deferred. */
static const uint8_t *add_addresses(const parser *p, const uint8_t *at, uint64_t count, uint64_t context)
{
    for (; count; count--, at += WORD) {
        uint64_t address = word_at(p, at);
        if (address >= CONTEXT(LOWEST) && context != CONTEXT(DEFERRED))
            context = address;
        else if (context == CONTEXT(KERNEL))
            p->records->kernel_chain[p->sample->kernel_depth++] = address;
        else if (context == CONTEXT(USER))
            p->records->user_chain[p->sample->user_depth++] = address;
        else if (context == CONTEXT(DEFERRED))
            return at;
    }
    return NULL;
}

static void read_chain(const parser *p, const uint8_t *at)
{
    const pd_sample *sample = p->sample;
    uint64_t context = sample->in_guest ? CONTEXT(GUEST) : sample->in_kernel ? CONTEXT(KERNEL) : CONTEXT(USER);
    const uint8_t *cookie = add_addresses(p, at + WORD, word_at(p, at), context);
    const deferred_chain *rest =
        cookie ? pd_find_deferred_chain(p->records, sample->tid, word_at(p, cookie)) : NULL;
    if (rest)
        add_addresses(p, rest->addresses, rest->depth, CONTEXT(USER));
    if (p->layout->callers_are_one_less)
        for (uint32_t i = 1; i < sample->user_depth; i++)
            p->records->user_chain[i]++;
}

/* The CPU's own record of the calls in progress, which replaces the frame-pointer chain. */
static void read_branch_call_stack(const parser *p, const uint8_t *at)
{
    pd_sample *sample = p->sample;
    uint64_t *chain = p->records->user_chain;
    uint64_t count = word_at(p, at);
    const uint8_t *branch = at + WORD + words_for(p->layout->branch_sample_type & PD_BRANCH_HW_INDEX);
    if (sample->has_ip && !sample->in_kernel)
        chain[0] = sample->ip; /* the other chain starts at the interrupt, which may be in another function */
    else if (!sample->user_depth && count)
        chain[0] = word_at(p, branch + WORD); /* where the last call went */
    else if (!sample->user_depth)
        return;
    if (sample->is_precise && count && word_at(p, branch) == chain[0]) { /* the sampled instruction is that call */
        count--;
        branch += BRANCH_SIZE;
    }
    sample->user_depth = 1;
    sample->user_chain_is_exact = sample->user_chain_is_from_branches = true;
    for (; count; count--, branch += BRANCH_SIZE)
        chain[sample->user_depth++] = word_at(p, branch);
}

/* A BPF program writes these for another task: its ids, the time it slept, and its chain. */
static bool read_off_cpu(const parser *p, const uint8_t *raw)
{
    pd_sample *sample = p->sample;
    uint32_t words = load32(raw, p->records->swapped) / WORD;
    const uint8_t *at = raw + 4;
    if (words < 3 || word_at(p, at + 2 * WORD) > words - 3)
        return false;
    read_task(p, at);
    sample->period = word_at(p, at + WORD);
    add_addresses(p, at + 3 * WORD, word_at(p, at + 2 * WORD), CONTEXT(USER));
    sample->in_kernel = false;
    sample->has_ip = sample->user_depth > 0;
    sample->ip = sample->has_ip ? sample->user_chain[0] : 0;
    return true;
}

static bool read_registers(const parser *p, const uint8_t *at)
{
    uint64_t abi = word_at(p, at);
    uint64_t *values = p->records->registers;
    size_t count = (p->fields->end[PD_FIELD_REGS_USER] - p->fields->start[PD_FIELD_REGS_USER]) / WORD - 1;
    memcpy(values, at + WORD, count * WORD);
    for (size_t i = 0; p->records->swapped && i < count; i++)
        values[i] = __builtin_bswap64(values[i]);
    p->sample->abi = (uint32_t)abi;
    return abi <= WIDEST_REGISTER_ABI;
}

static bool read_stack(const parser *p, const uint8_t *at)
{
    uint64_t size = word_at(p, at);
    uint64_t valid = size ? word_at(p, at + WORD + size) : 0;
    p->sample->stack = at + WORD;
    p->sample->stack_size = !valid && p->records->from_simpleperf ? size : valid;
    p->sample->stack_is_short = p->sample->stack_size < size;
    return valid <= size;
}

static bool parse(parser *p, const pd_record *record)
{
    if (!pd_locate_fields(p->layout, p->records->swapped, record->data, record->size, p->fields))
        return false;
    read_scalars(p);
    p->sample->is_at_switch = p->layout->samples_switches;
    const uint8_t *at;
    if (p->layout->is_off_cpu && (at = field_at(p, PD_FIELD_RAW)))
        return read_off_cpu(p, at);
    if ((at = field_at(p, PD_FIELD_CALLCHAIN)))
        read_chain(p, at);
    if (p->layout->branch_sample_type & PD_BRANCH_CALL_STACK && !p->sample->in_guest &&
        (at = field_at(p, PD_FIELD_BRANCH_STACK)))
        read_branch_call_stack(p, at);
    if ((at = field_at(p, PD_FIELD_REGS_USER)) && !read_registers(p, at))
        return false;
    return !(at = field_at(p, PD_FIELD_STACK_USER)) || read_stack(p, at);
}

bool pd_records_parse_sample(pd_records *records, const pd_record *record, pd_sample *sample)
{
    unsigned mode = record->misc & PD_MISC_CPUMODE_MASK;
    bool in_guest = mode == PD_MISC_HYPERVISOR || mode == PD_MISC_GUEST_KERNEL || mode == PD_MISC_GUEST_USER;
    *sample = (pd_sample){
        .pid = -1,
        .tid = -1,
        .cpu = -1,
        .in_kernel = in_guest || mode == PD_MISC_KERNEL,
        .in_guest = in_guest,
        .is_precise = mode == PD_MISC_USER && record->misc & PD_MISC_EXACT_IP,
        .kernel_chain = records->kernel_chain,
        .user_chain = records->user_chain,
        .user_chain_is_exact = records->from_simpleperf,
        .registers = records->registers,
        .stack = record->data,
    };
    if (record->event < records->event_count) {
        const pd_layout *layout = &records->layouts[record->event];
        pd_fields fields;
        parser p = {.records = records, .layout = layout, .data = record->data, .fields = &fields, .sample = sample};
        if (parse(&p, record))
            return true;
    }
    if (!records->progress.malformed_samples++)
        records->progress.first_malformed_offset = record->offset;
    return false;
}
