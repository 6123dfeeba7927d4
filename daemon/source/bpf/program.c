#include "daemon/source/bpf/program.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "common/base/file.h"
#include "common/base/pid_namespace.h"
#include "daemon/source/bpf/safety.h"

#define ATTACHMENTS_PER_CPU 32

static const uint8_t object_bytes[] __attribute__((aligned(8))) = {
#include "daemon/source/bpf/sample.bpf.h"
};

/* The maps that the readers share. */
enum {
    MAP_OUTPUTS,
    MAP_PROCESSES,
    MAP_PROGRAMS,
    MAP_SCRATCH,
    MAP_COUNT
};
static const char *const shared_maps[MAP_COUNT] = {"outputs", "processes", "programs", "scratch"};

struct StackProgram {
    int fd, wakeup_fd, maps[MAP_COUNT];
    int cookies_fd; /* -1 if the kernel keeps an attachment's cookie itself */
    uint32_t tried_readers, loaded_readers; /* a bit for each slot */
    struct ring_buffer *wakeup;
    uint64_t bytes;
    uint16_t last_serial;
    size_t attachment_capacity;
    bool attachment_is_taken[];
};

static int PRINTF_LIKE(2, 0)
    on_libbpf_message(enum libbpf_print_level level, const char *format, va_list arguments) {
    return level == LIBBPF_WARN && getenv("PERFD_DEBUG") ? vfprintf(stderr, format, arguments) : 0;
}

struct bpf_object *bpf_object_open(const void *bytes, size_t size) {
    libbpf_set_print(on_libbpf_message);
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "perfd");
    return bpf_object__open_mem(bytes, size, &options);
}

static uint64_t locked_bytes(int fd) {
    static const char label[] = "\nmemlock:";
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fd);
    AUTO(buffer_done) Buffer text = {0};
    file_read(AT_FDCWD, path, 4 * KIB, &text);
    const char *line = strstr(buffer_string(&text), label);
    return line ? strtoull(line + strlen(label), NULL, 10) : 0;
}

static int set_entries(struct bpf_object *object, const char *map, uint32_t count) {
    return bpf_map__set_max_entries(bpf_object__find_map_by_name(object, map), count);
}

/* Before Linux 6.1 a sampling program may only use hash maps that have all their memory. */
static bool may_use_growing_maps(void) {
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_NO_PREALLOC);
    AUTO_CLOSE int map = bpf_map_create(BPF_MAP_TYPE_HASH, NULL, 4, 4, 1, &options);
    const struct bpf_insn code[] = {
        {.code = BPF_LD | BPF_DW, .dst_reg = BPF_REG_1, .src_reg = BPF_PSEUDO_MAP_FD, .imm = map},
        {0},
        {.code = BPF_ALU64 | BPF_MOV, .dst_reg = BPF_REG_0},
        {.code = BPF_JMP | BPF_EXIT},
    };
    AUTO_CLOSE int program =
        bpf_prog_load(BPF_PROG_TYPE_PERF_EVENT, NULL, "", code, ARRAY_SIZE(code), NULL);
    return program >= 0;
}

static int configure(struct bpf_object *object, const StackProgram *p, bool has_cookies) {
    ProgramConstants constants = {
        .page_bytes = getpagesize(),
        .pid_namespace = pid_namespace_own(),
        .has_cookies = has_cookies,
    };
    int r = bpf_map__set_initial_value(bpf_object__find_map_by_name(object, ".rodata"), &constants,
                                       sizeof constants);
    if (r >= 0)
        r = set_entries(object, "wakeup", getpagesize());
    if (r >= 0)
        r = set_entries(object, "cookies", has_cookies ? 1 : p->attachment_capacity);
    if (r >= 0 && !may_use_growing_maps())
        r = bpf_map__set_map_flags(bpf_object__find_map_by_name(object, "processes"), 0);
    return r < 0 ? r : set_entries(object, "outputs", p->attachment_capacity * OUTPUT_COUNT);
}

static int keep_fd(int fd, int *ret) {
    *ret = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    return *ret < 0 ? -errno : 0;
}

static int ignore_record(void *userdata, void *data, size_t size) {
    (void)userdata, (void)data, (void)size;
    return 0;
}

static int open_wakeup(struct bpf_object *object, StackProgram *p) {
    int r = keep_fd(bpf_object__find_map_fd_by_name(object, "wakeup"), &p->wakeup_fd);
    if (r < 0)
        return r;
    p->wakeup = ring_buffer__new(p->wakeup_fd, ignore_record, NULL, NULL);
    return p->wakeup ? 0 : -errno;
}

static int fill_slot(StackProgram *p, uint32_t slot, const struct bpf_program *program) {
    int fd = bpf_program__fd(program);
    p->bytes += locked_bytes(fd);
    return bpf_map_update_elem(p->maps[MAP_PROGRAMS], &slot, &fd, BPF_ANY);
}

static int load(struct bpf_object *object, StackProgram *p) {
    bool has_cookies =
        libbpf_probe_bpf_helper(BPF_PROG_TYPE_PERF_EVENT, BPF_FUNC_get_attach_cookie, NULL) > 0;
    int r = configure(object, p, has_cookies);
    if (r >= 0)
        r = bpf_object__load(object);
    if (r >= 0 && !has_cookies)
        r = keep_fd(bpf_object__find_map_fd_by_name(object, "cookies"), &p->cookies_fd);
    if (r >= 0)
        r = keep_fd(bpf_program__fd(bpf_object__find_program_by_name(object, "perfd_sample")),
                    &p->fd);
    for (size_t i = 0; r >= 0 && i < MAP_COUNT; i++)
        r = keep_fd(bpf_object__find_map_fd_by_name(object, shared_maps[i]), &p->maps[i]);
    if (r >= 0)
        r = fill_slot(p, PROGRAM_SEND, bpf_object__find_program_by_name(object, "perfd_send"));
    if (r >= 0)
        r = open_wakeup(object, p);
    if (r < 0)
        return r;

    p->bytes += locked_bytes(p->fd);
    for (struct bpf_map *map = NULL; (map = bpf_object__next_map(object, map));)
        p->bytes += locked_bytes(bpf_map__fd(map));
    return 0;
}

static int load_reader(StackProgram *p, uint32_t slot, Cursor bytes) {
    struct bpf_object *object = bpf_object_open(bytes.data, bytes.size);
    int r = object ? 0 : -errno;
    for (size_t i = 0; r >= 0 && i < MAP_COUNT; i++)
        r = bpf_map__reuse_fd(bpf_object__find_map_by_name(object, shared_maps[i]), p->maps[i]);
    if (r >= 0)
        r = bpf_object__load(object);
    if (r >= 0)
        r = fill_slot(p, slot, bpf_object__next_program(object, NULL));
    if (r >= 0)
        p->bytes += locked_bytes(bpf_object__find_map_fd_by_name(object, "described")) +
                    locked_bytes(bpf_object__find_map_fd_by_name(object, "reader_state"));
    bpf_object__close(object);
    return r;
}

static int explain(int error, Problem *problem) {
    if (error == -EPERM)
        return problem_set(problem, error,
                           "The kernel refused the BPF program: perfd needs CAP_BPF, CAP_PERFMON "
                           "and the bpf system call, and on Linux 5.10 no limit on locked memory");
    if (access("/sys/kernel/btf/vmlinux", R_OK) < 0)
        return problem_set(problem, error, "The kernel lacks CONFIG_DEBUG_INFO_BTF");
    return problem_set(problem, error,
                       "The BPF program did not load: %s. It takes Linux 5.10, or 6.0 on arm64. "
                       "With PERFD_DEBUG=1 perfd logs the details",
                       strerror(-error));
}

int stack_program_load(StackProgram **ret, Problem *problem) {
    struct utsname system;
    uname(&system);
    int r = safety_check_kernel(system.release, system.version, problem);
    if (r < 0)
        return r;

    size_t attachments =
        MIN(sysconf(_SC_NPROCESSORS_CONF) * ATTACHMENTS_PER_CPU, UINT16_MAX / OUTPUT_COUNT);
    StackProgram *p = calloc(1, sizeof *p + attachments * sizeof(bool));
    if (!p)
        return problem_set(problem, -ENOMEM, "Out of memory");
    *p = (StackProgram){.fd = -1,
                        .maps = {-1, -1, -1, -1},
                        .wakeup_fd = -1,
                        .cookies_fd = -1,
                        .attachment_capacity = attachments};

    struct bpf_object *object = bpf_object_open(object_bytes, sizeof object_bytes);
    r = object ? load(object, p) : -errno;
    /* libbpf has read megabytes of the kernel's types, and only the descriptors are needed. */
    bpf_object__close(object);
    malloc_trim(0);
    if (r < 0) {
        stack_program_free(p);
        return explain(r, problem);
    }
    *ret = p;
    return 0;
}

void stack_program_free(StackProgram *p) {
    if (!p)
        return;
    close_at(&p->fd);
    for (size_t i = 0; i < MAP_COUNT; i++)
        close_at(&p->maps[i]);
    ring_buffer__free(p->wakeup);
    close_at(&p->wakeup_fd);
    close_at(&p->cookies_fd);
    free(p);
}

uint64_t stack_program_bytes(const StackProgram *p) {
    return p->bytes;
}

int stack_program_start_reading(StackProgram *p, uint32_t pid, const ReaderProcess *how,
                                Cursor reader) {
    uint32_t bit = 1U << how->runtime;
    if (!(p->tried_readers & bit) && load_reader(p, how->runtime, reader) >= 0)
        p->loaded_readers |= bit;
    p->tried_readers |= bit;
    return p->loaded_readers & bit ? bpf_map_update_elem(p->maps[MAP_PROCESSES], &pid, how, BPF_ANY)
                                   : -ENOEXEC;
}

void stack_program_stop_reading(StackProgram *p, uint32_t pid) {
    bpf_map_delete_elem(p->maps[MAP_PROCESSES], &pid);
}

int stack_program_wakeup_fd(const StackProgram *p) {
    return p->wakeup_fd;
}

void stack_program_clear_wakeup(StackProgram *p) {
    ring_buffer__consume(p->wakeup);
}

void attachment_output_attrs(const struct perf_event_attr *event,
                             struct perf_event_attr ret[OUTPUT_COUNT]) {
    uint64_t place =
        PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_CPU;
    ret[OUTPUT_SAMPLES] = ret[OUTPUT_PIECES] = (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_BPF_OUTPUT,
        .sample_period = 1,
        .sample_type = place | PERF_SAMPLE_RAW,
        .read_format = event->read_format,
        .sample_id_all = 1,
        .use_clockid = 1,
        .clockid = event->clockid,
    };
    struct perf_event_attr *samples = &ret[OUTPUT_SAMPLES];
    samples->sample_type |=
        event->sample_type & (PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_CGROUP);
    samples->sample_regs_user = event->sample_regs_user;
    samples->exclude_callchain_user = 1;
}

/* An output counts nothing by itself, so it needs no cgroup: the sampling event has it. */
static int open_output(BpfAttachment *t, BpfOutput which, const struct perf_event_attr *attr,
                       int event_fd, unsigned cpu) {
    int fd = t->fds[which] = syscall(SYS_perf_event_open, attr, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);
    if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, event_fd) < 0 ||
        ioctl(fd, PERF_EVENT_IOC_ID, &t->ids[which]) < 0)
        return -errno;
    uint32_t key = t->cookie.output + which;
    return bpf_map_update_elem(t->program->maps[MAP_OUTPUTS], &key, &fd, BPF_ANY);
}

/* Without a link the program stays until the event is closed, but does nothing without a cookie. */
static int attach(BpfAttachment *t, int event_fd) {
    const StackProgram *p = t->program;
    if (p->cookies_fd < 0) {
        LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = t->cookie.word);
        return t->link_fd = bpf_link_create(p->fd, event_fd, BPF_PERF_EVENT, &options);
    }
    if (ioctl(event_fd, PERF_EVENT_IOC_ID, &t->event_id) < 0 ||
        bpf_map_update_elem(p->cookies_fd, &t->event_id, &t->cookie, BPF_ANY) < 0 ||
        ioctl(event_fd, PERF_EVENT_IOC_SET_BPF, p->fd) < 0)
        return -errno;
    return 0;
}

int attachment_new(StackProgram *p, const struct perf_event_attr plan[OUTPUT_COUNT], int event_fd,
                   unsigned cpu, uint32_t stack_cap_bytes, bool is_counted, BpfAttachment **ret) {
    bool *place = memchr(p->attachment_is_taken, false, p->attachment_capacity);
    BpfAttachment *t = place ? malloc(sizeof *t) : NULL;
    if (!t)
        return place ? -ENOMEM : -EBUSY;
    *place = true;
    size_t index = place - p->attachment_is_taken;
    *t = (BpfAttachment){
        .program = p,
        .cookie = {.stack_cap_bytes = stack_cap_bytes,
                   .is_counted = is_counted,
                   .output = index * OUTPUT_COUNT,
                   .serial = ++p->last_serial},
        .link_fd = -1,
        .fds = {-1, -1},
    };
    int r = 0;
    for (BpfOutput which = 0; which < OUTPUT_COUNT && r >= 0; which++)
        r = open_output(t, which, &plan[which], event_fd, cpu);
    if (r >= 0)
        r = attach(t, event_fd);
    if (r < 0) {
        attachment_free(t);
        return r;
    }
    *ret = t;
    return 0;
}

void attachment_free(BpfAttachment *t) {
    if (!t)
        return;
    close_at(&t->link_fd);
    if (t->event_id)
        bpf_map_delete_elem(t->program->cookies_fd, &t->event_id);
    for (BpfOutput which = 0; which < OUTPUT_COUNT; which++) {
        bpf_map_delete_elem(t->program->maps[MAP_OUTPUTS], &(uint32_t){t->cookie.output + which});
        close_at(&t->fds[which]);
    }
    t->program->attachment_is_taken[t->cookie.output / OUTPUT_COUNT] = false;
    free(t);
}
