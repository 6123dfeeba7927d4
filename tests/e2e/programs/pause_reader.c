/* Preloaded into perfd-worker. When it has mapped a file of SIZE bytes, it sets the first byte of
 * the file MAILBOX, and waits until the test sets the second. The sandbox allows nothing else. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

static volatile char *mailbox;
static size_t awaited_size;

__attribute__((constructor)) static void open_mailbox(void) {
    const char *path = getenv("MAILBOX"), *size = getenv("SIZE");
    if (!path || !size)
        abort();
    awaited_size = strtoul(size, NULL, 10);
    mailbox = mmap(NULL, 2, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
}

char *elf_rawfile(void *elf, size_t *size);
char *elf_rawfile(void *elf, size_t *size) {
    char *(*real)(void *, size_t *) = dlsym(RTLD_NEXT, "elf_rawfile");
    char *data = real(elf, size);
    if (*size == awaited_size)
        for (mailbox[0] = 1; !mailbox[1];)
            continue;
    return data;
}
