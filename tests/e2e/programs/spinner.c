/* spinner [SECONDS]: uses that much CPU time, or all it gets, in main > outer > inner. */
#include <stdlib.h>
#include <time.h>

static volatile unsigned long sink;

static __attribute__((noinline)) void inner(void) {
    for (unsigned long i = 0; i < 2000000; i++)
        sink += i;
}

static __attribute__((noinline)) void outer(void) {
    inner();
    sink++; /* or the call would become a jump */
}

int main(int argc, char **argv) {
    double seconds = argc > 1 ? strtod(argv[1], NULL) : 1e9;

    while ((double)clock() / CLOCKS_PER_SEC < seconds)
        outer();
    return 0;
}
