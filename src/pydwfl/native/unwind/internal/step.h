/* One step of a walk: replaying a rule, and the repairs that libdw's steps and replayed ones share. */
#pragma once
#include <string.h>

#include "unwind/walk.h"

typedef struct {
    uint64_t cfa;
    bool has_cfa;
    bool has_pc; /* the return address could be computed, though it may be zero */
} step_facts;

enum { STEP_IS_SOUND = -1 };

static inline uint64_t slot_bit(uint8_t slot)
{
    return slot < PD_SLOTS ? UINT64_C(1) << slot : 0;
}

static inline bool is_swapped(const pd_cpu *cpu)
{
    return cpu->big_endian != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
}

static inline uint64_t word_at(const pd_cpu *cpu, const uint8_t *bytes)
{
    bool swap = is_swapped(cpu);
    if (cpu->word_size == 8) {
        uint64_t word;
        memcpy(&word, bytes, sizeof word);
        return (swap ? __builtin_bswap64(word) : word) & cpu->address_mask;
    }
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return swap ? __builtin_bswap32(word) : word;
}

/* Whether the stack copy holds every word that a rule with this extent reads. */
static inline bool is_copied(const pd_memory *memory, uint64_t cfa, int32_t start, uint32_t size)
{
    uint64_t offset = cfa + (uint64_t)start - memory->start;
    return offset < memory->size && memory->size - offset >= size;
}

/* Evaluates one of a rule's values without a bounds check: `is_copied` must hold for the rule. */
static inline uint64_t value_in_frame(const pd_walk *walk, const pd_value *value, uint64_t cfa)
{
    uint64_t offset = cfa + (uint64_t)value->offset - walk->memory.start;
    return value->load ? word_at(walk->process.cpu, walk->memory.bytes + offset) : cfa;
}

/* Recovers what a rule needs and the frame lacks, before either kind of step. */
void step_prepare(pd_walk *walk, const pd_rule *rule);

/* Whether the CFA depends on a lost register or word, in a frame that pd_walk_seek_frame could recognise. */
bool step_can_seek_frame(const pd_walk *walk, const pd_rule *rule);

/* Fills `walk->caller` with just what libdw would compute for the rule. */
step_facts step_replay(pd_walk *walk, const pd_rule *rule);

/* Whether the replayed `walk->caller` is what libdw found. */
bool step_agrees(const pd_walk *walk, const pd_rule *rule, const pd_registers *by_libdw);

/* For an exact PC. One that is in no mapping either way is left whole, since it is what a crash shows. */
uint64_t step_strip_signature(const pd_walk *walk, uint64_t pc);

/* Repairs and checks `walk->caller`. Gives STEP_IS_SOUND, or why the stack ends here. */
int step_repair(pd_walk *walk, const pd_rule *rule, step_facts facts);

/* Makes the caller the current frame. */
void step_commit(pd_walk *walk);
