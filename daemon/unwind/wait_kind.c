#include "daemon/unwind/wait_kind.h"

#include <stdio.h>
#include <string.h>

#include "common/base/text.h"

#define NEAR_FRAMES 10 /* of the kernel, and as many of the program */
#define CALL_BYTES 256

/* A thread works if it has used more CPU time than a program's start takes, and more than a timer's
 * share of its life. */
#define WORK_MIN_NS (50 * NS_PER_MS)
#define WORK_SHARE_MIN 0.002

/* In each list the first rule holds whose word is in any frame's name. */
typedef struct Rule {
    const char *words[12];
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
    {{"flock", "setlk", "locks_", "semtimedop"}, WAIT_FOR_LOCK},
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

/* To the kernel every futex is alike, and only the callers tell what it stands for. The first rule
 * has what is a lock whatever the program calls its own functions. */
static const Rule futex_rules[] = {
    {{"mutex_lock", "rwlock_", "Monitor5enter", "Monitor6Enter", "_gil", "RestoreThread",
      "Lock.lock", "Sync.lock"},
     WAIT_FOR_LOCK},
    {{"clockjoin", "pthread_join", "timedjoin", "Thread.join"}, WAIT_FOR_CHILD},
    {{"Condition", "Condvar", "Latch.await", "ObjectMonitor4wait", "SimpleQueue", "_queue.cpython"},
     WAIT_FOR_CONDITION},
    {{"cquire", "PyMutex_Lock"}, WAIT_FOR_LOCK},
    {{"Sleep", "5sleep", ".sleep"}, WAIT_FOR_TIMER},
    {{"pthread_cond", "sem_", "barrier", "futexsleep", "park", "Park"}, WAIT_FOR_CONDITION},
    {{0}, WAIT_FOR_LOCK},
};

/* Python makes every wait of a lock, and Ruby of a condition. So their innermost frame tells more
 * than native ones. It is spelt "FILE:NAME<CALLER<", and a built-in method has no file. */
static const Rule call_rules[] = {
    {{"/threading.py:wait<acquire<", "/:lock<", "/:synchronize<", "/:mon_synchronize<", "/:enter<",
      "/:Thread::Mutex#lock<", "/:Thread::Mutex#synchronize<", "/:Monitor#"},
     WAIT_FOR_LOCK},
    {{"/threading.py:wait<", "/thread.py:_worker<", "/:sleep<wait<"}, WAIT_FOR_CONDITION},
    {{"/threading.py:join<", "/threading.py:_wait_for_tstate_lock<", "/threading.py:_shutdown<",
      "/:join<", "/:value<", "/:Thread#join<", "/:Thread#value<"},
     WAIT_FOR_CHILD},
    {{"/:sleep<", "/:Kernel#sleep<"}, WAIT_FOR_TIMER},
    {{0}, WAIT_KIND_COUNT},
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

static bool matches(const Rule *rule, const Names *names) {
    for (const char *const *word = rule->words; *word; word++)
        for (size_t i = 0; i < names->count; i++)
            if (strstr(names->items[i], *word))
                return true;
    return false;
}

static WaitKind apply(const Rule *rule, const Names *names) {
    while (rule->words[0] && !matches(rule, names))
        rule++;
    return rule->kind;
}

static const ProfileFunction *function_at(const Profile *p, StackId stack) {
    return profile_function(p, profile_frame(p, profile_node(p, stack)->frame)->function);
}

/* The stack from its innermost frame of a language on, or a root. */
static StackId skip_native(const Profile *p, StackId stack) {
    while (stack >= STACK_ROOTS && function_at(p, stack)->kind <= FRAME_KERNEL)
        stack = profile_node(p, stack)->parent;
    return stack;
}

/* WAIT_KIND_COUNT if the language's frames do not tell. */
static WaitKind kind_of_call(const Profile *p, StackId stack) {
    stack = skip_native(p, stack);
    if (stack < STACK_ROOTS)
        return WAIT_KIND_COUNT;
    const ProfileFunction *f = function_at(p, stack);
    StackId caller = skip_native(p, profile_node(p, stack)->parent);
    char call[CALL_BYTES];
    snprintf(call, sizeof call, "/%s:%s<%s<", path_basename(profile_string(p, f->file)),
             profile_string(p, f->name),
             caller < STACK_ROOTS ? "" : profile_string(p, function_at(p, caller)->name));
    return apply(call_rules, &(Names){{call}, 1});
}

static WaitKind kind_of_futex(const Profile *p, StackId stack, const Names *user) {
    WaitKind of_call = kind_of_call(p, stack);
    return of_call == WAIT_KIND_COUNT || matches(&futex_rules[0], user) ? apply(futex_rules, user)
                                                                        : of_call;
}

WaitKind wait_kind_of(const Profile *p, StackId stack, ThreadState state) {
    if (state <= THREAD_THROTTLED)
        return state == THREAD_THROTTLED ? WAIT_FOR_QUOTA : WAIT_FOR_CPU;
    if (state >= THREAD_IN_IO)
        return state == THREAD_IN_IO ? WAIT_FOR_DISK : WAIT_FOR_SIGCONT;

    Names kernel = {0}, user = {0};
    for (StackId at = stack; at >= STACK_ROOTS && user.count < NEAR_FRAMES;
         at = profile_node(p, at)->parent) {
        const ProfileFunction *f = function_at(p, at);
        const char *name = profile_string(p, f->name);
        Names *names = f->kind == FRAME_KERNEL ? &kernel : &user;
        if (names->count < NEAR_FRAMES)
            names->items[names->count++] =
                *name ? name : path_basename(profile_string(p, profile_object(p, f->object)->path));
    }
    if (state == THREAD_UNINTERRUPTIBLE)
        return apply(uninterruptible_rules, &kernel);
    if (matches(&(Rule){{"futex"}}, &kernel))
        return kind_of_futex(p, stack, &user);
    WaitKind kind = apply(sleeping_rules, &kernel);
    return kind == WAIT_FOR_EVENTS ? apply(poll_rules, &user) : kind;
}

WaitLabel wait_label_of(WaitKind kind, uint64_t cpu_ns, uint64_t age_ns) {
    bool works = cpu_ns >= WORK_MIN_NS && (double)cpu_ns >= WORK_SHARE_MIN * (double)age_ns;
    return (WaitLabel){kind, !works && kind >= WAIT_FOR_NETWORK};
}
