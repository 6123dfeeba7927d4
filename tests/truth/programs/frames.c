/* Frames that are hard to walk. `frames MODE [thread]` runs one kind, for ever. */
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>

#include "work.h"

#define OTHER_STACK_BYTES (256 * 1024UL)

static void *other_stack(void) {
    return mmap(NULL, OTHER_STACK_BYTES, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
}

static KEEP void plain(void) {
    outer(FOREVER);
}

static volatile sig_atomic_t is_interruptible;

static KEEP void handler(int number) {
    if (number == SIGALRM && !is_interruptible)
        return;
    outer(number == SIGUSR1 ? 1000 : FOREVER);
}

static void handle(int number, int flags) {
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
}

/* Enters and leaves the handler all the time, so the trampoline and sigreturn are sampled too. */
static KEEP void signals(void) {
    handle(SIGUSR1, 0);
    for (;;)
        raise(SIGUSR1);
}

static KEEP void interrupted(void) {
    is_interruptible = 1;
    for (;;)
        sink++;
}

static KEEP void timer_signal(void) {
    handle(SIGALRM, SA_SIGINFO);
    ualarm(1000, 1000);
    interrupted();
}

static KEEP void alternate_stack(void) {
    sigaltstack(&(stack_t){.ss_sp = other_stack(), .ss_size = OTHER_STACK_BYTES}, NULL);
    handle(SIGUSR2, SA_ONSTACK);
    raise(SIGUSR2);
}

static KEEP void system_calls(void) {
    for (;;)
        syscall(SYS_getppid);
}

static KEEP void vdso(void) {
    for (struct timespec now;;)
        clock_gettime(CLOCK_MONOTONIC, &now);
}

/* With LD_BIND_NOT in the environment, each of these calls goes through the resolver. */
static KEEP void library_calls(void) {
    for (unsigned seed = 1;;)
        sink = rand_r(&seed);
}

static KEEP void realigned(void) {
    _Alignas(128) volatile char aligned[128];
    volatile char *variable = alloca(64 + (sink & 8));
    aligned[0] = variable[0] = 1;
    outer(20);
    sink = aligned[0] + variable[0];
}

static KEEP void realigning(void) {
    for (;;)
        realigned();
}

static KEEP _Noreturn void never_returns(void) {
    for (;;)
        outer(FOREVER);
}

/* Its return address is past its own end. */
static KEEP void ends_with_call(void) {
    never_returns();
}

static KEEP void recurse(int depth) {
    if (depth > 1)
        recurse(depth - 1);
    else
        outer(FOREVER);
    sink++;
}

static KEEP void recursion(void) {
    recurse(1000);
}

static KEEP void endless_recursion(void) {
    recurse(2100);
}

/* Works at every level, so that each deep sample has frames in common with a shallower one. */
static KEEP void descend(int depth) {
    volatile char room[4000];
    memset((char *)room, depth, sizeof room);
    outer(depth > 0 ? 300000 : FOREVER);
    if (depth > 0)
        descend(depth - 1);
    sink += room[0];
}

static KEEP void descent(void) {
    descend(24);
}

static KEEP void big_frame(unsigned long rounds) {
    volatile char mostly_untouched[120 * 1024];
    mostly_untouched[0] = 1;
    outer(rounds);
    sink += mostly_untouched[0];
}

static KEEP void untouched_pages(void) {
    big_frame(FOREVER);
}

static KEEP void left_leaf(void) {
    for (int i = 0; i < 300000; i++)
        sink++;
}

static KEEP void right_leaf(void) {
    for (int i = 0; i < 300000; i++)
        sink--;
}

static KEEP void deep(void (*leaf)(void)) {
    volatile char room[80 * 1024];
    room[0] = 1;
    leaf();
    sink += room[0];
}

/* Reached at one stack pointer from two callers, which only the leaf tells apart. */
static KEEP void shared(void (*leaf)(void)) {
    for (int i = 0; i < 300000; i++)
        sink++;
    deep(leaf);
}

static KEEP void left(void) {
    shared(left_leaf);
}

static KEEP void right(void) {
    shared(right_leaf);
}

static KEEP void two_callers(void) {
    for (;;) {
        left();
        right();
    }
}

static KEEP void jump_back(jmp_buf target) {
    outer(2000);
    _longjmp(target, 1);
}

static KEEP void long_jumps(void) {
    static jmp_buf target;
    _setjmp(target);
    jump_back(target);
}

#ifdef __x86_64__
static KEEP void bare_coroutine(void) {
    char *top = (char *)other_stack() + OTHER_STACK_BYTES;
    __asm__ volatile("mov %0, %%rsp; push $0; jmp *%1" : : "r"(top), "r"(plain));
}
#endif

#ifdef __GLIBC__
static KEEP void coroutine(void) {
    ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = other_stack(), .ss_size = OTHER_STACK_BYTES};
    there.uc_link = &here;
    makecontext(&there, plain, 0);
    swapcontext(&here, &there);
}

/* The top of each stack looks like a return address, as old stack contents often do. */
static KEEP void pass_control(ucontext_t *from, ucontext_t *to) {
    const char *volatile stale[4];
    for (int i = 0; i < 4; i++)
        stale[i] = (const char *)inner + 1;
    while (stale[0])
        swapcontext(from, to);
}

static ucontext_t first_context, second_context;

static KEEP void partner(void) {
    pass_control(&second_context, &first_context);
}

static KEEP void switching(void) {
    getcontext(&second_context);
    second_context.uc_stack = (stack_t){.ss_sp = other_stack(), .ss_size = OTHER_STACK_BYTES};
    makecontext(&second_context, partner, 0);
    pass_control(&first_context, &second_context);
}
#endif

/* A frame whose address is in a register that only libunwind follows, behind an expression. */
void odd_frame(void (*callee)(void));
#if defined(__x86_64__)
__asm__(".text\n.type odd_frame, @function\nodd_frame: .cfi_startproc\n"
        "push %r12\n.cfi_adjust_cfa_offset 8\n.cfi_offset r12, -16\n"
        "lea 8(%rsp), %r12\n"
        ".cfi_escape 0x0f, 4, 0x7c, 0, 0x38, 0x22\n" /* CFA = r12 + 0, plus 8 */
        "sub $64, %rsp\ncall *%rdi\nud2\n.cfi_endproc\n.size odd_frame, .-odd_frame");
#elif defined(__aarch64__)
__asm__(".text\n.type odd_frame, %function\nodd_frame: .cfi_startproc\n"
        "stp x21, x30, [sp, -16]!\n.cfi_def_cfa_offset 16\n.cfi_offset 21, -16\n"
        ".cfi_offset 30, -8\nadd x21, sp, 8\n"
        ".cfi_escape 0x0f, 4, 0x85, 0, 0x38, 0x22\n" /* CFA = x21 + 0, plus 8 */
        "sub sp, sp, 64\nblr x0\nbrk 0\n.cfi_endproc\n.size odd_frame, .-odd_frame");
#endif

#ifndef __i386__
static KEEP void expression(void) {
    odd_frame(plain);
}
#endif

#define MODE(function)                                                                             \
    { #function, function }

static const struct Mode {
    const char *name;
    void (*run)(void);
} modes[] = {
    MODE(plain),          MODE(signals),           MODE(timer_signal), MODE(alternate_stack),
    MODE(system_calls),   MODE(library_calls),     MODE(vdso),         MODE(realigning),
    MODE(recursion),      MODE(endless_recursion), MODE(descent),      MODE(untouched_pages),
    MODE(two_callers),    MODE(ends_with_call),    MODE(long_jumps),
#ifdef __GLIBC__
    MODE(coroutine),      MODE(switching),
#endif
#ifdef __x86_64__
    MODE(bare_coroutine),
#endif
#ifndef __i386__
    MODE(expression),
#endif
};

static KEEP void *start(void *mode) {
    say_ready();
    ((const struct Mode *)mode)->run();
    return NULL;
}

KEEP int main(int argc, char **argv) {
    const struct Mode *mode = modes;
    while (strcmp(mode->name, argv[1]) != 0)
        mode++;
    pthread_t thread;
    if (argc == 2)
        start((void *)mode);
    else if (pthread_create(&thread, NULL, start, (void *)mode) == 0)
        pthread_join(thread, NULL);
    return 1;
}
