#include <pthread.h>

void callback(int depth);
void c_leaf(void);
void c_calls_back(int depth);
void c_starts_thread(void);

static volatile unsigned long sink;

__attribute__((noinline)) void c_leaf(void) {
    for (unsigned i = 0; i < 100000; i++)
        sink += i;
}

/* Its frame is found by the frame pointer. */
void c_calls_back(int depth) {
    volatile char room[depth + 1];
    room[0] = 0;
    callback(depth);
    sink += room[0];
}

static void *c_thread(void *unused) {
    for (int i = 0; i < 20; i++)
        c_calls_back(0);
    return unused;
}

void c_starts_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, c_thread, NULL);
    pthread_join(thread, NULL);
}
