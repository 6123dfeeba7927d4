/* waits MODE COUNT: a program whose waits and events are known. It prints what it measured. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <pthread.h>

#define FUNCTION static __attribute__((noinline))

static volatile long sink;

static long read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* The nanoseconds that this thread has spent off the CPU, from some start. */
static long time_off(void) {
    return read_clock(CLOCK_MONOTONIC) - read_clock(CLOCK_THREAD_CPUTIME_ID);
}

/* These two have frames of one size, so only their stacks tell them apart. */
FUNCTION void nap_short(void) {
    usleep(2000);
    sink++;
}

FUNCTION void nap_long(void) {
    usleep(6000);
    sink--;
}

FUNCTION void nap_tiny(void) {
    usleep(1);
    sink += 2;
}

static long measure(void (*function)(void)) {
    long before = time_off();
    function();
    return time_off() - before;
}

static void naps(long count) {
    long short_ns = 0, long_ns = 0;
    while (count-- > 0) {
        short_ns += measure(nap_short);
        long_ns += measure(nap_long);
    }
    printf("nap_short %ld\nnap_long %ld\n", short_ns, long_ns);
}

/* The long naps are at the same pc and sp as the flood. */
static void fidget(long count) {
    long long_ns = 0;
    for (long i = 1; i <= count; i++) {
        void (*volatile nap)(void) = i % 500 ? nap_tiny : nap_long;
        long ns = measure(nap);
        long_ns += i % 500 ? 0 : ns;
    }
    printf("nap_long %ld\n", long_ns);
}

static int ping[2], pong[2];

FUNCTION void *answer(void *unused) {
    char byte;
    while (read(ping[0], &byte, 1) == 1 && write(pong[1], &byte, 1) == 1)
        continue;
    return unused;
}

FUNCTION void rally(long count) {
    char byte = 0;
    while (count-- > 0 && write(ping[1], &byte, 1) == 1 && read(pong[0], &byte, 1) == 1)
        continue;
}

/* With a nap now and then, which a flood must not drown. */
static void ping_pong(long count, long naps_count) {
    pthread_t thread;
    if (pipe(ping) || pipe(pong) || pthread_create(&thread, NULL, answer, NULL))
        exit(1);
    long nap_ns = 0, start_ns = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    for (long i = 0; i < naps_count; i++) {
        rally(count / naps_count);
        nap_ns += measure(nap_long);
    }
    printf("nap_long %ld\ncpu %ld\n", nap_ns, read_clock(CLOCK_PROCESS_CPUTIME_ID) - start_ns);
}

FUNCTION void touch_pages(long count) {
    long size = sysconf(_SC_PAGESIZE);
    char *pages =
        mmap(NULL, count * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, count * size, MADV_NOHUGEPAGE);
    for (long i = 0; i < count; i++)
        pages[i * size] = 1;
}

FUNCTION void call_kernel(long count) {
    while (count-- > 0)
        sink += syscall(SYS_getppid);
}

FUNCTION void churn_pipes(long count) {
    for (int ends[2]; count-- > 0 && pipe(ends) == 0;) {
        close(ends[0]);
        close(ends[1]);
    }
}

FUNCTION void hoard_pipes(long count) {
    for (int ends[2]; count-- > 0 && pipe(ends) == 0;)
        sink++;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    long count = strtol(argv[2], NULL, 10);
    if (strcmp(argv[1], "naps") == 0)
        naps(count);
    if (strcmp(argv[1], "ping-pong") == 0)
        ping_pong(count, 10);
    if (strcmp(argv[1], "fidget") == 0)
        fidget(count);
    if (strcmp(argv[1], "faults") == 0)
        touch_pages(count);
    if (strcmp(argv[1], "calls") == 0)
        call_kernel(count);
    if (strcmp(argv[1], "churn") == 0)
        churn_pipes(count);
    if (strcmp(argv[1], "hoard") == 0) {
        usleep(200000); /* starting has spent the capture's budget of stacks */
        hoard_pipes(count);
        puts("ready");
        fflush(stdout);
        pause();
    }
    return 0;
}
