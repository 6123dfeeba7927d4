#include "worker/cfi/libunwind.h"

#include <libunwind.h>

/* Exported for remote unwinders, but in no public header. */
#define search_unwind_table UNW_OBJ(dwarf_search_unwind_table)
int search_unwind_table(unw_addr_space_t space, unw_word_t pc, unw_dyn_info_t *table,
                        unw_proc_info_t *ret, int need_unwind_info, void *userdata);

/* No process has this address, so the search table can be made to appear there. */
#define TABLE_ADDRESS 0xfff0000000000000ULL

#if defined(__x86_64__)
#define GENERAL_REGISTERS 16
#define CALLEE_SAVED 0xf0c8U /* rbx, rbp, rsp, r12 to r15 */
#else
#define GENERAL_REGISTERS 32
#define CALLEE_SAVED 0xbff80000U /* x19 to x29, sp */
#endif

/* The process as libunwind sees it during one step: a stack, one .eh_frame and one FDE. */
typedef struct Target {
    StepRequest request;
    StackCopy stack;
    Index *indexes[LIBUNWIND_MAPPINGS_MAX];
    size_t index_count;

    Registers registers;
    StackCopy eh_frame;
    uint64_t function;
    int32_t table[2];
    bool is_searching, copy_ended;
} Target;

static int find_proc_info(unw_addr_space_t space, unw_word_t pc, unw_proc_info_t *ret,
                          int need_unwind_info, void *userdata) {
    Target *t = userdata;
    unw_dyn_info_t info = {
        .start_ip = t->function,
        .end_ip = pc + 1,
        .format = UNW_INFO_FORMAT_REMOTE_TABLE,
        .u.rti = {.segbase = t->function, .table_data = TABLE_ADDRESS, .table_len = 1},
    };
    t->is_searching = true;
    int r = search_unwind_table(space, pc, &info, ret, need_unwind_info, t);
    t->is_searching = false;
    /* On UNW_ENOINFO libunwind would go on to guess. */
    return r < 0 ? -UNW_EINVAL : 0;
}

static int access_mem(unw_addr_space_t space, unw_word_t address, unw_word_t *value, int writes,
                      void *userdata) {
    (void)space;
    Target *t = userdata;
    if (writes)
        return -UNW_EINVAL;
    if (address == TABLE_ADDRESS) {
        memcpy(value, t->table, sizeof *value);
        return 0;
    }
    if (stack_copy_read(&t->stack, address, sizeof *value, value))
        return 0;
    /* libunwind reads aligned words, which can reach past either end of the section. */
    if (address + sizeof *value - t->eh_frame.address < t->eh_frame.size + sizeof *value) {
        for (unsigned i = 0; i < sizeof *value; i++) {
            uint64_t at = address + i - t->eh_frame.address;
            *value |= (uint64_t)(at < t->eh_frame.size ? t->eh_frame.data[at] : 0) << 8 * i;
        }
        return 0;
    }
    /* It also follows the pointer to the personality routine, and on arm64 looks whether the code
     * is a signal trampoline. Neither is of use here. */
    if (t->is_searching || address - (t->registers.pc - 8) <= 16)
        return 0;
    t->copy_ended |= address >= t->stack.address;
    return -UNW_EINVAL;
}

static int access_reg(unw_addr_space_t space, unw_regnum_t number, unw_word_t *value, int writes,
                      void *userdata) {
    (void)space;
    const Registers *r = &((Target *)userdata)->registers;
    if (writes || (number != GENERAL_REGISTERS && !registers_know(r, number)))
        return -UNW_EBADREG;
    /* A cursor starts as if interrupted, so the return address is made to point into the call. */
    *value = number == GENERAL_REGISTERS ? r->pc - r->pc_is_return : r->value[number];
    return 0;
}

static void put_unwind_info(unw_addr_space_t space, unw_proc_info_t *info, void *userdata) {
    (void)space, (void)info, (void)userdata;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libunwind gives the type. */
static int get_dyn_info_list_addr(unw_addr_space_t space, unw_word_t *ret, void *userdata) {
    (void)space, (void)ret, (void)userdata;
    return -UNW_ENOINFO;
}

static unw_addr_space_t address_space(void) {
    static unw_accessors_t accessors = {.find_proc_info = find_proc_info,
                                        .put_unwind_info = put_unwind_info,
                                        .get_dyn_info_list_addr = get_dyn_info_list_addr,
                                        .access_mem = access_mem,
                                        .access_reg = access_reg};
    static unw_addr_space_t space;
    if (!space && (space = unw_create_addr_space(&accessors, 0)))
        unw_set_caching_policy(space, UNW_CACHE_NONE);
    return space;
}

static bool show_frame_entry(Target *t, const Index *index, uint64_t pc, uint64_t offset) {
    const IndexInfo *info = index_info(index);
    IndexFrameEntry entry;
    if (!index_find_frame_entry(index, offset, &entry))
        return false;
    for (const Segment *s = info->segments; s < info->segments + info->segment_count; s++) {
        if (offset - s->offset >= s->size)
            continue;
        uint64_t bias = pc - (offset - s->offset + s->address);
        t->eh_frame =
            (StackCopy){bias + entry.eh_frame_address, entry.eh_frame.data, entry.eh_frame.size};
        t->function = pc - (offset - entry.start);
        t->table[1] = t->eh_frame.address + entry.position - t->function;
        return true;
    }
    return false;
}

static StepResult step_by_entry(Target *t) {
    unw_cursor_t cursor;
    unw_word_t value;
    t->copy_ended = false;
    if (!address_space() || unw_init_remote(&cursor, address_space(), t) < 0)
        return STEP_NEEDS_LIBUNWIND;
    if (unw_step(&cursor) <= 0 || unw_get_reg(&cursor, UNW_REG_IP, &value) < 0)
        return t->copy_ended ? STEP_COPY_ENDED : STEP_NEEDS_LIBUNWIND;
    Registers caller = {.arch = ARCH_NATIVE, .pc = rule_strip_signature(ARCH_NATIVE, value)};
    caller.pc_is_return = true;
    for (unsigned number = 0; number < GENERAL_REGISTERS; number++)
        if ((CALLEE_SAVED >> number & 1) && unw_get_reg(&cursor, (int)number, &value) == 0)
            registers_set(&caller, number, value);
    t->registers = caller;
    return STEP_OK;
}

/* libunwind recovers more registers, but where there is a compact rule that has the last word: it
 * knows popped registers, signal frames, and code that .eh_frame does not cover. */
static StepResult step(Target *t) {
    uint64_t pc = t->registers.pc - t->registers.pc_is_return;
    size_t i = 0;
    while (i < t->index_count &&
           (pc < t->request.mappings[i].start || pc >= t->request.mappings[i].end))
        i++;
    if (i == t->index_count)
        return STEP_NEEDS_LIBUNWIND;
    uint64_t offset = pc - t->request.mappings[i].start + t->request.mappings[i].offset;
    UnwindRule rule = index_find_rule(t->indexes[i], offset);
    Registers by_rule = t->registers;
    StepResult result = rule_step(&rule, &t->stack, &by_rule);
    if (result != STEP_OK && result != STEP_NEEDS_LIBUNWIND)
        return result;
    StepResult by_entry = rule.kind != RULE_SIGNAL && show_frame_entry(t, t->indexes[i], pc, offset)
                              ? step_by_entry(t)
                              : STEP_NEEDS_LIBUNWIND;
    if (result == STEP_NEEDS_LIBUNWIND)
        return by_entry;
    for (unsigned number = 0; by_entry == STEP_OK && number < GENERAL_REGISTERS; number++)
        if (!registers_know(&by_rule, number) && registers_know(&t->registers, number))
            registers_set(&by_rule, number, t->registers.value[number]);
    t->registers = by_rule;
    return STEP_OK;
}

StepReply step_with_libunwind(Cursor body, const int *index_fds, size_t index_count) {
    Target t = {0};
    cursor_read(&body, &t.request, sizeof t.request);
    Cursor stack = cursor_slice(&body, cursor_left(&body));
    t.stack = (StackCopy){t.request.stack_address, stack.data, stack.size};
    t.registers = t.request.registers;
    while (t.index_count < index_count &&
           index_open(index_fds[t.index_count], &t.indexes[t.index_count]) >= 0)
        t.index_count++;

    StepReply reply = {.result = body.failed ? STEP_NEEDS_LIBUNWIND : STEP_OK};
    for (uint64_t i = 0; i < t.request.steps && reply.result == STEP_OK; i++)
        reply.result = step(&t);
    reply.known = t.registers.known;
    reply.pc = t.registers.pc;
    reply.pc_is_return = t.registers.pc_is_return;
    memcpy(reply.value, t.registers.value, sizeof reply.value);
    for (size_t i = 0; i < t.index_count; i++)
        index_unref(t.indexes[i]);
    return reply;
}
