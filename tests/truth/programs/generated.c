/* Runs generated code that a perf map names, in the way that the arguments say. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096L
#define ALL (PROT_READ | PROT_WRITE | PROT_EXEC)

/* push rbp; mov rbp, rsp; 1: dec rdi; jnz 1b; pop rbp; ret */
static const unsigned char loop[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff,
                                     0xcf, 0x75, 0xfb, 0x5d, 0xc3};
static _Alignas(PAGE) unsigned char data[PAGE] = {1};

#define SPIN(at, seconds)                                                                          \
    for (clock_t end = clock() + (clock_t)((seconds)*CLOCKS_PER_SEC); clock() < end;)              \
    ((void (*)(long))(at))(3000000)

static FILE *open_map(const char *how) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    return fopen(path, how);
}

static void announce(const char *how, void *at, const char *name) {
    FILE *map = open_map(how);
    fprintf(map, "%p %zx %s\n", at, sizeof loop, name);
    fclose(map);
}

static void image_0(void *at) {
    SPIN(at, 0.3);
}
static void image_1(void *at) {
    SPIN(at, 0.31);
}
static void image_2(void *at) {
    SPIN(at, 0.32);
}
static void afterwards(void *at) {
    SPIN(at, 0.5);
}

static void *place_code(const char *place) {
    if (strcmp(place, "data") == 0) {
        mprotect(data, PAGE, ALL);
        return memcpy(data, loop, sizeof loop);
    }
    if (strcmp(place, "memfd") != 0 && !strstr(place, "file")) {
        void *at = mmap((void *)0x500000000, 16 * PAGE, ALL,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        return memcpy(at, loop, sizeof loop);
    }
    int fd = *place == 'm' ? memfd_create("code", 0) : open("code", O_RDWR | O_CREAT, 0600);
    if (write(fd, loop, sizeof loop) < 0)
        return NULL;
    return mmap(NULL, PAGE, PROT_READ | PROT_EXEC, *place == 'p' ? MAP_PRIVATE : MAP_SHARED, fd, 0);
}

int main(int argc, char **argv) {
    if (argc < 2)
        return 0;
    char *at = place_code(argv[1]);
    if (strcmp(argv[1], "exec") == 0) {
        int n = argv[3][0] - '0';
        announce(argv[2], at, (const char *[]){"code_of_0", "code_of_1", "code_of_2"}[n]);
        (void (*[])(void *)){image_0, image_1, image_2}[n](at);
        argv[3][0]++;
        return n < 2 ? execv("/proc/self/exe", argv) : 0;
    }
    if (strcmp(argv[1], "growth") != 0) {
        announce("w", at, "generated");
        SPIN(at, strcmp(argv[1], "forever") == 0 ? 1e6 : 0.4);
        return 0;
    }
    announce("w", at, "hot_and_old");
    SPIN(at, 0.2);
    FILE *map = open_map("a");
    for (long i = 0; i < 200000; i++)
        fprintf(map, "%p 20 recompiled_%ld /srv/app/modules/package/lib/file.js:1:1\n",
                at + 64 + i % 1000 * 32, i);
    fclose(map);
    afterwards(at);
    return 0;
}
