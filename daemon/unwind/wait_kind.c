#include "daemon/unwind/wait_kind.h"

#include <string.h>

#define NEAR_FRAMES 10 /* of the kernel, and as many of the program */

/* A thread works if it has used more CPU time than a program's start takes, and more than a timer's
 * share of its life. */
#define WORK_MIN_NS (50 * NS_PER_MS)
#define WORK_SHARE_MIN 0.002

/* In each list the first rule holds whose word is in any frame's name. */
typedef struct Rule {
    const char *words[10];
    WaitKind kind;
} Rule;

static const Rule uninterruptible_rules[] = {
    {{"jbd2", "folio_wait", "_on_page", "submit_bio", "blk_", "xlog_", "fsync", "_dirty_pages"},
     WAIT_FOR_DISK},
    {{"rpc_"}, WAIT_FOR_NETWORK},
    {{"kernel_clone", "vfork"}, WAIT_FOR_CHILD},
    {{"mutex", "rwsem", "_lock"}, WAIT_FOR_LOCK},
    {{0}, WAIT_FOR_KERNEL},
};

static const Rule sleeping_rules[] = {
    {{"futex", "flock", "setlk", "locks_", "semtimedop"}, WAIT_FOR_LOCK},
    {{"nanosleep"}, WAIT_FOR_TIMER},
    {{"poll", "select", "sigsuspend", "sigtimedwait", "pause", "io_cqring", "signalfd", "eventfd",
      "notify_read"},
     WAIT_FOR_EVENTS},
    {{"do_wait", "wait4", "waitid"}, WAIT_FOR_CHILD},
    {{"sock", "accept", "connect", "recv", "sk_wait", "unix_", "tcp_"}, WAIT_FOR_NETWORK},
    {{"pipe_", "fifo_", "tty_"}, WAIT_FOR_PIPE},
    {{"io_getevents"}, WAIT_FOR_DISK},
    {{0}, WAIT_FOR_OTHER},
};

/* To the kernel every futex is alike, and only the callers tell what it stands for. */
static const Rule futex_rules[] = {
    {{"Condition", "Condvar", "Event.wait", "ObjectMonitor4wait"}, WAIT_FOR_CONDITION},
    {{"_join", "clockjoin", ".join", "_wait_for_tstate"}, WAIT_FOR_CHILD},
    {{"mutex_lock", "Monitor5enter", "Monitor6Enter", "cquire", "_gil", "RestoreThread"},
     WAIT_FOR_LOCK},
    {{"Sleep", "5sleep", ".sleep"}, WAIT_FOR_TIMER},
    {{"pthread_cond", "sem_", "barrier", "futexsleep", "park", "Park"}, WAIT_FOR_CONDITION},
    {{0}, WAIT_FOR_LOCK},
};

/* A server whose processes share locks may wait for them as it waits for its clients. */
static const Rule poll_rules[] = {
    {{"LockAcquire", "ProcSleep"}, WAIT_FOR_LOCK},
    {{"sleep"}, WAIT_FOR_TIMER},
    {{"recv", "socket.", "SocketImpl"}, WAIT_FOR_NETWORK},
    {{0}, WAIT_FOR_EVENTS},
};

typedef struct Names {
    const char *items[NEAR_FRAMES];
    size_t count;
} Names;

static WaitKind apply(const Rule *rule, const Names *names) {
    for (; rule->words[0]; rule++)
        for (const char *const *word = rule->words; *word; word++)
            for (size_t i = 0; i < names->count; i++)
                if (strstr(names->items[i], *word))
                    return rule->kind;
    return rule->kind;
}

WaitKind wait_kind_of(const Profile *p, StackId stack, ThreadState state) {
    if (state <= THREAD_THROTTLED)
        return state == THREAD_THROTTLED ? WAIT_FOR_QUOTA : WAIT_FOR_CPU;
    if (state >= THREAD_IN_IO)
        return state == THREAD_IN_IO ? WAIT_FOR_DISK : WAIT_FOR_SIGCONT;

    Names kernel = {0}, user = {0};
    for (; stack >= STACK_ROOTS && user.count < NEAR_FRAMES;
         stack = profile_node(p, stack)->parent) {
        const ProfileFunction *f =
            profile_function(p, profile_frame(p, profile_node(p, stack)->frame)->function);
        Names *names = f->kind == FRAME_KERNEL ? &kernel : &user;
        if (names->count < NEAR_FRAMES)
            names->items[names->count++] = profile_string(p, f->name);
    }
    if (state == THREAD_UNINTERRUPTIBLE)
        return apply(uninterruptible_rules, &kernel);
    WaitKind kind = apply(sleeping_rules, &kernel);
    return kind == WAIT_FOR_LOCK     ? apply(futex_rules, &user)
           : kind == WAIT_FOR_EVENTS ? apply(poll_rules, &user)
                                     : kind;
}

WaitLabel wait_label_of(WaitKind kind, uint64_t cpu_ns, uint64_t age_ns) {
    bool works = cpu_ns >= WORK_MIN_NS && (double)cpu_ns >= WORK_SHARE_MIN * (double)age_ns;
    return (WaitLabel){kind, !works && kind >= WAIT_FOR_NETWORK};
}
