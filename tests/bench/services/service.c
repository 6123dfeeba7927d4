/* service.py in C. */
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define COUNT 200

static char mails[COUNT][32];
static regex_t address;
static volatile long sink;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

__attribute__((noinline)) static void render(void) {
    for (int i = 0; i < COUNT; i++)
        snprintf(mails[i], sizeof mails[i], "user%d@example.com", i * 7919 % 1000);
}

static int compare(const void *a, const void *b) {
    return strcmp(a, b);
}

__attribute__((noinline)) static void rank(void) {
    qsort(mails, COUNT, sizeof mails[0], compare);
    sink++;
}

__attribute__((noinline)) static void check_address(void) {
    for (int i = 0; i < COUNT; i++)
        sink += regexec(&address, mails[i], 0, NULL, 0);
}

int main(int argc, char **argv) {
    if (argc != 2 || regcomp(&address, "^[a-z0-9.]+@([a-z]+\\.)+[a-z]+$", REG_EXTENDED))
        return 1;
    for (FILE *file; (file = fopen(argv[1], "re"));) {
        char text[32];
        double share = fgets(text, sizeof text, file) ? strtod(text, NULL) : 0, start = now();
        fclose(file);
        while (now() < start + 0.037 * (1 - share)) {
            render();
            rank();
        }
        while (share > 0 && now() < start + 0.037)
            check_address();
    }
    return 1;
}
