/* Finds the caller at any instruction of HotSpot's code, by running the code on symbols up to a
 * place where the frame's shape is known. The interpreter and the adapters move the return address
 * through registers, and realign the stack under it, which no UnwindRule can say. */
#include "runtime/hotspot/follow.h"

#define INSTRUCTIONS_MAX 3000
#define OFFSET_MAX (1 << 24)

Value value_plus(Value v, int64_t bytes) {
    if (bytes > OFFSET_MAX || bytes < -OFFSET_MAX || abs(v.offsets[v.loads]) > OFFSET_MAX)
        return UNKNOWN;
    v.offsets[v.loads] += (int32_t)bytes;
    return v;
}

Value path_load(const Path *p, Value address) {
    for (unsigned i = 0; i < p->store_count; i++)
        if (value_is_same(p->stores[i].address, address))
            return p->stores[i].value;
    if (address.base >= REGISTERS_MAX || address.loads == VALUE_LOADS_MAX)
        return UNKNOWN;
    address.loads++;
    return address;
}

Value path_pop(const Search *s, Path *p) {
    Value *sp = &p->registers[s->arch->sp], top = path_load(p, *sp);
    *sp = value_plus(*sp, WORD);
    return top;
}

Outcome path_store(const Search *s, Path *p, Value address, Value value) {
    if (address.base != p->registers[s->arch->sp].base &&
        address.base != p->registers[s->arch->fp].base)
        return GOES_ON;
    unsigned i = 0;
    while (i < p->store_count && !value_is_same(p->stores[i].address, address))
        i++;
    if (i == STORES_MAX)
        return DEAD_END;
    p->store_count += i == p->store_count && address.base != VALUE_UNKNOWN;
    p->stores[i].address = address;
    p->stores[i].value = value;
    return GOES_ON;
}

void path_set(Search *s, Path *p, unsigned number, Value value) {
    if (number == s->arch->sp && value.base == VALUE_UNKNOWN && s->last_base + 1 < VALUE_UNKNOWN)
        value = (Value){++s->last_base};
    if (number < REGISTERS_MAX)
        p->registers[number] = value;
}

Outcome decide(Search *s, Value pc, Value sp, Value fp) {
    if (pc.base >= REGISTERS_MAX || pc.base == conventions_of(s->vm->layout->arch)->thread)
        return DEAD_END;
    s->kind = SITE_PLAIN;
    s->caller = (Caller){pc, sp, fp};
    return DECIDED;
}

Outcome decide_without_frame(Search *s, Path *p) {
    Value pc = s->arch->link < REGISTERS_MAX ? p->registers[s->arch->link] : path_pop(s, p);
    return decide(s, pc, p->registers[s->arch->sp], p->registers[s->arch->fp]);
}

Outcome decide_in_whole_frame(Search *s, const Path *p) {
    Value end = value_plus(p->registers[s->arch->sp], s->blob->frame_bytes);
    return decide(s, path_load(p, value_plus(end, -WORD)), end,
                  path_load(p, value_plus(end, -2LL * WORD)));
}

Outcome decide_in_interpreted_frame(Search *s, const Path *p) {
    if (!value_is_same(p->registers[s->arch->fp], (Value){s->arch->fp}))
        return DEAD_END;
    s->kind = SITE_INTERPRETED;
    return DECIDED;
}

/* In a compiled method one path is enough. It takes a branch only to get out of a loop. */
Outcome path_branch(Search *s, Path *p, uint64_t target) {
    if (!search_covers(s, target))
        return GOES_ON;
    if (s->convention != IN_COMPILED_METHOD) {
        if (s->branch_count < BRANCHES_MAX && jump_targets_add(&s->targets, target)) {
            s->branches[s->branch_count] = *p;
            s->branches[s->branch_count++].pc = target;
        }
    } else if (p->has_looped && jump_targets_add(&s->targets, target)) {
        p->has_looped = false;
        p->pc = target;
    }
    return GOES_ON;
}

/* The interpreter and the stubs also jump out from within their frames, to throw. */
Outcome path_jump(Search *s, Path *p, uint64_t target) {
    if (!search_covers(s, target))
        return s->convention == IN_COMPILED_METHOD ? decide_without_frame(s, p) : DEAD_END;
    p->pc = target;
    p->has_looped = !jump_targets_add(&s->targets, target);
    return p->has_looped && s->convention != IN_COMPILED_METHOD ? DEAD_END : GOES_ON;
}

Outcome path_call(Search *s, Path *p, uint32_t overwritten) {
    uint64_t recorded_pc;
    if (s->convention == IN_COMPILED_METHOD && scopes_find(s->vm, s->blob, p->pc, &recorded_pc) &&
        recorded_pc == p->pc)
        return decide_in_whole_frame(s, p);
    for (unsigned n = 0; n < REGISTERS_MAX; n++)
        if (overwritten >> n & 1)
            p->registers[n] = UNKNOWN;
    return GOES_ON;
}

/* The unrolled loops of a stub would use up the budget, and the way out lies beyond them. */
static Path take_branch(Search *s) {
    Path *last = &s->branches[--s->branch_count], *taken = last;
    for (Path *p = s->branches; s->convention == IN_STUB && p < last; p++)
        taken = p->pc > taken->pc ? p : taken;
    Path path = *taken;
    *taken = *last;
    return path;
}

SiteKind follow(const Vm *vm, const Blob *blob, Convention convention, uint64_t pc, Caller *ret) {
    static Search s; /* too large to clear each time */
    s.vm = vm;
    s.blob = blob;
    s.arch = vm_arch(vm);
    s.convention = convention;
    s.budget = INSTRUCTIONS_MAX;
    s.targets.count = 0;
    s.last_base = REGISTERS_MAX;
    s.branch_count = 1;
    s.branches[0] = (Path){pc};
    for (unsigned n = 0; n < REGISTERS_MAX; n++)
        s.branches[0].registers[n].base = n;

    /* In correct code all paths agree, so the first one that decides stands for all. */
    while (s.branch_count > 0) {
        Path path = take_branch(&s);
        if ((vm->layout->arch == ARCH_ARM64 ? follow_arm64 : follow_x86)(&s, &path) == DECIDED) {
            *ret = s.caller;
            return s.kind;
        }
    }
    return SITE_UNKNOWN;
}

Caller caller_above_frame(const Vm *vm, int32_t bytes) {
    uint16_t sp = vm_arch(vm)->sp;
    return (Caller){{sp, 1, {bytes - WORD}}, {sp, 0, {bytes}}, {sp, 1, {bytes - 2 * WORD}}};
}

Caller caller_at_entry(const Vm *vm) {
    const ArchInfo *arch = vm_arch(vm);
    return arch->link < REGISTERS_MAX ? (Caller){{arch->link}, {arch->sp}, {arch->fp}}
                                      : (Caller){{arch->sp, 1}, {arch->sp, 0, {WORD}}, {arch->fp}};
}
