#include "records/batcher.h"

#include <stdlib.h>
#include <string.h>

#include "common/internal/prefetch.h"
#include "records/constants.h"
#include "records/internal/stitch.h"
#include "records/internal/survey.h"

enum { NEXT_RECORD, UNMAP_DATA, SELECT_SAMPLE, BEGIN_SAMPLE, WALK };
enum { GO_ON = -1 };
enum { SPACE_ONLY_ABI = 255 }; /* no sample has it, so it keys the contexts that hold only an address space */
enum { MMAP_PID = 8, MMAP_START = 16, MMAP_SIZE = 24, MMAP_OFFSET = 32 };
enum { KERNEL_FUNCTION_ALIGNMENT = 4 };
enum { BATCH_FRAMES = 1 << 17 };
enum { SAMPLE_BYTES_SOON_READ = 640 }; /* its fields and its innermost frames */
enum { SAMPLE_FIELD_BYTES = 384, PASSED_AHEAD = 4 }; /* samples that are passed over go by faster */

static uint64_t field(const pd_batcher *batcher, size_t offset, size_t size)
{
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | batcher->record.data[offset + (batcher->big_endian ? i : size - 1 - i)];
    return value;
}

void pd_batcher_forget_sites(pd_batcher *batcher)
{
    pd_sites *sites = batcher->walk->sites;
    free(sites->site_index.slots);
    sites->site_index = (pd_index){0};
    sites->count = batcher->use_count = batcher->sample_count = 0;
    pd_links_clear(&batcher->stitching.trial_links);
    memset(batcher->walk->fast_steps, 0, sizeof batcher->walk->fast_steps);
}

/* Ends the work on a record that is no sample. */
static int pass_on(pd_batcher *batcher, bool is_for_python)
{
    if (batcher->copy && !pd_copy_record(batcher->copy, batcher->records, &batcher->record, NULL))
        return PD_NO_MEMORY;
    return is_for_python || batcher->every_record ? PD_TAKE_RECORD : GO_ON;
}

/* Most mappings of a dwarf recording are data. Those matter only where they replace code. */
static int unmap_data(pd_batcher *batcher)
{
    int32_t pid = (int32_t)field(batcher, MMAP_PID, 4);
    batcher->thread = pd_contexts_intern(batcher->contexts, pid, pid, 0, SPACE_ONLY_ABI);
    if (!batcher->thread || !batcher->thread->is_filled)
        return batcher->thread ? PD_FILL_SPACE : PD_NO_MEMORY;
    uint64_t start = field(batcher, MMAP_START, 8);
    batcher->phase = NEXT_RECORD;
    if (!pd_space_unmap(batcher->thread->process.space, start, start + field(batcher, MMAP_SIZE, 8)))
        return PD_NO_MEMORY;
    return pass_on(batcher, false);
}

static bool add_group(pd_batcher *batcher)
{
    uint32_t count = batcher->group_size;
    if (!count)
        return true;
    batcher->group_size = 0;
    if (!batcher->row_count)
        batcher->walk->frames.count = 0;
    return pd_totals_add_group(batcher->totals, batcher->group, count, batcher->walk->frames.sites);
}

static bool add_to_totals(pd_batcher *batcher, const pd_row *row)
{
    uint32_t depth = row->end_frame - row->first_frame, context = row->thread * PD_ENDS + row->end;
    batcher->group[batcher->group_size++] = (pd_total){1, row->period, row->first_frame, depth, context};
    if (!batcher->timeline || !row->has_time)
        return batcher->group_size < PD_LARGEST_GROUP || add_group(batcher);
    return add_group(batcher) && pd_timeline_add(batcher->timeline, batcher->totals->latest, row->time, 1, row->period);
}

bool pd_batcher_finish_batch(pd_batcher *batcher)
{
    if (!stitch_from_later(batcher))
        return false;
    if (!batcher->totals)
        return true;
    for (uint32_t row = 0; row < batcher->row_count; row++)
        if (!add_to_totals(batcher, &batcher->rows[row]))
            return false;
    bool is_added = add_group(batcher);
    batcher->walk->frames.count = batcher->row_count = 0;
    return is_added;
}

static bool maps_user_data(const pd_record *record)
{
    bool is_user = (record->misc & PD_MISC_CPUMODE_MASK) == PD_MISC_USER;
    return is_user && record->misc & PD_MISC_MMAP_DATA && record->size >= MMAP_OFFSET;
}

static int accept_sample(pd_batcher *batcher, uint32_t event)
{
    batcher->has_sampled_in_time = true;
    if (batcher->cpus.count && !pd_ranges_hold(&batcher->cpus, (uint64_t)batcher->sample.cpu))
        return GO_ON;
    batcher->event = event;
    batcher->phase = BEGIN_SAMPLE;
    return batcher->sample.time >= batcher->deadline ? PD_MEET_DEADLINE : GO_ON;
}

static int select_sample(pd_batcher *batcher)
{
    const pd_record *record = &batcher->record;
    const pd_sample *sample = &batcher->sample;
    batcher->phase = NEXT_RECORD;
    if (sample->time > batcher->last_time)
        batcher->last_time = sample->time;
    if (sample->is_at_switch && batcher->off_cpu && !pd_off_cpu_hold(batcher->off_cpu, batcher->records, record, sample))
        return PD_NO_MEMORY;
    if (batcher->times.count && !pd_ranges_hold(&batcher->times, sample->time))
        return GO_ON;
    /* The next samples are likely to be of the same size. */
    if (batcher->is_others_share) {
        prefetch(record->data, PASSED_AHEAD * record->size - CACHE_LINE, SAMPLE_FIELD_BYTES);
    } else {
        prefetch(record->data, record->size, SAMPLE_BYTES_SOON_READ);
        prefetch(record->data, 2 * record->size - CACHE_LINE, 2 * CACHE_LINE);
    }
    return accept_sample(batcher, record->event);
}

/* Takes a held sample again, now weighing the time for which its thread has been switched out. */
static int resume(pd_batcher *batcher, const pd_record *held, uint64_t now)
{
    uint64_t period = pd_ranges_clip(&batcher->times, held->time, &now);
    if (!period || !pd_records_parse_sample(batcher->records, held, &batcher->sample))
        return GO_ON;
    batcher->sample.time = now;
    batcher->sample.period = period;
    batcher->off_cpu_samples++;
    return accept_sample(batcher, held->event | PD_OFF_CPU);
}

static int next_record(pd_batcher *batcher)
{
    pd_record *record = &batcher->record;
    const pd_record *held;
    if (!pd_records_next(batcher->records, record)) {
        if (batcher->input_has_ended && (held = pd_off_cpu_take_any(batcher->off_cpu)))
            return resume(batcher, held, batcher->latest_time);
        return add_group(batcher) ? PD_DONE : PD_NO_MEMORY;
    }
    if (batcher->off_cpu) {
        batcher->latest_time = record->time > batcher->latest_time ? record->time : batcher->latest_time;
        if ((held = pd_off_cpu_follow(batcher->off_cpu, batcher->records, record)))
            return resume(batcher, held, record->time);
    }
    switch (record->type) {
    case PD_RECORD_SAMPLE:
        if (!pd_records_parse_sample(batcher->records, record, &batcher->sample))
            return GO_ON;
        if (batcher->has_sampled)
            return select_sample(batcher);
        batcher->has_sampled = true;
        batcher->first_time = batcher->sample.time;
        batcher->phase = SELECT_SAMPLE;
        return PD_START_CLOCK;
    case PD_RECORD_MMAP:
    case PD_RECORD_MMAP2:
        batcher->map_timeouts += (record->misc & PD_MISC_MMAP_TIMEOUT) != 0;
        if (!maps_user_data(record))
            return pass_on(batcher, true);
        batcher->phase = UNMAP_DATA;
        return GO_ON;
    case PD_RECORD_LOST:
    case PD_RECORD_COMM:
    case PD_RECORD_FORK:
    case PD_RECORD_EXIT:
    case PD_RECORD_LOST_SAMPLES:
    case PD_RECORD_KSYMBOL:
        return pass_on(batcher, true);
    default:
        return pass_on(batcher, false);
    }
}

static uint32_t kernel_site(const pd_batcher *batcher, uint64_t address, pd_site_kind kind)
{
    const pd_mapping *changed = batcher->kernel->root ? pd_space_find(batcher->kernel, address) : NULL;
    return pd_sites_intern(batcher->walk->sites, changed ? changed->key : PD_MODULE_KERNEL, address, kind);
}

/* A kernel's chain does not mark where a trap stopped a function. At its first byte that matters: the same address
 * is returned to by a call that ends the function before it. The frame below tells the two apart. */
static int push_kernel_caller(pd_batcher *batcher, uint64_t pc)
{
    pd_walk *walk = batcher->walk;
    uint32_t site = kernel_site(batcher, pc - 1, PD_RECORDED_RETURN);
    if (site != PD_NO_SITE && pc % KERNEL_FUNCTION_ALIGNMENT == 0) {
        const pd_site *caller = &walk->sites->sites[site], *callee = &walk->sites->sites[walk->site];
        walk->caller_site = site;
        if (caller->follows_call == PD_UNASKED)
            return PD_CHECK_KERNEL_CALL;
        if (caller->follows_call == PD_NO && callee->takes_traps == PD_UNASKED)
            return PD_CHECK_TRAP_ENTRY;
        if (caller->follows_call == PD_NO && callee->takes_traps == PD_YES)
            site = kernel_site(batcher, pc, PD_ACTIVATION);
    }
    return pd_walk_push(walk, site, pc, PD_VIA_RECORDED) ? GO_ON : PD_NO_MEMORY;
}

static int push_kernel_frames(pd_batcher *batcher, const pd_sample *sample)
{
    uint32_t depth = sample->kernel_depth;
    if (!depth && !(sample->in_kernel && sample->has_ip))
        return GO_ON;
    uint64_t pc = depth ? sample->kernel_chain[0] : sample->ip;
    pd_via via = depth ? PD_VIA_RECORDED : PD_VIA_REGISTERS;
    int request = pd_walk_push(batcher->walk, kernel_site(batcher, pc, PD_ACTIVATION), pc, via) ? GO_ON : PD_NO_MEMORY;
    for (uint32_t i = 1; i < depth && request == GO_ON; i++)
        request = push_kernel_caller(batcher, sample->kernel_chain[i]);
    return request;
}

/* Starts the walk with the best that the sample has: a stack to unwind, a chain, registers, or only its IP. */
static void begin_user_frames(pd_walk *walk, const pd_thread_context *thread, const pd_sample *sample)
{
    bool has_user_ip = sample->has_ip && !sample->in_kernel, has_registers = false;
    walk->process = thread->process;
    walk->module = NULL; /* the last walk's may have been freed */
    if (thread->translator && sample->abi) {
        pd_translate(thread->translator, sample->registers, &walk->registers);
        if (!walk->registers.pc && has_user_ip)
            walk->registers.pc = sample->ip;
        has_registers = walk->registers.pc && walk->registers.known >> thread->process.cpu->sp & 1;
    }
    if (has_registers && (sample->stack_size || !sample->user_depth)) {
        uint64_t sp = walk->registers.values[thread->process.cpu->sp] & thread->process.cpu->address_mask;
        walk->memory = (pd_memory){.bytes = sample->stack, .start = sp, .size = sample->stack_size};
        pd_walk_begin(walk);
        if (sample->is_precise && (!has_user_ip || sample->ip == walk->registers.pc))
            walk->lag = thread->lag;
    } else if (sample->user_depth) {
        pd_walk_begin_chain(walk, sample->user_chain, sample->user_depth, sample->user_chain_is_exact);
        if (sample->is_precise && sample->user_chain_is_from_branches)
            walk->lag = thread->lag;
    } else {
        pd_walk_begin_leaf(walk, has_user_ip ? &sample->ip : NULL);
    }
}

static int begin_sample(pd_batcher *batcher)
{
    const pd_sample *sample = &batcher->sample;
    batcher->thread = pd_contexts_intern(batcher->contexts, sample->pid, sample->tid, batcher->event, sample->abi);
    if (!batcher->thread || !batcher->thread->is_filled)
        return batcher->thread ? PD_FILL_THREAD_CONTEXT : PD_NO_MEMORY;
    bool is_wanted = batcher->thread->is_selected && !(batcher->is_others_share && survey_passes_over(batcher));
    batcher->phase = is_wanted ? WALK : NEXT_RECORD;
    if (!is_wanted)
        return GO_ON;
    batcher->rows[batcher->row_count] = (pd_row){
        .time = sample->time,
        .period = sample->period,
        .thread = batcher->thread->number,
        .cpu = sample->cpu,
        .first_frame = (uint32_t)batcher->walk->frames.count,
        .has_time = sample->has_time,
    };
    int request = push_kernel_frames(batcher, sample);
    if (request != GO_ON) {
        batcher->walk->frames.count = batcher->rows[batcher->row_count].first_frame;
        batcher->phase = BEGIN_SAMPLE;
        return request;
    }
    batcher->first_user_frame = batcher->walk->frames.count;
    begin_user_frames(batcher->walk, batcher->thread, sample);
    return GO_ON;
}

void pd_batcher_clear(pd_batcher *batcher)
{
    free(batcher->uses);
    free(batcher->stitching.open);
    pd_links_clear(&batcher->stitching.trial_links);
}

/* The first sample of all is surveyed, so the timelines of all shares start together. */
static int leave_out(pd_batcher *batcher, const pd_row *row)
{
    if (batcher->timeline && row->has_time && batcher->timeline->start == UINT64_MAX)
        batcher->timeline->start = row->time;
    batcher->walk->frames.count = row->first_frame;
    return GO_ON;
}

static int finish_sample(pd_batcher *batcher)
{
    pd_walk *walk = batcher->walk;
    pd_request request = pd_walk_run(walk);
    if (request != PD_DONE)
        return request;
    if (batcher->thread->links && !stitch_from_earlier(batcher))
        return PD_NO_MEMORY;
    batcher->phase = NEXT_RECORD;
    pd_row *row = &batcher->rows[batcher->row_count];
    row->end_frame = (uint32_t)walk->frames.count;
    row->end = walk->end;
    if (!survey_sample(batcher, row))
        return PD_NO_MEMORY;
    if (batcher->is_others_share)
        return leave_out(batcher, row);
    batcher->samples_by_end[walk->end]++;
    if (walk->module && walk->module->end == walk->end)
        walk->module->stacks_cut++;
    if (batcher->copy && !pd_copy_record(batcher->copy, batcher->records, &batcher->record,
                                         &(pd_unwound){walk, row->first_frame, batcher->first_user_frame}))
        return PD_NO_MEMORY;
    if (batcher->thread->links && row->end == PD_TRUNCATED && !stitch_keep_open(batcher))
        return PD_NO_MEMORY;
    if (batcher->totals && !batcher->stitching.is_on)
        return add_to_totals(batcher, row) ? GO_ON : PD_NO_MEMORY;
    batcher->row_count++;
    bool is_full = batcher->row_count == PD_BATCH_ROWS || walk->frames.count >= BATCH_FRAMES;
    return is_full || batcher->every_record ? PD_TAKE_BATCH : GO_ON;
}

int pd_batcher_run(pd_batcher *batcher)
{
    static int (*const phases[])(pd_batcher *) = {next_record, unmap_data, select_sample, begin_sample, finish_sample};
    int request;
    while ((request = phases[batcher->phase](batcher)) == GO_ON)
        continue;
    return request;
}
