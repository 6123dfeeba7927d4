#include "daemon/source/looker.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/jobs.h"
#include "common/base/pid_namespace.h"
#include "daemon/source/bpf/program.h"

#define SPARE_BYTES_MAX MIB

static const uint8_t object_bytes[] __attribute__((aligned(8))) = {
#include "daemon/source/bpf/look.bpf.h"
};

/* A look that hangs keeps it. */
typedef struct LookProgram {
    _Atomic unsigned references;
    int link_fd;
    LookMemory *memory;
    char *cgroup_directory;
} LookProgram;

struct Looker {
    Live *live;
    const CpuSet *excluded_cpus;
    JobPool *jobs;
    LookProgram *program;
    Problem refusal; /* of the kernel, once it has been asked */
    Buffer spare;
};

struct LookJob {
    Job job;
    Looker *looker;
    LookProgram *program;
    LookPlan plan;
    LookDone *done;
    void *userdata;
    LookResult result;
    Buffer records;
};

static void program_unref(LookProgram *p) {
    if (!p || --p->references > 0)
        return;
    close_at(&p->link_fd);
    if (p->memory)
        munmap(p->memory, sizeof *p->memory);
    free(p->cgroup_directory);
    free(p);
}

static int attach(struct bpf_object *object, LookProgram *p) {
    int r = bpf_object__load(object);
    if (r >= 0)
        r = p->link_fd = bpf_link_create(bpf_program__fd(bpf_object__next_program(object, NULL)), 0,
                                         BPF_TRACE_ITER, NULL);
    if (r < 0)
        return r;
    void *memory = mmap(NULL, sizeof *p->memory, PROT_READ | PROT_WRITE, MAP_SHARED,
                        bpf_object__find_map_fd_by_name(object, ".bss"), 0);
    if (memory == MAP_FAILED)
        return -errno;
    p->memory = memory;
    p->memory->pid_namespace = pid_namespace_own();
    return 0;
}

void looker_prepare(Looker *l) {
    if (l->program->memory || *l->refusal.text)
        return;
    struct bpf_object *object = bpf_object_open(object_bytes, sizeof object_bytes);
    int r = object ? attach(object, l->program) : -errno;
    bpf_object__close(object);
    malloc_trim(0);
    if (r < 0)
        problem_format(&l->refusal,
                       "The kernel refused the BPF program that looks at threads: %s. It takes "
                       "Linux 5.18 with CONFIG_DEBUG_INFO_BTF and CONFIG_SCHED_INFO, and CAP_BPF; "
                       "PERFD_DEBUG=1 logs the details",
                       strerror(-r));
}

/* A copy that has reached the limit often ends in a large block that was never used, as on Ruby's
 * threads. No walk needs that. Only a read's last record can be so large. */
static size_t size_without_zeros(LookMemory *memory) {
    LookRecord *last = NULL;
    for (size_t at = 0; at < memory->used; at += last->header.size)
        last = (LookRecord *)(memory->records + at);
    if (!last || !look_record(&last->header) || last->stack_size < LOOK_STACK_MAX)
        return memory->used;
    static const uint8_t zeros[4 * KIB];
    const uint8_t *end = memory->records + memory->used;
    while (last->stack_size > sizeof zeros && !memcmp(end - sizeof zeros, zeros, sizeof zeros)) {
        end -= sizeof zeros;
        last->stack_size -= sizeof zeros;
        last->header.size -= sizeof zeros;
    }
    return end - memory->records;
}

/* The program ends a read whenever its memory needs emptying. */
static int pass_over_threads(LookJob *look, LookMemory *memory) {
    AUTO_CLOSE int fd = bpf_iter_create(look->program->link_fd);
    if (fd < 0)
        return fd;
    for (ssize_t size = 1; size;) {
        memory->used = 0;
        size = read(fd, &(char){0}, 1);
        if (size < 0 && errno != EAGAIN && errno != EINTR)
            return -errno;
        buffer_append(&look->records, memory->records, size_without_zeros(memory));
        look->job.progress_ns = clock_now_ns();
    }
    return look->records.failed ? -ENOMEM : 0;
}

static void look_run(Job *job) {
    LookJob *look = (LookJob *)job;
    const LookProgram *p = look->program;
    uint64_t before_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    look->result.time_ns = clock_now_ns();
    /* A service that restarts gets a new cgroup, and in between has none. An ID is an inode. */
    struct stat cgroup = {0};
    if (p->cgroup_directory && stat(p->cgroup_directory, &cgroup) < 0)
        return;
    p->memory->plan = look->plan;
    p->memory->cgroup_id = cgroup.st_ino;
    p->memory->began_ns = p->memory->spent = 0;
    look->result.error = pass_over_threads(look, p->memory);
    look->result.cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns;
}

static void look_finish(Job *job, int error) {
    LookJob *look = (LookJob *)job;
    if (!look->done)
        return;
    LookResult result = error ? (LookResult){error, clock_now_ns()} : look->result;
    if (!result.error)
        result.records = cursor_make(look->records.data, look->records.size);
    live_drain(look->looker->live);
    look->done(look->userdata, &result);
    if (!error && !look->looker->spare.data && look->records.capacity <= SPARE_BYTES_MAX) {
        look->looker->spare = look->records;
        look->records = (Buffer){0};
    }
}

static void look_release(Job *job) {
    LookJob *look = (LookJob *)job;
    program_unref(look->program);
    buffer_done(&look->records);
    free(look);
}

int looker_start(Looker *l, const LookPlan *plan, LookDone *done, void *userdata, LookJob **ret,
                 Problem *problem) {
    looker_prepare(l);
    if (*l->refusal.text)
        return problem_set(problem, -EOPNOTSUPP, "%s", l->refusal.text);
    LookJob *look = malloc(sizeof *look);
    if (!look)
        return problem_set(problem, -ENOMEM, "perfd is out of memory");
    *look = (LookJob){{.run = look_run, .done = look_finish, .release = look_release},
                      l,
                      l->program,
                      *plan,
                      done,
                      userdata,
                      .records = l->spare};
    l->program->references++;
    l->spare = (Buffer){0};
    buffer_clear(&look->records);
    look->plan.stack_bytes = MIN(plan->stack_bytes, LOOK_STACK_MAX);
    static_assert(sizeof plan->excluded_cpus == sizeof *l->excluded_cpus, "a bit for each CPU");
    memcpy(look->plan.excluded_cpus, l->excluded_cpus, sizeof plan->excluded_cpus);
    int r = job_pool_submit(l->jobs, &look->job);
    if (r < 0) {
        look_release(&look->job);
        return problem_set(problem, -EBUSY, "An earlier look still waits for a process's memory");
    }
    *ret = look;
    return 0;
}

void look_cancel(LookJob *look) {
    if (look)
        look->done = NULL;
}

const LookHeader *look_next(LookResult *result) {
    const LookHeader *header = (const void *)cursor_take(&result->records, sizeof *header);
    if (header)
        cursor_take(&result->records, header->size - sizeof *header);
    return result->records.failed ? NULL : header;
}

RawSample look_sample(const LookResult *result, const LookRecord *record, const EventType *event) {
    const uint64_t *chain = (const uint64_t *)(record + 1);
    RawSample sample = {
        .time_ns = result->time_ns,
        .pid = record->pid,
        .tid = record->header.tid,
        .cpu = record->cpu,
        .cgroup_id = record->cgroup_id,
        .event = event,
        .kernel_chain = {chain, record->chain_count},
        .is_kernel_thread = record->is_kernel_thread,
        .stack = {record->stack_address, (const uint8_t *)(chain + record->chain_count),
                  record->stack_size},
        .stack_capacity = LOOK_STACK_MAX,
        .still = &record->still,
    };
    if (record->has_registers)
        registers_from_ptrace(record->still.thread.registers, &sample.registers);
    return sample;
}

DEFINE_AUTO(Looker, looker_free)

int looker_new(sd_event *loop, Live *live, const char *cgroup_directory,
               const CpuSet *excluded_cpus, Looker **ret) {
    static const JobPoolSettings pool = {
        .name = "perfd-look",
        .threads_max = 1,
        .patience_ns = 10 * NS_PER_SEC,
        .deadline_ns = 10 * NS_PER_SEC,
        .queue_max = 64,
    };
    AUTO(looker_free_at) Looker *l = calloc(1, sizeof *l);
    if (!l || !(l->program = malloc(sizeof *l->program)))
        return -ENOMEM;
    l->live = live;
    l->excluded_cpus = excluded_cpus;
    *l->program = (LookProgram){.references = 1, .link_fd = -1};
    if (cgroup_directory && !(l->program->cgroup_directory = strdup(cgroup_directory)))
        return -ENOMEM;
    int r = job_pool_new(loop, &pool, &l->jobs);
    if (r >= 0)
        *ret = TAKE(l);
    return r;
}

void looker_free(Looker *l) {
    if (!l)
        return;
    job_pool_free(l->jobs);
    program_unref(l->program);
    buffer_done(&l->spare);
    free(l);
}
