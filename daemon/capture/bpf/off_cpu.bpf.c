/* Times every wait of every thread, and takes the stack of as many as the budget allows. */
#include "common/bpf/still.bpf.h"
#include "daemon/capture/bpf/program.h"

#define PF_EXITING 4
#define USUAL_GAP_NS 10000000 /* longer gaps count as this */
#define FLOOD_GAP_NS 250000   /* a site with waits closer than this is sampled, */
#define FLOOD_STACK_EVERY_NS 4000000
#define CALLER_BLOCKS 4 /* of the user stack, in which to look for return addresses */
#define CALLER_BLOCK_WORDS 16
#define ADDRESS_MASK ((1ULL << 48) - 1) /* arm64 signs return addresses in the bits above */

#if defined(__TARGET_ARCH_x86)
#define USER_PC(regs) ((regs)->ip)
#else
#define USER_PC(regs) ((regs)->pc)
#endif

/* By the address of the task. perfd sets its size. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, __u64);
    __type(value, Waiter);
} table SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, WaitStack);
} payloads SEC(".maps");

static const Waiter new_waiter;

static __always_inline Waiter *find_waiter(struct task_struct *task) {
    __u64 key = (__u64)task;
    return bpf_map_lookup_elem(&table, &key);
}

static __always_inline Waiter *add_waiter(struct task_struct *task) {
    __u64 key = (__u64)task;
    bpf_map_update_elem(&table, &key, &new_waiter, BPF_NOEXIST);
    Waiter *w = find_waiter(task);
    if (!w)
        __sync_fetch_and_add(&controls.lost, 1);
    return w;
}

static __always_inline void report(const Waiter *w, WaitSite *site) {
    if (site->count || site->stack_id) {
        WaitReport message = {w->who, *site};
        send_message(&message, sizeof message);
    }
    site->count = site->sleeping_ns = site->runnable_ns = site->stack_id = 0;
}

static __always_inline __u64 mix(__u64 hash, __u64 value) {
    return (hash + value) * 0x9e3779b97f4a7c15;
}

/* All ones if the offset is within the size. With a branch for each word, the verifier would have
 * too many paths to follow. */
static __always_inline __u64 mask_below(__u64 offset, __u64 size) {
    __u64 bits = (offset - size) & ~offset;
    barrier_var(bits);
    return (__s64)bits >> 63;
}

/* Callers with frames of one size reach a wait at one pc and sp. What tells them apart is the words
 * nearby that point into the executable, or into the libraries from the C library up. */
static __noinline __u32 hash_callers(struct mm_struct *mm, __u64 pc, __u64 sp) {
    __u64 code = mm->start_code, code_size = mm->end_code - code, hash = 0;
    __u64 libraries_size = pc - code < code_size || pc > mm->mmap_base ? 0 : mm->mmap_base - pc;
    /* On the stack, to which copying is safe even on the kernels that the live copy avoids. */
    __u64 words[CALLER_BLOCK_WORDS];
    for (unsigned block = 0; block < CALLER_BLOCKS; block++, sp += sizeof words) {
        if (bpf_probe_read_user(words, sizeof words, (void *)sp) < 0)
            break;
        for (unsigned i = 0; i < CALLER_BLOCK_WORDS; i++) {
            __u64 word = words[i] & ADDRESS_MASK;
            hash = mix(hash, word & (mask_below(word - code, code_size) |
                                     mask_below(word - pc, libraries_size)));
        }
    }
    return hash >> 32;
}

/* The site of these callers at this place, or else the one that has been unused longest. */
static __noinline __u64 choose_site(const Waiter *w, __u64 place, __u32 callers) {
    __u64 oldest = 1, oldest_ns = w->sites[1].last_ns;
    for (unsigned i = 1; i < WAITER_SITES; i++) {
        if (w->sites[i].place == place && w->sites[i].callers == callers)
            return i;
        if (w->sites[i].last_ns < oldest_ns) {
            oldest = i;
            oldest_ns = w->sites[i].last_ns;
        }
    }
    return oldest;
}

/* A site at this place, whatever its callers; or 0. */
static __noinline __u64 find_neighbour(const Waiter *w, __u64 place) {
    for (unsigned i = 1; i < WAITER_SITES; i++)
        if (w->sites[i].place == place)
            return i;
    return 0;
}

static __always_inline void note_gap(WaitSite *site, __u64 now_ns) {
    __u64 gap_ns = now_ns - site->last_ns;
    if (gap_ns >= USUAL_GAP_NS) {
        gap_ns = USUAL_GAP_NS;
        site->skip = 0;
    }
    site->gap_ns = (15 * (__u64)site->gap_ns + gap_ns) / 16;
    site->last_ns = now_ns;
}

/* By a random count, since a timer would favour the waits that follow long ones. */
static __always_inline __u32 choose_skip(__u32 gap_ns) {
    return gap_ns < FLOOD_GAP_NS ? bpf_get_prandom_u32() % (2 * FLOOD_STACK_EVERY_NS / (gap_ns + 1))
                                 : 0;
}

static __always_inline bool take_wait_stack(void *context, __u64 now_ns, bool is_needed, __u64 id) {
    struct task_struct *task = bpf_get_current_task_btf();
    WaitStack *payload = bpf_map_lookup_elem(&payloads, &(__u32){0});
    if (!payload)
        return false;
    payload->id = id;
    payload->still.progress = progress_of(task);
    describe_thread(task, &payload->still.thread);
    return take_stack(context, now_ns, is_needed, payload, sizeof *payload);
}

/* Returns the site that this wait belongs to. */
static __always_inline __u64 enter_site(void *context, Waiter *w, __u64 place, __u32 callers,
                                        __u64 now_ns) {
    __u64 index = choose_site(w, place, callers) % WAITER_SITES, stack_id = make_id(now_ns);
    WaitSite *site = &w->sites[index];
    bool is_known = site->place == place && site->callers == callers;
    if (is_known) {
        note_gap(site, now_ns);
        if (site->skip > 0) {
            site->skip--;
            return index;
        }
    }
    __u64 fallback = is_known ? index : find_neighbour(w, place);
    if (!take_wait_stack(context, now_ns, fallback == 0, stack_id))
        return fallback;

    report(w, site);
    if (!is_known) {
        site->place = place;
        site->callers = callers;
        site->gap_ns = USUAL_GAP_NS;
        site->last_ns = now_ns;
    }
    site->stack_id = stack_id;
    site->skip = choose_skip(site->gap_ns);
    return index;
}

/* The kernel can skip a program. If the switch to this running task was missed, its own CPU time
 * says when that was. */
static __always_inline void end_missed_wait(Waiter *w, struct task_struct *task, __u64 now_ns) {
    if (w->left_ns)
        waiter_end_wait(w, controls.start_ns, now_ns - (task->se.sum_exec_runtime - w->cpu_ns));
}

static __always_inline void switch_out(void *context, struct task_struct *task, bool preempted,
                                       __u64 now_ns) {
    Identity who;
    if (!task->pid || (task->flags & PF_EXITING) || !identify(task, &who) || !who.tid)
        return;
    Waiter *w = find_waiter(task) ?: add_waiter(task);
    if (!w)
        return;
    __u64 state = preempted ? 0 : task->__state;
    struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);
    __u64 place = mix(mix(0, USER_PC(regs)), regs->sp) + state + 1;
    __u32 callers = task->mm ? hash_callers(task->mm, USER_PC(regs), regs->sp) : 0;
    end_missed_wait(w, task, now_ns);
    w->who = who;
    w->cpu_ns = task->se.sum_exec_runtime;
    w->site = enter_site(context, w, place, callers, now_ns);
    w->left_ns = now_ns;
    w->woken_ns = state ? 0 : now_ns;
}

SEC("tp_btf/sched_switch")
int perfd_switch(__u64 *arguments) {
    __u64 now_ns = bpf_ktime_get_ns();
    if (has_ended(now_ns))
        return 0;
    switch_out(arguments, (struct task_struct *)arguments[1], (bool)arguments[0], now_ns);
    Waiter *next = find_waiter((struct task_struct *)arguments[2]);
    if (next)
        waiter_end_wait(next, controls.start_ns, now_ns);
    return 0;
}

SEC("tp_btf/sched_wakeup")
int perfd_wakeup(__u64 *arguments) {
    Waiter *w = find_waiter((struct task_struct *)arguments[0]);
    if (w && !w->woken_ns)
        w->woken_ns = bpf_ktime_get_ns();
    return 0;
}

/* A wait whose start was not seen has no stack. */
static __always_inline void add_unseen(struct task_struct *task, bool is_runnable) {
    Identity who;
    if (find_waiter(task) || (task->flags & PF_EXITING) || !identify(task, &who) || !who.tid)
        return;
    Waiter *w = add_waiter(task);
    if (w && !w->who.tid) {
        w->who = who;
        w->cpu_ns = task->se.sum_exec_runtime;
        w->left_ns = bpf_ktime_get_ns();
        w->woken_ns = is_runnable ? w->left_ns : 0;
    }
}

SEC("tp_btf/sched_wakeup_new")
int perfd_new(__u64 *arguments) {
    if (!has_ended(bpf_ktime_get_ns()))
        add_unseen((struct task_struct *)arguments[0], true);
    return 0;
}

SEC("tp_btf/sched_process_exit")
int perfd_exit(__u64 *arguments) {
    __u64 key = arguments[0], now_ns = bpf_ktime_get_ns();
    Waiter *w = bpf_map_lookup_elem(&table, &key);
    if (!w || has_ended(now_ns))
        return 0;
    end_missed_wait(w, bpf_get_current_task_btf(), now_ns);
    for (unsigned i = 0; i < WAITER_SITES; i++)
        report(w, &w->sites[i]);
    bpf_map_delete_elem(&table, &key);
    return 0;
}

static __always_inline bool is_running(struct task_struct *task) {
    return BPF_CORE_READ_BITFIELD_PROBED((struct task_struct___running *)task, on_cpu);
}

/* Runs once over all tasks, for those that are waiting already. */
SEC("iter/task")
int perfd_seed(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    if (!task || is_running(task) || find_waiter(task))
        return 0;
    add_unseen(task, task->__state == 0);
    Waiter *w = find_waiter(task);
    if (w && (task->flags & PF_EXITING)) {
        __u64 key = (__u64)task;
        bpf_map_delete_elem(&table, &key);
    } else if (w && is_running(task)) {
        w->left_ns = 0;
    } else if (w && !w->site && !w->sites[1].stack_id) {
        w->sites[1].stack_id = earlier_wait_id(w->who.tid, w->cpu_ns);
        w->site = 1;
    }
    return 0;
}
