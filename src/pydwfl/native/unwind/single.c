#define _GNU_SOURCE
#include "unwind/single.h"

#include <link.h>
#include <pthread.h>
#include <sys/uio.h>
#include <unistd.h>

#include "unwind/internal/step.h"

/* With no limit on its size, the first thread's stack is said to reach down to the next mapping. */
enum { DEEPEST_STACK = 1 << 28 };

static void begin(pd_single *single, const pd_process_view *process, pd_memory memory, size_t skipped_frames)
{
    pd_walk *walk = single->walk;
    single->sites_before = walk->sites->count;
    single->skipped_frames = skipped_frames;
    walk->process = *process;
    walk->memory = memory;
    walk->may_have_crashed = true;
    walk->frames.count = 0;
    pd_walk_begin(walk);
}

static uint8_t *append(uint8_t *to, const void *column, size_t first, size_t count, size_t item_size)
{
    return count ? mempcpy(to, (const uint8_t *)column + first * item_size, count * item_size) : to;
}

static void pack(pd_single *single)
{
    const pd_walk *walk = single->walk;
    const pd_frames *frames = &walk->frames;
    size_t first = single->skipped_frames, count = frames->count > first ? frames->count - first : 0;
    single->packed[0] = count = count < walk->max_depth ? count : walk->max_depth;
    single->packed[1] = walk->end;
    single->packed[2] = walk->sites->count != single->sites_before;
    uint8_t *to = (uint8_t *)(single->packed + PD_PACKED_HEADER_WORDS);
    to = append(to, frames->pcs, first, count, sizeof *frames->pcs);
    to = append(to, frames->sps, first, count, sizeof *frames->sps);
    to = append(to, frames->sites, first, count, sizeof *frames->sites);
    append(to, frames->vias, first, count, sizeof *frames->vias);
}

pd_request pd_single_resume(pd_single *single)
{
    pd_request request = pd_walk_run(single->walk);
    if (request == PD_DONE)
        pack(single);
    return request;
}

static pd_request walk_sample(pd_single *single, const pd_process_view *process, const pd_translator *translator,
                              const uint8_t *values, pd_memory memory)
{
    uint64_t aligned[PD_SLOTS];
    memcpy(aligned, values, translator->count * sizeof *aligned);
    pd_translate(translator, aligned, &single->walk->registers);
    begin(single, process, memory, 0);
    return pd_single_resume(single);
}

pd_request pd_single_copy(pd_single *single, const pd_process_view *process, const pd_translator *translator,
                          const uint8_t *values, uint64_t start, const uint8_t *bytes, size_t size)
{
    return walk_sample(single, process, translator, values, (pd_memory){.bytes = bytes, .start = start, .size = size});
}

pd_request pd_single_memory(pd_single *single, const pd_process_view *process, const pd_translator *translator,
                            const uint8_t *values, bool (*read_word)(void *, uint64_t, uint64_t *), void *context)
{
    return walk_sample(single, process, translator, values, (pd_memory){.read_word = read_word, .context = context});
}

/* Through the kernel, so that a wrong address is no crash. Gives how many bytes there were. */
static size_t copy_own_memory(uint64_t address, void *bytes, size_t size)
{
    struct iovec here = {bytes, size}, there = {(void *)(uintptr_t)address, size};
    ssize_t copied = process_vm_readv(getpid(), &here, 1, &there, 1, 0);
    return copied < 0 ? 0 : (size_t)copied;
}

static bool read_own_word(void *context, uint64_t address, uint64_t *word)
{
    const pd_cpu *cpu = ((const pd_walk *)context)->process.cpu;
    uint8_t bytes[sizeof *word] = {0};
    bool is_read = copy_own_memory(address, bytes, cpu->word_size) == cpu->word_size;
    *word = word_at(cpu, bytes);
    return is_read;
}

/* How much of the thread's own stack lies above `sp`; 0 if that is on another, such as a fiber's. */
static size_t stack_above(uintptr_t sp)
{
    static __thread void *start;
    static __thread size_t size;
    pthread_attr_t attributes;
    if (!size && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &start, &size);
        pthread_attr_destroy(&attributes);
    }
    size_t above = (uintptr_t)start + size - sp;
    return above <= size && above <= DEEPEST_STACK ? above : 0;
}

static void set_register(pd_registers *registers, uint8_t slot, uintptr_t value)
{
    if (slot != PD_NO_SLOT)
        registers->values[slot] = value;
    registers->known |= slot_bit(slot);
}

/* The caller's PC and SP, as they will be once this has returned. */
__attribute__((noinline)) static void note_caller(const pd_cpu *cpu, pd_registers *registers)
{
    registers->pc = (uintptr_t)__builtin_extract_return_addr(__builtin_return_address(0));
    set_register(registers, cpu->sp, (uintptr_t)__builtin_dwarf_cfa() - cpu->cfa_above_sp);
}

/* This saves every callee-saved register in its frame, where its CFI finds them, so no CPU needs code of its own. */
__attribute__((noinline)) pd_request pd_single_own_thread(pd_single *single, const pd_process_view *process)
{
    __builtin_unwind_init();
    pd_walk *walk = single->walk;
    walk->registers.known = 0;
    set_register(&walk->registers, process->cpu->frame_pointer, (uintptr_t)__builtin_frame_address(0));
    note_caller(process->cpu, &walk->registers);

    uintptr_t sp = (uintptr_t)walk->registers.values[process->cpu->sp];
    pd_memory memory = {(const uint8_t *)sp, sp, stack_above(sp), read_own_word, walk};
    if (!memory.size) {
        memory.bytes = single->own_copy;
        memory.size = copy_own_memory(sp, single->own_copy, PD_OWN_COPY_BYTES);
    }
    begin(single, process, memory, PD_OWN_FRAMES);
    pd_request request = pd_single_resume(single);
    if (request != PD_DONE && memory.bytes != single->own_copy) { /* the innermost frames are about to go */
        walk->memory.size = memory.size < PD_OWN_COPY_BYTES ? memory.size : PD_OWN_COPY_BYTES;
        walk->memory.bytes = memcpy(single->own_copy, memory.bytes, walk->memory.size);
    }
    return request;
}

static int count_changes(struct dl_phdr_info *info, size_t size, void *changes)
{
    (void)size;
    *(uint64_t *)changes = (uint64_t)info->dlpi_subs << 32 | (uint32_t)info->dlpi_adds;
    return 1;
}

uint64_t pd_loader_changes(void)
{
    uint64_t changes = 0;
    dl_iterate_phdr(count_changes, &changes);
    return changes;
}
