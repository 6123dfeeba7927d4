/* What a worker can and cannot do. A child that enters the sandbox stands in for one that a hostile
 * file has taken over. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/base/clock.h"
#include "tests/unit/indexes.h"
#include "tests/unit/unit.h"
#include "worker/sandbox.h"

static const WorkerLimits limits = {.memory_bytes = 64 * MIB, .time_ns = 30 * NS_PER_SEC};

static pid_t parent;
static char own_file[] = "/tmp/perfd-test-XXXXXX";

/* The errno of an attempt in the sandbox, or 0. */
static int outcome_of(long (*attempt)(void)) {
    int pair[2], outcome = -1;
    assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
    parent = getpid();
    pid_t child = fork();
    if (child == 0) {
        dup2(pair[1], STDIN_FILENO);
        if (sandbox_enter(&limits, NULL) >= 0)
            outcome = attempt() < 0 ? errno : 0;
        syscall(SYS_exit_group, write(STDIN_FILENO, &outcome, sizeof outcome) < 0);
    }
    close(pair[1]);
    assert_int_equal(read(pair[0], &outcome, sizeof outcome), sizeof outcome);
    close(pair[0]);
    assert_int_equal(waitpid(child, NULL, 0), child);
    return outcome;
}

static long open_a_file(void) {
    return open(own_file, O_RDONLY);
}

static long look_at_a_file(void) {
    char result[256];
    return syscall(SYS_newfstatat, AT_FDCWD, own_file, result, AT_EMPTY_PATH);
}

static long make_a_socket(void) {
    return socket(AF_UNIX, SOCK_STREAM, 0);
}

static long signal_the_parent(void) {
    return kill(parent, SIGCONT);
}

static long have_the_parent_signalled(void) {
    return fcntl(STDIN_FILENO, F_SETOWN, parent);
}

static long run_a_program(void) {
    return syscall(SYS_execve, own_file, NULL, NULL);
}

static long map(size_t size, int protection, int flags) {
    return mmap(NULL, size, protection, flags | MAP_ANONYMOUS, -1, 0) == MAP_FAILED ? -1 : 0;
}

static long map_code(void) {
    return map(MIB, PROT_READ | PROT_EXEC, MAP_PRIVATE);
}

static long map_uncounted_memory(void) {
    return map(MIB, PROT_WRITE, MAP_SHARED);
}

static long map_a_little(void) {
    return map(MIB, PROT_WRITE, MAP_PRIVATE);
}

static long use_an_inherited_descriptor(void) {
    return lseek(STDERR_FILENO + 1, 0, SEEK_CUR);
}

static void it_reaches_nothing_outside(void **state) {
    (void)state;
    long (*const attempts[])(void) = {
        open_a_file,   look_at_a_file, make_a_socket,        signal_the_parent,
        run_a_program, map_code,       map_uncounted_memory, have_the_parent_signalled,
    };
    AUTO_CLOSE int fd = mkstemp(own_file);
    shell("chmod 666 %s", own_file);
    for (size_t i = 0; i < ARRAY_SIZE(attempts); i++)
        assert_int_equal(outcome_of(attempts[i]), EPERM);
    assert_int_equal(outcome_of(use_an_inherited_descriptor), EBADF);
    assert_int_equal(outcome_of(map_a_little), 0);
    unlink(own_file);
}

static void wait_until_confined(pid_t pid) {
    shell("for i in $(seq 3000); do "
          "[ $(sed -n 's/^Seccomp_filters://p' /proc/%d/status) -gt "
          "$(sed -n 's/^Seccomp_filters://p' /proc/$$/status) ] && exit; sleep 0.01; done; false",
          pid);
}

/* It has been sent no request, so this holds whatever its task will be. */
static void the_real_worker_is_confined_before_it_reads_a_request(void **state) {
    (void)state;
    Worker worker = {0};
    assert_ok(worker_start(&limits, &worker, NULL));
    wait_until_confined(worker.pid);
    const char *format = "grep -P '^(%s)$' /proc/%d/status | wc -l";
    assert_string_equal(shell(format, "(Uid|Gid):(\\t[1-9]\\d*){4}", worker.pid), "2");
    assert_string_equal(shell(format, "Cap(Prm|Eff|Amb):\\t0+|NoNewPrivs:\\t1", worker.pid), "4");
    assert_string_equal(shell(format, "Seccomp:\\t2", worker.pid), "1");
    assert_string_equal(
        shell(
            "grep -cP '^Max (file size +67108864|cpu time +31|core file size +0) ' /proc/%d/limits",
            worker.pid),
        "3");
    /* It is not dumpable, so only root can list its descriptors. */
    assert_string_equal(shell("stat -c %%u /proc/%d/mem", worker.pid), "0");
    if (geteuid() == 0)
        assert_string_equal(shell("ls /proc/%d/fd | xargs", worker.pid), "0 1 2");
    worker_stop(&worker);
}

static void the_worker_dies_with_its_caller(void **state) {
    (void)state;
    int report[2];
    assert_ok(pipe2(report, O_CLOEXEC));
    pid_t caller = fork();
    Worker worker = {0};
    if (caller == 0) {
        if (worker_start(&limits, &worker, NULL) < 0 ||
            write(report[1], &worker, sizeof worker) < 0)
            _exit(1);
        pause();
    }
    close(report[1]);
    assert_int_equal(read(report[0], &worker, sizeof worker), sizeof worker);
    close(report[0]);
    wait_until_confined(worker.pid);
    AUTO_CLOSE int handle = syscall(SYS_pidfd_open, worker.pid, 0);
    /* Stopped, it cannot notice that its socket has closed, like one in an endless loop. */
    kill(worker.pid, SIGSTOP);
    kill(caller, SIGKILL);
    waitpid(caller, NULL, 0);
    assert_int_equal(poll(&(struct pollfd){.fd = handle, .events = POLLIN}, 1, 30000), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_reaches_nothing_outside),
        cmocka_unit_test(the_real_worker_is_confined_before_it_reads_a_request),
        cmocka_unit_test(the_worker_dies_with_its_caller),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
