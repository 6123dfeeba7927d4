/* Notes which modules are loaded. And while a scheduler runs C code for an Erlang process, the
 * sample's stack is the thread's own, so this adds the process's. */
#include "runtime/beam/layout.h"
#include "runtime/beam/module_list.h"

#define PART_BYTES 2048 /* so that none lies across the end of a page */
#define COPY_PARTS 46
#define PTRACE_RBP 4
#define PUSHED_WORDS 64  /* below a scheduler's registers */
#define GROWTH_MAX 32768 /* of the stack, since its pointer was saved */

typedef struct State {
    __u64 first_scheduler, scheduler_count, scheduler_size, scheduler;
    __u64 next, end; /* of what is to be copied */
    __u64 lowest;    /* that the stack pointer can be */
    __u64 pushed[PUSHED_WORDS];
} State;

typedef struct Pair {
    __u64 low, high;
} Pair;

static __always_inline __u64 variable(const Reader *r, __u64 address) {
    return read_user_word(r->process->bias + address);
}

READER_STEP(try_scheduler) {
    State *s = r->state;
    __u64 address = s->first_scheduler + index * s->scheduler_size;
    if (index >= s->scheduler_count)
        return 1;
    if (read_user_word(address + SCHEDULER_THREAD) != r->thread->tls)
        return 0;
    if ((__u32)read_user_word(address + SCHEDULER_NUMBER) == index + 1)
        s->scheduler = address;
    return 1;
}

static __always_inline void find_scheduler(Reader *r) {
    const BeamLayout *layout = (const BeamLayout *)r->process->layout;
    State *s = r->state;
    __u64 dirty_count = variable(r, layout->dirty_cpu_count);
    __u64 dirty_bytes =
        variable(r, layout->dirty_io_schedulers) - variable(r, layout->dirty_cpu_schedulers);
    s->scheduler = 0;
    s->first_scheduler = variable(r, layout->schedulers);
    s->scheduler_count = s->first_scheduler ? variable(r, layout->scheduler_count) : 0;
    s->scheduler_size = dirty_count ? dirty_bytes / dirty_count : 0;
    READER_LOOP(SCHEDULERS_MAX, try_scheduler, r);
}

READER_STEP(copy_part) {
    State *s = r->state;
    __u64 address = s->next, size = PART_BYTES - address % PART_BYTES;
    size = size < s->end - address ? size : s->end - address;
    s->next += size;
    return address >= s->end ||
           !add_item(r, &(Item){.kind = ITEM_PROCESS_STACK, .size = size, .value = address},
                     address);
}

static __always_inline void widen_copy(State *s, __u64 word) {
    if (word % 8 == 0 && word > s->lowest && word < s->next)
        s->next = word;
}

READER_STEP(widen_by_pushed) {
    State *s = r->state;
    __u64 i = index;
    OPAQUE(i);
    if (i < PUSHED_WORDS)
        widen_copy(s, s->pushed[i]);
    return 0;
}

static __always_inline void read_process_stack(Reader *r) {
    const BeamLayout *layout = (const BeamLayout *)r->process->layout;
    State *s = r->state;
    find_scheduler(r);
    __u64 process = s->scheduler ? read_user_word(s->scheduler + SCHEDULER_PROCESS) : 0;
    Pair heap, saved;
    if (!process || !read_user(&heap, sizeof heap, process + layout->process_heap) ||
        (r->thread->sp >= heap.low && r->thread->sp <= heap.high) ||
        !read_user(&saved, sizeof saved, process + PROCESS_HEAP_TOP) || !saved.high)
        return;
    add_item(r, &(Item){.kind = ITEM_SAVED_STACK_POINTER, .value = saved.high}, 0);

    /* A garbage collection moves the stack before it notes the new heap. */
    s->end = saved.high >= heap.low && saved.high < heap.high ? heap.high : ~0ULL;
    s->next = saved.high;
    s->lowest = saved.high - saved.low < GROWTH_MAX ? saved.low : saved.high - GROWTH_MAX;

    /* For a short call the stack pointer is kept in rbp, which the first C frames may have pushed.
     * Only the walk can tell where, so the copy starts at the lowest word that may be it. */
    __u64 top = read_user_word(s->scheduler + SCHEDULER_REGISTERS);
    read_user(s->pushed, sizeof s->pushed, top - sizeof s->pushed);
    READER_LOOP(PUSHED_WORDS, widen_by_pushed, r);
    widen_copy(s, r->thread->registers[PTRACE_RBP]);
    READER_LOOP(COPY_PARTS, copy_part, r);
}

static __always_inline void read_sample(Reader *r) {
    const BeamLayout *layout = (const BeamLayout *)r->process->layout;
    __u64 newest = variable(r, layout->module_list + LIST_FIRST_ENTRY);
    Entry entry;
    __u64 words[IDENTITY_WORDS];
    read_user(&entry, sizeof entry, newest);
    read_user(words, sizeof words, entry.description);
    Item item = {ITEM_NEWEST_MODULE, sizeof(ModuleExtent), .value = module_identity(&entry, words)};
    add_item(r, &item, entry.description + 8);
    read_process_stack(r);
}

READER_PROGRAM(beam_read, State, read_sample)
