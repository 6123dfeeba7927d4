/* blocked MODE ARGUMENT...: threads that wait in known ways. It prints "ready" once they do. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <pthread.h>

#define FUNCTION static __attribute__((noinline))

static volatile long sink;
static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER, queue = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_job = PTHREAD_COND_INITIALIZER;

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

FUNCTION void work(double cpu_seconds) {
    double until = seconds(CLOCK_THREAD_CPUTIME_ID) + cpu_seconds;
    while (seconds(CLOCK_THREAD_CPUTIME_ID) < until)
        sink++;
}

FUNCTION void *pool_member(void *unused) {
    pthread_mutex_lock(&queue);
    while (!pthread_cond_wait(&has_job, &queue))
        continue;
    return unused;
}

FUNCTION void *update_account(void *unused) {
    sink += pthread_mutex_lock(&held);
    return unused;
}

FUNCTION void *read_reply(void *unused) {
    int ends[2];
    if (!socketpair(AF_UNIX, SOCK_STREAM, 0, ends))
        sink += read(ends[0], &(char){0}, 1);
    return unused;
}

FUNCTION void *read_input(void *unused) {
    int ends[2];
    if (!pipe(ends))
        sink += read(ends[0], &(char){0}, 1);
    return unused;
}

FUNCTION void *event_loop(void *unused) {
    sink += poll(NULL, 0, -1);
    return unused;
}

FUNCTION void *run_tool(void *unused) {
    if (fork() == 0)
        _exit(pause());
    sink += wait(NULL);
    return unused;
}

FUNCTION void *heartbeat(void *unused) {
    while (!usleep(700000))
        sink++;
    return unused;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
FUNCTION void descend(int levels) {
    volatile char room[1000];
    room[0] = 1;
    if (levels)
        descend(levels - 1);
    else
        usleep(sink += 100000000);
    sink += room[0];
}

FUNCTION void known_wait(double length) {
    usleep((useconds_t)(length * 1e6));
    sink++;
}

FUNCTION void short_wait(void) {
    usleep(10000);
    sink++;
}

FUNCTION void long_wait(void) {
    usleep(30000);
    sink--;
}

static double timed(void (*function)(void)) {
    double before = seconds(CLOCK_MONOTONIC);
    function();
    return seconds(CLOCK_MONOTONIC) - before;
}

static void alternate(double length) {
    double in_short = 0, in_long = 0;
    while (in_short + in_long < length) {
        in_short += timed(short_wait);
        in_long += timed(long_wait);
    }
    printf("short_wait %.0f\nlong_wait %.0f\n", in_short * 1e9, in_long * 1e9);
}

static void start(void *(*function)(void *), long count) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    pthread_attr_setguardsize(&small, 0);
    for (pthread_t thread; count-- > 0;)
        if (pthread_create(&thread, &small, function, NULL))
            exit(1);
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    double first = argc > 2 ? strtod(argv[2], NULL) : 0;
    if (strcmp(mode, "known") == 0) {
        work(0.1);
        known_wait(first);
        return 0;
    }
    if (strcmp(mode, "alternate") == 0) {
        alternate(first);
        return 0;
    }
    if (strcmp(mode, "pool") == 0) {
        start(pool_member, (long)first);
        start(heartbeat, argc > 3 ? strtol(argv[3], NULL, 10) : 0);
    }
    if (strcmp(mode, "kinds") == 0) {
        void *(*each[])(void *) = {update_account, read_reply, read_input, event_loop, run_tool};
        pthread_mutex_lock(&held);
        for (size_t i = 0; i < sizeof each / sizeof *each; i++)
            start(each[i], 1);
        start(pool_member, 20);
    }
    puts("ready");
    fflush(stdout);
    descend(strcmp(mode, "deep") == 0 ? (int)first : 0);
    return 0;
}
