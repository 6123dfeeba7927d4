/* The chain that most cases end with: outer > middle > inner. The functions are tiny and save
 * registers, so that many samples fall in a prologue or an epilogue. */
#pragma once

#include <unistd.h>

/* Keeps a function, its name and its frame: no inlining, cloning or tail call. */
#ifdef __clang__
#define KEEP __attribute__((noinline, used, disable_tail_calls))
#else
#define KEEP __attribute__((noipa, used, optimize("no-optimize-sibling-calls")))
#endif

static volatile unsigned long sink;

/* Tells the test that from now on every sample has a known chain. */
static inline void say_ready(void) {
    if (write(STDOUT_FILENO, "ready\n", 6) != 6)
        _exit(1);
}

static KEEP unsigned long inner(unsigned long n) {
    return n * 31 + sink;
}

static KEEP unsigned long middle(unsigned long n) {
    unsigned long first = inner(n);
    return first + inner(first + n);
}

static KEEP void outer(unsigned long rounds) {
    for (unsigned long i = 0; i < rounds; i++)
        sink = middle(i);
}

#define FOREVER (~0UL)
