/* stack_shapes SHAPE [thread]: uses a second of CPU time in spin(), on a stack of that shape. */
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, used))
#define AFTER_CALL(value) __asm__ volatile("" : : "r"(value) : "memory")
#define KIB ((size_t)1024)
#ifndef SPIN_SECONDS
#define SPIN_SECONDS 1
#endif

KEPT static void spin(void) {
    struct timespec used = {0};
    while (used.tv_sec < SPIN_SECONDS) {
        for (int i = 0; i < 1000000; i++)
            AFTER_CALL(i);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
}

KEPT static void plain(void) {
    spin();
    AFTER_CALL(0);
}

/* Each level takes a little over 1 KiB, all of it touched. */
KEPT static void descend(int levels) {
    char space[KIB];
    memset(space, levels, sizeof space);
    AFTER_CALL(space);
    if (levels > 1)
        descend(levels - 1);
    else
        spin();
    AFTER_CALL(space);
}

KEPT static void deep(void) {
    descend(200);
    AFTER_CALL(0);
}

KEPT static void deeper(void) {
    descend(700);
    AFTER_CALL(0);
}

KEPT static void untouched(void) {
    char space[120 * KIB];
    AFTER_CALL(space);
    spin();
    AFTER_CALL(space);
}

/* The page with its callers' return addresses cannot be read, as if it were swapped out. */
KEPT static void hide(const void *callers) {
    size_t size = getpagesize();
    char *space = alloca(3 * size);
    char *page = (char *)callers - (uintptr_t)callers % size;
    AFTER_CALL(space);
    mprotect(page, size, PROT_NONE);
    spin();
    mprotect(page, size, PROT_READ | PROT_WRITE);
    AFTER_CALL(space);
}

KEPT static void unreadable(void) {
    char space[64];
    hide(space);
    AFTER_CALL(space);
}

KEPT static void forked(void) {
    if (fork() == 0) {
        spin();
        _exit(0);
    }
    wait(NULL);
}

static char other_stack[256 * KIB];

static void on_signal(int number) {
    spin();
    AFTER_CALL(number);
}

KEPT static void alternate(void) {
    sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    AFTER_CALL(raise(SIGUSR1));
}

#ifdef __GLIBC__
KEPT static void coroutine(void) {
    ucontext_t caller, own;
    getcontext(&own);
    own.uc_stack = (stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack};
    own.uc_link = &caller;
    makecontext(&own, plain, 0);
    swapcontext(&caller, &own);
}
#endif

static const struct {
    const char *name;
    void (*run)(void);
} shapes[] = {
    {"plain", plain},           {"deep", deep},     {"untouched", untouched},
    {"unreadable", unreadable}, {"forked", forked}, {"alternate", alternate},
    {"deeper", deeper},
#ifdef __GLIBC__
    {"coroutine", coroutine},
#endif
};

KEPT static void *run(void *name) {
    /* Keeps the shape's frames off the page that has the thread's own data. */
    char *space = alloca(2 * (size_t)getpagesize());
    memset(space, 0, 2 * (size_t)getpagesize());
    for (size_t i = 0; i < sizeof shapes / sizeof shapes[0]; i++)
        if (strcmp(name, shapes[i].name) == 0)
            shapes[i].run();
    AFTER_CALL(space);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc == 2)
        return run(argv[1]) != NULL;
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, KIB * KIB);
    return argc < 2 || pthread_create(&thread, &attributes, run, argv[1]) ||
           pthread_join(thread, NULL);
}
