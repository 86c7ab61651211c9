#include "records/copy.h"

#include "common/internal/grow.h"
#include "records/internal/state.h"

enum { RECORDS_IN_A_ROUND = 1024 }; /* at its end, perf can process and free them */
enum { MISC_AT = 4, SIZE_AT = 6 };

typedef struct {
    uint8_t *at, *end;
    bool swapped;
} chain_writer;

void pd_copy_clear(pd_copy *copy)
{
    free(copy->bytes);
    free(copy->longer);
}

bool pd_gets_chain(const pd_layout *layout)
{
    return layout->sample_type & FIELD(STACK_USER) || (layout->sample_type & FIELD(CALLCHAIN) && layout->defers_callchain);
}

static void put_word(chain_writer *chain, uint64_t word)
{
    if (chain->end - chain->at >= WORD) {
        store64(chain->at, word, chain->swapped);
        chain->at += WORD;
    }
}

/* perf looks each address up as it is, so it must lie inside the call or the interrupted instruction. Our reader
 * adds one again, which must not be taken for the mode bit. */
static uint64_t caller_address(const pd_walk *walk, const pd_cpu *cpu, size_t frame)
{
    uint64_t pc = walk->frames.pcs[frame];
    if (walk->sites->sites[walk->frames.sites[frame]].kind != PD_ACTIVATION)
        return pc ? pc - 1 : 0;
    return cpu ? pc | (~cpu->pc_mask & 1) : pc;
}

static void put_chain(chain_writer *chain, const pd_unwound *stack)
{
    const pd_walk *walk = stack->walk;
    bool has_kernel_frames = stack->first < stack->first_user;
    if (has_kernel_frames)
        put_word(chain, CONTEXT(KERNEL));
    for (size_t frame = stack->first; frame < stack->first_user; frame++)
        put_word(chain, walk->frames.pcs[frame]);
    if (stack->first_user == walk->frames.count)
        return;
    put_word(chain, CONTEXT(USER));
    put_word(chain, walk->frames.pcs[stack->first_user]);
    /* Kernels that follow a back chain add the link register to it, for which perf drops slot 2 or 3. */
    bool has_back_chain = walk->process.cpu && walk->process.cpu->has_back_chain;
    if (has_back_chain && !has_kernel_frames && walk->frames.count - stack->first_user > 1) {
        put_word(chain, CONTEXT(USER));
        put_word(chain, CONTEXT(USER));
    }
    for (size_t frame = stack->first_user + 1; frame < walk->frames.count; frame++)
        put_word(chain, caller_address(walk, walk->process.cpu, frame));
}

static uint8_t *put_part(uint8_t *at, const pd_record *record, uint32_t start, uint32_t end)
{
    memcpy(at, record->data + start, end - start);
    return at + (end - start);
}

static uint8_t *put_sample(pd_copy *copy, const pd_records *records, const pd_record *record, const pd_unwound *stack)
{
    uint8_t *out = copy->bytes + copy->size;
    pd_fields fields;
    /* It was parsed before, so this fails only if the file has changed, which the stream then reports. */
    if (!pd_locate_fields(&records->layouts[record->event], records->swapped, record->data, record->size, &fields))
        return out;
    uint32_t between = fields.start[PD_FIELD_REGS_USER] - fields.end[PD_FIELD_CALLCHAIN];
    uint32_t after = between + record->size - fields.end[PD_FIELD_STACK_USER];
    uint8_t *length = put_part(out, record, 0, fields.start[PD_FIELD_CALLCHAIN]);
    chain_writer chain = {length + WORD, out + PD_LARGEST_RECORD - after, records->swapped};
    put_chain(&chain, stack);
    copy->latest = (pd_copied_chain){copy->size, (size_t)(length - copy->bytes), stack->walk->process.cpu};
    store64(length, (uint64_t)(chain.at - length) / WORD - 1, records->swapped);
    uint8_t *end = put_part(chain.at, record, fields.end[PD_FIELD_CALLCHAIN], fields.start[PD_FIELD_REGS_USER]);
    end = put_part(end, record, fields.end[PD_FIELD_STACK_USER], record->size);
    store16(out + SIZE_AT, (uint16_t)(end - out), records->swapped);
    return end;
}

static uint8_t *put_end_of_round(uint8_t *out, bool swapped)
{
    store32(out, PD_RECORD_FINISHED_ROUND, swapped);
    store16(out + MISC_AT, 0, swapped);
    store16(out + SIZE_AT, HEADER_SIZE, swapped);
    return out + HEADER_SIZE;
}

bool pd_copy_record(pd_copy *copy, const pd_records *records, const pd_record *record, const pd_unwound *stack)
{
    uint8_t *bytes = grown(copy->bytes, &copy->capacity, copy->size + UINT16_MAX + HEADER_SIZE, 1);
    if (!bytes)
        return false;
    copy->bytes = bytes;
    uint8_t *end = bytes + copy->size;
    copy->latest = (pd_copied_chain){0};
    if (stack && pd_gets_chain(&records->layouts[record->event]))
        end = put_sample(copy, records, record, stack);
    else if (record->type != PD_RECORD_CALLCHAIN_DEFERRED)
        end = put_part(end, record, 0, record->size);
    if (++copy->record_count % RECORDS_IN_A_ROUND == 0)
        end = put_end_of_round(end, records->swapped);
    copy->size = (size_t)(end - bytes);
    return true;
}

/* Carries the bytes up to `end` over to `longer`, and leaves `room` after them. */
static bool rewrite_up_to(pd_copy *copy, size_t end, size_t room)
{
    size_t size = end - copy->rewritten;
    uint8_t *longer = grown(copy->longer, &copy->longer_capacity, copy->longer_size + size + room, 1);
    if (!longer)
        return false;
    memcpy(longer + copy->longer_size, copy->bytes + copy->rewritten, size);
    copy->longer = longer;
    copy->longer_size += size;
    copy->rewritten = end;
    return true;
}

bool pd_copy_extend(pd_copy *copy, const pd_records *records, const pd_copied_chain *chain, const pd_walk *walk,
                    size_t first)
{
    if (!chain->length) /* the sample was copied as it was */
        return true;
    bool swapped = records->swapped;
    uint8_t *size_at = copy->bytes + chain->record + SIZE_AT, *length_at = copy->bytes + chain->length;
    size_t size = load16(size_at, swapped), length = load64(length_at, swapped);
    size_t room = (PD_LARGEST_RECORD - size) / WORD, added = walk->frames.count - first;
    added = added < room ? added : room;
    store16(size_at, (uint16_t)(size + added * WORD), swapped);
    store64(length_at, length + added, swapped);
    if (!rewrite_up_to(copy, chain->length + (1 + length) * WORD, added * WORD))
        return false;
    for (size_t frame = first; frame < first + added; frame++, copy->longer_size += WORD)
        store64(copy->longer + copy->longer_size, caller_address(walk, chain->cpu, frame), swapped);
    return true;
}

bool pd_copy_settle(pd_copy *copy)
{
    if (!copy->rewritten)
        return true;
    if (!rewrite_up_to(copy, copy->size, 0))
        return false;
    free(copy->bytes);
    *copy = (pd_copy){copy->longer, copy->longer_size, copy->longer_capacity, .record_count = copy->record_count};
    return true;
}
