/* leak MODE ROUNDS: prints a line, waits for one, and then keeps 1 MiB a round. In the modes with
 * "churn", a round takes 100 ms, and also touches and frees 10 MiB. */
#include <malloc.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define MADVISE_COLLAPSE 25
#define APART __attribute__((noinline))

static char *volatile last;

APART static void keep(void) {
    last = malloc(MIB);
    memset(last, 1, MIB);
    last[0] = 2;
}

/* It holds its buffer for most of the time, so also when a capture ends. */
APART static void churn(void) {
    last = malloc(10 * MIB);
    memset(last, 1, 10 * MIB);
    usleep(90000);
    free(last);
    last = NULL;
}

APART static void keep_huge(void) {
    last = aligned_alloc(2 * MIB, 2 * MIB);
    madvise(last, 2 * MIB, MADV_HUGEPAGE);
    memset(last, 1, 2 * MIB);
    last[0] = 2;
}

/* As khugepaged does, some time after the faults. */
APART static void keep_collapsed(void) {
    last = aligned_alloc(2 * MIB, 2 * MIB);
    madvise(last, 2 * MIB, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < 2 * MIB; i += 4096)
        last[i] = 1;
    madvise(last, 2 * MIB, MADV_HUGEPAGE);
    madvise(last, 2 * MIB, MADVISE_COLLAPSE);
}

/* Each of these faults, and none grows. */
APART static void rewrite_and_read(char *old, size_t size) {
    if (fork() == 0)
        _exit(0);
    wait(NULL);
    memset(old, 2, size);
    last = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 0; i < size; i += 4096)
        old[i] = last[i];
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    int rounds = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0;
    /* With one heap, `keep` is given pages that `churn` has touched: see docs/memory.md. */
    bool churns = strstr(mode, "churn");
    if (strcmp(mode, "churn-one-heap") != 0)
        mallopt(M_MMAP_THRESHOLD, 4 * MIB);
    char *old = last = malloc(16 * MIB);
    memset(old, 1, 16 * MIB);
    puts("ready");
    fflush(stdout);
    getchar();

    if (!strcmp(mode, "rewrite"))
        rewrite_and_read(old, 16 * MIB);
    for (int round = 0; round < rounds; round++) {
        (strcmp(mode, "huge") != 0 ? keep : keep_huge)();
        if (churns)
            churn();
    }
    if (!strcmp(mode, "collapsed"))
        keep_collapsed();
    puts("done");
    fflush(stdout);
    if (churns)
        for (;;)
            churn();
    return pause();
}
