/* The common A32 and Thumb instructions. This may know less than pydwfl.arch.arm.decoder, but never anything else. */
#include "unwind/instruction.h"

enum { FP = 11, SP = 13, LR = 14, PC = 15, ALWAYS = 14 };
enum { UP_AFTER = 1, DOWN_BEFORE = 2 };
enum { LOADS = 1, BEFORE = 2, UPDATES = 4, PARTIAL = 8 /* less than a word */ };
enum { IT_REACH = 18, LONGEST_RUN = 16, LOOK_BACK = 2 * (IT_REACH + LONGEST_RUN) };

static uint32_t bits(uint32_t word, int lowest, int count)
{
    return word >> lowest & ((UINT32_C(1) << count) - 1);
}

static int32_t as_signed(uint32_t value, int count)
{
    return (int32_t)(value << (32 - count)) >> (32 - count);
}

static uint32_t half_at(const uint8_t *code)
{
    return code[0] | (uint32_t)code[1] << 8;
}

static int thumb_size(const uint8_t *code)
{
    return half_at(code) >= 0xe800 ? 4 : 2;
}

static void move(pd_instruction *out, uint32_t slot, uint32_t base, int64_t offset)
{
    out->writes[out->write_count++] = (pd_value){.offset = offset, .base = (uint8_t)base, .slot = (uint8_t)slot};
}

static void forget(pd_instruction *out, uint32_t slot)
{
    move(out, slot, PD_NO_SLOT, 0);
}

static void jump(pd_instruction *out, int32_t distance, bool is_conditional)
{
    out->flow = PD_FLOW_JUMP;
    out->target += (uint64_t)distance;
    out->is_conditional = is_conditional;
}

/* One register's part in a load or store, without the update of the base. */
static void access(pd_instruction *out, uint32_t slot, uint32_t base, int64_t offset, uint32_t how)
{
    pd_value value = {.offset = how & BEFORE ? offset : 0, .base = (uint8_t)base, .slot = (uint8_t)slot, .load = true};
    if (base != PC && !(how & PARTIAL))
        *(how & LOADS ? &out->writes[out->write_count++] : &out->stores[out->store_count++]) = value;
    else if (how & LOADS)
        forget(out, slot);
}

static void single(pd_instruction *out, uint32_t slot, uint32_t base, int64_t offset, uint32_t how)
{
    access(out, slot, base, offset, how);
    if (how & UPDATES)
        move(out, base, base, offset);
}

static void pair(pd_instruction *out, uint32_t first, uint32_t second, uint32_t base, int64_t offset, uint32_t how)
{
    access(out, second, base, (how & BEFORE ? offset : 0) + 4, how | BEFORE);
    single(out, first, base, offset, how);
}

/* ldm and stm. The directions are: down after, up after, down before, up before. */
static void several(pd_instruction *out, uint32_t mask, uint32_t base, uint32_t direction, bool updates, bool loads)
{
    int size = 4 * __builtin_popcount(mask), at = (int[]){4 - size, 0, -size, 4}[direction];
    for (uint32_t rest = mask; rest; rest &= rest - 1, at += 4)
        access(out, (uint32_t)__builtin_ctz(rest), base, at, loads | BEFORE);
    if (updates && !(loads && mask >> base & 1))
        move(out, base, base, direction & 1 ? size : -size);
    if (base == PC)
        out->flow = PD_FLOW_UNKNOWN;
}

/* Floating point, mostly. */
static void coprocessor(pd_instruction *out, uint32_t word)
{
    uint32_t base = bits(word, 16, 4), slot = bits(word, 12, 4), size = 4 * bits(word, 0, 8);
    if (bits(word, 25, 1)) {
        if ((word & 0x01100010) == 0x00100010 && slot != PC)
            forget(out, slot);
    } else if (bits(word, 20, 5) == 5) {
        forget(out, slot);
        forget(out, base);
    } else if (bits(word, 21, 1)) {
        move(out, base, base, bits(word, 23, 1) ? size : -(int64_t)size);
    }
}

static void vector_transfer(pd_instruction *out, uint32_t word)
{
    if (!bits(word, 20, 1) && (word & 15) != PC) /* else a preload, or one that leaves its base */
        forget(out, bits(word, 16, 4));
}

static void thumb_miscellany(pd_instruction *out, uint32_t half)
{
    if (half >> 8 == 0xb0)
        move(out, SP, SP, (half & 0x80 ? -4 : 4) * (int)(half & 0x7f));
    else if ((half & 0xf500) == 0xb100) /* cbz, cbnz */
        jump(out, (int32_t)(bits(half, 9, 1) << 6 | bits(half, 3, 5) << 1), true);
    else if ((half & 0xfe00) == 0xb400)
        several(out, (half & 0xff) | bits(half, 8, 1) << LR, SP, DOWN_BEFORE, true, false);
    else if ((half & 0xfe00) == 0xbc00)
        several(out, (half & 0xff) | bits(half, 8, 1) << PC, SP, UP_AFTER, true, true);
    else if (half >> 8 == 0xb2 || half >> 8 == 0xba)
        forget(out, half & 7);
    else if (half >> 8 != 0xbf) /* it, and hints */
        out->flow = PD_FLOW_UNKNOWN;
}

static void thumb_narrow(pd_instruction *out, uint32_t half)
{
    uint32_t group = half >> 11, low = half & 7, high = bits(half, 8, 3), any = bits(half, 7, 1) << 3 | low;
    int byte = half & 0xff;
    if (half == 0 || half >> 9 == 0xde >> 1 || half == 0x4778) /* padding, udf, svc, bx pc */
        out->flow = PD_FLOW_UNKNOWN;
    else if (group == 5 || half >> 8 == 0x45 || (half >> 8 == 0x42 && bits(half, 6, 2) != 1))
        return; /* comparisons */
    else if (group < 4 || half >> 10 == 0x10)
        forget(out, low);
    else if (group == 4 || group == 9 || group == 20)
        forget(out, high);
    else if (group < 8)
        move(out, high, high, group == 6 ? byte : -byte);
    else if (half >> 8 == 0x44)
        forget(out, any);
    else if (half >> 7 == 0x4780 >> 7)
        out->flow = PD_FLOW_CALL;
    else if (group == 8) /* mov, bx */
        move(out, high == 7 ? PC : any, bits(half, 3, 4), 0);
    else if (group < 18)
        single(out, low, bits(half, 3, 3), 4 * bits(half, 6, 5),
               ((group & 1) | (half >> 9 == 0x2b)) | BEFORE | (group >> 1 == 6 ? 0 : PARTIAL));
    else if (group < 20)
        single(out, high, SP, 4 * byte, (group & 1) | BEFORE);
    else if (group == 21)
        move(out, high, SP, 4 * byte);
    else if (group < 24)
        thumb_miscellany(out, half);
    else if (group < 26)
        several(out, (uint32_t)byte, high, UP_AFTER, true, group & 1);
    else
        jump(out, 2 * as_signed(half, group == 28 ? 11 : 8), group != 28);
}

static void thumb_control(pd_instruction *out, uint32_t word)
{
    uint32_t sign = bits(word, 26, 1), j1 = bits(word, 13, 1), j2 = bits(word, 11, 1), low = bits(word, 0, 11) << 1;
    uint32_t far = sign << 24 | (uint32_t)(j1 == sign) << 23 | (uint32_t)(j2 == sign) << 22 | bits(word, 16, 10) << 12;
    if (word & 0x4000) /* an odd blx is undefined, and the other is also A32's nop, which makecontext plants */
        out->flow = (word & 0x1001) == 1 || word == 0xf000e320 ? PD_FLOW_UNKNOWN : PD_FLOW_CALL;
    else if (word & 0x1000)
        jump(out, as_signed(far | low, 25), false);
    else if (bits(word, 23, 3) != 7)
        jump(out, as_signed(sign << 20 | j2 << 19 | j1 << 18 | bits(word, 16, 6) << 12 | low, 21), true);
    else if (word >> 16 != 0xf3af && word >> 16 != 0xf3bf) /* hints and barriers */
        out->flow = PD_FLOW_UNKNOWN;
}

static void thumb_with_immediate(pd_instruction *out, uint32_t word)
{
    uint32_t slot = bits(word, 8, 4), field = bits(word, 26, 1) << 11 | bits(word, 12, 3) << 8 | (word & 0xff);
    bool is_plain = bits(word, 25, 1);
    uint32_t operation = is_plain ? bits(word, 20, 5) : bits(word, 21, 4), value = field;
    bool adds = operation == (is_plain ? 0 : 8), subtracts = operation == (is_plain ? 10 : 13);
    if (!is_plain && field >= 0x400)
        value = (0x80 | (field & 0x7f)) << (32 - (field >> 7));
    if ((adds || subtracts) && (is_plain || field < 0x100 || field >= 0x400))
        move(out, slot, bits(word, 16, 4), (int32_t)(adds ? value : -value));
    else
        forget(out, slot);
}

static void thumb_single(pd_instruction *out, uint32_t word)
{
    uint32_t base = bits(word, 16, 4), slot = bits(word, 12, 4);
    uint32_t how = bits(word, 20, 1) | (bits(word, 21, 2) == 2 ? 0 : PARTIAL);
    int byte = word & 0xff;
    if (slot == PC && how & PARTIAL) /* a preload */
        return;
    if (bits(word, 23, 1) || base == PC)
        single(out, slot, base, word & 0xfff, how | BEFORE);
    else if (!(word & 0x800)) /* the offset is in a register */
        single(out, slot, base, 0, how | PARTIAL);
    else
        single(out, slot, base, word & 0x200 ? byte : -byte,
               how | (word & 0x400 ? BEFORE : 0) | (word & 0x100 ? UPDATES : 0));
}

/* `word` has the first half on top. */
static void thumb_wide(pd_instruction *out, uint32_t word)
{
    uint32_t first = word >> 16, base = first & 15, slot = bits(word, 8, 4), loads = bits(first, 4, 1);
    if (first >> 11 == 0x1e && word & 0x8000) {
        thumb_control(out, word);
    } else if ((first & 0xec00) == 0xec00) {
        if ((first & 0x300) != 0x300)
            coprocessor(out, word);
    } else if ((first & 0xfe40) == 0xe800) {
        several(out, word & 0xffff, base, bits(first, 7, 2), bits(first, 5, 1), loads);
    } else if ((first & 0xfe40) == 0xe840 && first & 0x120) {
        pair(out, bits(word, 12, 4), slot, base, (first & 0x80 ? 4 : -4) * (int)(word & 0xff),
             loads | (first & 0x100 ? BEFORE : 0) | (first & 0x20 ? UPDATES : 0));
    } else if ((word & 0xfff000e0) == 0xe8d00000) { /* tbb, tbh */
        forget(out, PC);
    } else if ((first & 0xffe0) == 0xe840 && (word & 0xf000) != 0xf000 && (loads ? slot == PC : slot != PC)) {
        forget(out, loads ? bits(word, 12, 4) : slot); /* ldrex, strex */
    } else if ((first & 0xfe40) == 0xe840) {
        out->flow = PD_FLOW_UNKNOWN;
    } else if ((first & 0xff10) == 0xf900) {
        vector_transfer(out, word);
    } else if ((first & 0xfe00) == 0xf800) {
        thumb_single(out, word);
    } else if (slot != PC && first >> 11 == 0x1e) {
        thumb_with_immediate(out, word);
    } else if (slot != PC) { /* else a comparison */
        forget(out, slot);
        if ((first & 0xff80) == 0xfb80 && bits(word, 12, 4) != PC) /* a long product */
            forget(out, bits(word, 12, 4));
    }
}

/* With `is_indexed`, the offset is in a register. */
static void a32_transfer(pd_instruction *out, uint32_t word, bool is_indexed, int offset, uint32_t how, bool is_pair)
{
    uint32_t base = bits(word, 16, 4), slot = bits(word, 12, 4);
    bool updates = !bits(word, 24, 1) || bits(word, 21, 1);
    how |= (bits(word, 24, 1) ? BEFORE : 0) | (is_indexed ? PARTIAL : updates ? UPDATES : 0);
    offset = bits(word, 23, 1) ? offset : -offset;
    if (is_pair)
        pair(out, slot, slot | 1, base, offset, how);
    else
        single(out, slot, base, offset, how);
    if (is_indexed && updates)
        forget(out, base);
}

static void a32_arithmetic(pd_instruction *out, uint32_t word)
{
    uint32_t operation = bits(word, 21, 4), slot = bits(word, 12, 4), rotation = 2 * bits(word, 8, 4);
    uint32_t value = (word & 0xff) >> rotation | (word & 0xff) << (-rotation & 31);
    bool has_immediate = bits(word, 25, 1);
    if (operation >> 2 == 2 && (bits(word, 20, 1) || (has_immediate && operation & 1)))
        return; /* comparisons and hints */
    if (operation >> 2 == 2 && !has_immediate && (word & 0x0ff000f0) != 0x01600010) /* all but clz */
        out->flow = PD_FLOW_UNKNOWN;
    else if (has_immediate && (operation == 2 || operation == 4))
        move(out, slot, bits(word, 16, 4), (int32_t)(operation == 4 ? value : -value));
    else if (!has_immediate && operation == 13 && !(word & 0xff0))
        move(out, slot, word & 15, 0);
    else
        forget(out, slot);
}

static void a32(pd_instruction *out, uint32_t word)
{
    uint32_t group = bits(word, 25, 3), loads = bits(word, 20, 1);
    bool is_pair = !loads && word & 0x40, is_extra = group == 0 && (word & 0x90) == 0x90;
    if (word >> 28 == 15 && group < 4) { /* vectors, hints and barriers */
        if (word >> 24 == 0xf4)
            vector_transfer(out, word);
    } else if (word >> 28 == 15 || word == 0 || bits(word, 24, 4) == 15 || (word & 0x0ff000f0) == 0x07f000f0 ||
        (is_extra && (word & 0x01000060) == 0x01000000)) { /* also padding, svc, udf and exclusive accesses */
        out->flow = word >> 25 == 0x7d ? PD_FLOW_CALL : PD_FLOW_UNKNOWN;
    } else if (bits(word, 24, 4) == 11 || (word & 0x0ffffff0) == 0x012fff30) {
        out->flow = PD_FLOW_CALL;
    } else if (group == 5) {
        jump(out, 4 * as_signed(word, 24), false);
    } else if ((word & 0x0ffffff0) == 0x012fff10) {
        move(out, PC, word & 15, 0);
    } else if (is_extra && word & 0x60) { /* halves and pairs */
        a32_transfer(out, word, !bits(word, 22, 1), (int)(bits(word, 8, 4) << 4 | (word & 15)),
                     is_pair ? !(word & 0x20) : loads | PARTIAL, is_pair);
    } else if (is_extra) { /* products */
        forget(out, bits(word, 16, 4));
        if (bits(word, 21, 3) >= 2 && bits(word, 21, 3) != 3)
            forget(out, bits(word, 12, 4));
    } else if (group < 2) {
        a32_arithmetic(out, word);
    } else if (group == 3 && word & 0x10) { /* media instructions, of which the products write the upper field */
        if (bits(word, 23, 2) == 2 || bits(word, 20, 5) == 0x18)
            out->flow = PD_FLOW_UNKNOWN;
        forget(out, bits(word, 12, 4));
    } else if (group < 4) {
        a32_transfer(out, word, group == 3, word & 0xfff, loads | (bits(word, 22, 1) ? PARTIAL : 0), false);
    } else if (group == 4) {
        several(out, word & 0xffff, bits(word, 16, 4), bits(word, 23, 2), bits(word, 21, 1), loads);
    } else {
        coprocessor(out, word);
    }
}

static const pd_value *write_of(const pd_instruction *instruction, int slot)
{
    for (int i = 0; i < instruction->write_count; i++)
        if (instruction->writes[i].slot == slot)
            return &instruction->writes[i];
    return NULL;
}

static void decode_unconditional(const uint8_t *code, uint64_t address, pd_instruction *out)
{
    uint32_t first = half_at(code), second = half_at(code + 2);
    out->flow = PD_FLOW_NEXT;
    out->size = address & 1 ? (uint8_t)thumb_size(code) : 4;
    out->is_conditional = false;
    out->write_count = out->store_count = 0;
    out->target = address + (address & 1 ? 4 : 8);
    if (!(address & 1))
        a32(out, second << 16 | first);
    else if (out->size == 4)
        thumb_wide(out, first << 16 | second);
    else
        thumb_narrow(out, first);

    for (const pd_value *write = out->writes; write < out->writes + out->write_count; write++)
        if (write_of(out, write->slot) != write) /* a second write is unpredictable */
            out->flow = PD_FLOW_UNKNOWN;
    const pd_value *pc = write_of(out, PC);
    if (pc && out->flow == PD_FLOW_NEXT) {
        /* A single word taken from the frame and left there is a computed goto's target. */
        bool pops = pc->load && (pc->base == SP || pc->base == FP) && out->write_count > 1;
        bool ends_switch = address & 1 && (half_at(code - 2) & 0xff87) == 0x4486; /* it follows `add lr, r` */
        bool uses_link = !pc->load && pc->base == LR && !pc->offset && !ends_switch;
        out->flow = pops || uses_link ? PD_FLOW_RETURN : PD_FLOW_COMPUTED_JUMP;
    }
}

/* An address starts an instruction unless an odd run of first halves precedes it. */
static bool starts_instruction(const uint8_t *code)
{
    int run = 0;
    while (run < LONGEST_RUN && thumb_size(code - 2 * run - 2) == 4)
        run++;
    return run % 2 == 0;
}

static bool is_it(const uint8_t *code)
{
    return code[1] == 0xbf && code[0] & 15;
}

/* The first instruction of the block that holds this one, or that this `it` directly follows; else null. */
static const uint8_t *it_block(const uint8_t *code)
{
    for (const uint8_t *first = code; first > code - IT_REACH; first -= 2) {
        if (!is_it(first - 2) || !starts_instruction(first - 2))
            continue;
        const uint8_t *at = first;
        for (int left = 3 + is_it(code) - __builtin_ctz(first[-2]); left && at < code; left--)
            at += thumb_size(at);
        return at == code ? first : NULL;
    }
    return NULL;
}

/* The first of the conditional instructions that run up to this one; null if this one is unconditional. */
static const uint8_t *conditional_run(const uint8_t *code, bool is_thumb)
{
    const uint8_t *first = code;
    if (!is_thumb) {
        while (first > code - 16 && first[-1] >> 4 < ALWAYS)
            first -= 4;
        return code[3] >> 4 < ALWAYS ? first : NULL;
    }
    first = it_block(code);
    const uint8_t *earlier = first ? it_block(first - 2) : NULL;
    return earlier ? earlier : first;
}

void pd_decode_arm(const uint8_t *code, uint64_t start, uint64_t end, uint64_t address, pd_instruction *out)
{
    uint64_t plain = address & ~UINT64_C(1);
    out->flow = PD_FLOW_UNKNOWN;
    if (plain < start || plain - start < LOOK_BACK || plain >= end || end - plain < 4 || address % 4 == 2)
        return;
    code += plain - start;
    const uint8_t *run = conditional_run(code, address & 1);
    for (const uint8_t *at = run ? run : code; at <= code; at += out->size) {
        decode_unconditional(at, address, out);
        if (run && out->flow == PD_FLOW_NEXT && write_of(out, SP)) /* the frame then depends on the flags */
            out->flow = PD_FLOW_UNKNOWN;
        if (out->flow == PD_FLOW_UNKNOWN || !run)
            return;
    }
    for (int i = 0; out->flow == PD_FLOW_NEXT && i < out->write_count; i++)
        out->writes[i] = (pd_value){.base = PD_NO_SLOT, .slot = out->writes[i].slot};
    /* A constant can look like an `it`, so what follows a jump in its block need not be code. */
    if ((out->flow == PD_FLOW_JUMP || out->flow == PD_FLOW_COMPUTED_JUMP) && address & 1)
        out->flow = PD_FLOW_UNKNOWN;
    out->is_conditional = true;
}
