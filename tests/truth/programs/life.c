/* Odd ways for a process to begin and end, and for its files to change. `life MODE ARGUMENT...` */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#include "work.h"

#define BRIEF_NS 20000000

extern char etext[];

static KEEP void work_briefly(void) {
    struct timespec used = {0};
    while (used.tv_nsec < BRIEF_NS) {
        outer(200000);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
}

static KEEP void *survivor(void *unused) {
    usleep(50000);
    say_ready();
    outer(FOREVER);
    return unused;
}

static KEEP void main_exits(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, survivor, NULL);
    pthread_exit(NULL);
}

static KEEP void *exec_from_thread(void *argv) {
    execv(*(char **)argv, argv);
    return NULL;
}

static KEEP void thread_execs(char **argv) {
    pthread_t thread;
    pthread_create(&thread, NULL, exec_from_thread, argv);
    pthread_join(thread, NULL);
}

static KEEP void in_vfork(void) {
    say_ready();
    if (vfork() == 0) { /* NOLINT(clang-analyzer-security.insecureAPI.vfork): it is under test */
        outer(FOREVER); /* NOLINT(clang-analyzer-unix.Vfork) */
        _exit(0);
    }
}

/* Runs each program for 20 ms in turn, for ever, all under one PID where that is asked for. */
static KEEP void spawn(char **programs, int reuse) {
    say_ready();
    pid_t pid = 0;
    for (int i = 0;; i = programs[i + 1] ? i + 1 : 0) {
        struct clone_args how = {.exit_signal = SIGCHLD};
        if (reuse && pid > 0)
            how = (struct clone_args){
                .exit_signal = SIGCHLD, .set_tid = (uintptr_t)&pid, .set_tid_size = 1};
        pid = syscall(SYS_clone3, &how, sizeof how);
        if (pid == 0)
            execl(programs[i], programs[i], "brief", NULL);
        if (pid > 0)
            waitpid(pid, NULL, 0);
    }
}

/* Becomes the next program, which is told to become this one again. */
static KEEP void take_turns(char **argv) {
    execl(argv[2], argv[2], argv[1], argv[0], NULL);
}

static KEEP void from_memfd(char **argv) {
    int fd = memfd_create("program", MFD_CLOEXEC), file = open(argv[0], O_RDONLY);
    while (sendfile(fd, file, NULL, 1 << 20) > 0)
        continue;
    fexecve(fd, argv, environ);
}

/* Returns the address at which the library was. */
static KEEP void *use_library(const char *path, const char *symbol) {
    void *library = dlopen(path, RTLD_NOW);
    void (*entry)(unsigned long) = dlsym(library, symbol);
    Dl_info info;
    dladdr(entry, &info);
    entry(5000000);
    dlclose(library);
    return info.dli_fbase;
}

static KEEP void *use_first(const char *path) {
    return use_library(path, "first_plugin");
}

static KEEP void *use_second(const char *path) {
    return use_library(path, "second_plugin");
}

static KEEP void swap_libraries(char **paths) {
    say_ready();
    while (use_first(paths[0]) == use_second(paths[1]))
        continue;
}

/* As the libraries that put text on huge pages do: anonymous memory takes the file's place. */
static KEEP void move_text(void) {
    uintptr_t page = getpagesize();
    char *start = (char *)((uintptr_t)inner & -page);
    size_t size = (etext - start + page - 1) & -page;
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, start, size);
    madvise(copy, size, MADV_HUGEPAGE);
    mprotect(copy, size, PROT_READ | PROT_EXEC);
    __builtin___clear_cache(copy, copy + size);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != start)
        return;
    /* A change of rights is what reports the new mapping. */
    mprotect(start, size, PROT_READ | PROT_WRITE | PROT_EXEC);
    mprotect(start, size, PROT_READ | PROT_EXEC);
    say_ready();
    outer(FOREVER);
}

KEEP int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (strcmp(mode, "brief") == 0)
        work_briefly();
    else if (strcmp(mode, "main-exits") == 0)
        main_exits();
    else if (strcmp(mode, "thread-execs") == 0)
        thread_execs(argv + 2);
    else if (strcmp(mode, "vfork") == 0)
        in_vfork();
    else if (strcmp(mode, "spawn") == 0 || strcmp(mode, "reuse-pid") == 0)
        spawn(argv + 2, mode[0] == 'r');
    else if (strcmp(mode, "take-turns") == 0)
        take_turns(argv);
    else if (strcmp(mode, "memfd") == 0)
        from_memfd(argv + 2);
    else if (strcmp(mode, "swap-libraries") == 0)
        swap_libraries(argv + 2);
    else if (strcmp(mode, "move-text") == 0)
        move_text();
    return 0;
}
