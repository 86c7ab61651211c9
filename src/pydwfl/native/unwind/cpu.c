#include "unwind/cpu.h"

void pd_translate(const pd_translator *translator, const uint64_t *sampled, pd_registers *registers)
{
    uint64_t known = 0;
    for (unsigned i = 0; i < translator->count; i++) {
        uint8_t slot = translator->slots[i];
        /* All ones is how a kernel reports a register that it had not saved. */
        if (slot != PD_NO_SLOT && (sampled[i] != UINT64_MAX || translator->keeps_all_ones)) {
            registers->values[slot] = sampled[i];
            known |= UINT64_C(1) << slot;
        }
    }
    registers->known = known;
    registers->pc = 0;
    for (unsigned i = 0; i < translator->pc_count && !registers->pc; i++)
        registers->pc = sampled[translator->pc_positions[i]];
}
