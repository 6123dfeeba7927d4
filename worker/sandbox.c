#include "worker/sandbox.h"

#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "common/base/clock.h"
#include "common/base/file.h"

#define NOBODY 65534

/* A worker is the first thing to give up when the machine runs out of memory. */
static void volunteer_for_oom(void) {
    AUTO_CLOSE int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        file_write_all(fd, "1000", 4);
}

static int drop_privileges(void) {
    if (geteuid() == 0) {
        const struct passwd *user = getpwnam("perfd-worker") ?: getpwnam("nobody");
        uid_t uid = user && user->pw_uid ? user->pw_uid : NOBODY;
        gid_t gid = user && user->pw_gid ? user->pw_gid : NOBODY;
        if (setgroups(0, NULL) < 0 || setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0)
            return -errno;
    }
    /* A caller that is not root can have ambient capabilities. */
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capset, &header, none) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return -errno;
    return 0;
}

/* After the change of user, which clears the signal. */
static int die_with_caller(void) {
    struct ucred caller;
    socklen_t size = sizeof caller;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
        getsockopt(STDIN_FILENO, SOL_SOCKET, SO_PEERCRED, &caller, &size) < 0)
        return -errno;
    return caller.pid == getppid() ? 0 : -ESRCH;
}

static int close_descriptors(void) {
    int null = open("/dev/null", O_WRONLY);
    if (null < 0 || dup2(null, STDOUT_FILENO) < 0 || dup2(null, STDERR_FILENO) < 0)
        return -errno;
    return syscall(__NR_close_range, STDERR_FILENO + 1, ~0U, 0) < 0 ? -errno : 0;
}

static int set_limits(const WorkerLimits *limits) {
    const struct {
        int resource;
        rlim_t value;
    } table[] = {
#ifndef __SANITIZE_ADDRESS__
        /* Not RLIMIT_AS: a mapped debug file may be far larger than what is read of it. */
        {RLIMIT_DATA, limits->memory_bytes},
#endif
        {RLIMIT_FSIZE, limits->memory_bytes},
        {RLIMIT_CPU, limits->time_ns / NS_PER_SEC},
        {RLIMIT_STACK, 8 * MIB},
        {RLIMIT_CORE, 0},
        {RLIMIT_NOFILE, 1024},
    };
    for (size_t i = 0; i < ARRAY_SIZE(table); i++) {
        struct rlimit limit;
        if (getrlimit(table[i].resource, &limit) < 0)
            return -errno;
        limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, table[i].value);
        if (setrlimit(table[i].resource, &limit) < 0)
            return -errno;
    }
    return 0;
}

static int allow_calls(scmp_filter_ctx filter) {
    static const int always[] = {
        SCMP_SYS(read),
        SCMP_SYS(pread64),
        SCMP_SYS(write),
        SCMP_SYS(pwrite64),
        SCMP_SYS(lseek),
        SCMP_SYS(close),
        SCMP_SYS(fstat),
        SCMP_SYS(recvmsg),
        SCMP_SYS(brk),
        SCMP_SYS(munmap),
        SCMP_SYS(mremap),
        SCMP_SYS(madvise),
        SCMP_SYS(futex),
        SCMP_SYS(exit_group),
        SCMP_SYS(rt_sigprocmask),
        SCMP_SYS(restart_syscall),
        SCMP_SYS(clock_gettime),
    };
    int r = 0;
    for (size_t i = 0; i < ARRAY_SIZE(always) && r == 0; i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, always[i], 0);
    /* RLIMIT_DATA counts neither shared memory nor stacks. */
    r = r
            ?: seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 2,
                                SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0),
                                SCMP_A3(SCMP_CMP_MASKED_EQ, MAP_SHARED | MAP_GROWSDOWN, 0));
    r = r
            ?: seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fcntl), 1,
                                SCMP_A1(SCMP_CMP_EQ, F_DUPFD_CLOEXEC));
    return r
               ?: seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fcntl), 1,
                                   SCMP_A1(SCMP_CMP_EQ, F_GETFD));
}

static int filter_calls(void) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    if (!filter)
        return -ENOMEM;
    int r = allow_calls(filter) ?: seccomp_load(filter);
    seccomp_release(filter);
    return r;
}

int sandbox_enter(const WorkerLimits *limits, Problem *problem) {
    volunteer_for_oom();
    int r = drop_privileges();
    if (r < 0)
        return problem_set(problem, r,
                           "perfd-worker cannot change its user (it needs CAP_SETUID and "
                           "CAP_SETGID): %s",
                           strerror(-r));
    r = die_with_caller() ?: close_descriptors() ?: set_limits(limits) ?: filter_calls();
    if (r < 0)
        return problem_set(problem, r, "perfd-worker cannot confine itself: %s", strerror(-r));
    return 0;
}
