/* Generates a function that calls outer(), and names it in a perf map. `jit MODE` */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "work.h"

typedef void Generated(unsigned long rounds, void (*callee)(unsigned long));

#ifdef __x86_64__
/* push rbp; mov rbp, rsp; call rsi; pop rbp; ret */
static const uint8_t framed[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3};
/* sub rsp, 24; call rsi; add rsp, 24; ret */
static const uint8_t frameless[] = {0x48, 0x83, 0xec, 24, 0xff, 0xd6, 0x48, 0x83, 0xc4, 24, 0xc3};
#else
/* stp x29, x30, [sp, -32]!; mov x29, sp; blr x1; ldp x29, x30, [sp], 32; ret */
static const uint32_t framed[] = {0xa9be7bfd, 0x910003fd, 0xd63f0020, 0xa8c27bfd, 0xd65f03c0};
/* str x30, [sp, -16]!; blr x1; ldr x30, [sp], 16; ret */
static const uint32_t frameless[] = {0xf81f0ffe, 0xd63f0020, 0xf84107fe, 0xd65f03c0};
#endif

/* The same in every run, so that the map of an earlier program would fit this one. */
#define CODE_ADDRESS ((void *)0x20000000)

static Generated *generate(const void *code, size_t size) {
    char *memory = mmap(CODE_ADDRESS, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memcpy(memory, code, size);
    __builtin___clear_cache(memory, memory + size);
    return (Generated *)memory;
}

static void name(const char *text, const char *how) {
    char path[32];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, how);
    fprintf(map, "not an entry\r\n%p 40 %s\r\n30000000 10 half a line", CODE_ADDRESS, text);
    if (how[0] == 'a')
        fputc('\n', map);
    fclose(map);
}

static KEEP void before(Generated *code, unsigned long rounds, unsigned long calls) {
    while (calls-- > 0)
        code(rounds, outer);
}

static KEEP void after(Generated *code) {
    code(FOREVER, outer);
}

KEEP int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    Generated *code = strcmp(mode, "frameless") == 0 ? generate(frameless, sizeof frameless)
                                                     : generate(framed, sizeof framed);
    if (strcmp(mode, "silent") == 0) {
        say_ready();
        after(code);
    }
    name("first", "a");
    if (strncmp(mode, "frame", 5) == 0) {
        say_ready();
        before(code, 1, FOREVER);
    }
    before(code, 10000000, 1);
    usleep(300000);
    if (strcmp(mode, "exec") == 0)
        execl(argv[0], argv[0], "silent", NULL);
    name("second", strcmp(mode, "rewrite") == 0 ? "w" : "a");
    say_ready();
    after(code);
    return 0;
}
