/* churn threads N: starts N short threads. churn mappings N: maps its own code N times. churn spin
 * N: uses N milliseconds of CPU time. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

__attribute__((noinline)) static void *work(void *result) {
    for (volatile int i = 0; i < 20000; i++)
        continue;
    return result;
}

int main(int argc, char **argv) {
    long count = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    int self = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    for (long i = 0; i < count; i++) {
        pthread_t thread;
        if (strcmp(argv[1], "spin") == 0) {
            while (clock() < (i + 1) * (CLOCKS_PER_SEC / 1000))
                work(NULL);
        } else if (strcmp(argv[1], "threads") == 0) {
            if (pthread_create(&thread, NULL, work, NULL) || pthread_join(thread, NULL))
                return 1;
        } else if (work(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, self, 0)) ==
                   MAP_FAILED) {
            return 1;
        }
    }
    return 0;
}
