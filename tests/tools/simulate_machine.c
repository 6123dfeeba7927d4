/* Writes what perf would record on a large, busy machine to standard output, in pipe mode, and its
 * own counts to standard error. tests/e2e/simulation.py runs it, and documents the arguments.
 *
 * The stacks are copies of this program's own, taken inside DIRECTORY/0.so. Each simulated process
 * maps one of that library's copies at the same address, so they are true for all of them. */
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <math.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "common/base/clock.h"
#include "common/base/hash.h"
#include "common/base/log.h"
#include "common/perf/writer.h"

#define SHAPES 1024
#define FUNCTIONS 8
#define DEPTH_MIN 8
#define DEPTH_MAX 40
#define MAPPINGS_MAX 16
#define THREADS_PER_PROCESS 10
#define CGROUPS 100
#define FIRST_PID 1000
#define SHORT_PIDS (1U << 21) /* short processes have the PIDs from here to twice this */
#define SHORT_LIFE_NS (50 * NS_PER_MS)
#define SHORT_ONE_IN 10 /* of the samples */
#define START_NS (1000 * NS_PER_SEC)

extern void *__libc_stack_end; // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

typedef struct Shape {
    uint8_t steps[DEPTH_MAX + 1];
    uint64_t registers[33], pc;
    Buffer stack;
} Shape;

static struct {
    const char *directory;
    uint64_t cpus, threads, binaries, births_per_second, hz, seconds, churn_seconds, lose_one_in;
} plan;

static PerfWriter *writer;
static Shape shapes[SHAPES], *current;
static PerfMmap mappings[MAPPINGS_MAX];
static size_t mapping_count;
static uint64_t now_ns = START_NS, process_count, born, exited, era, generated, lost;

static void must(int result) {
    if (result < 0)
        exit(log_errno(result, "Cannot write the recording") < 0);
}

static uint64_t pick(uint64_t count) {
    static uint64_t draws;
    return hash_u64(hash_u64(++draws)) % count;
}

/* Zipf's law: a few threads and stacks get most of the samples, and the tail is long. */
static uint64_t pick_skewed(uint64_t count) {
    return (uint64_t)pow((double)count + 1, (double)pick(UINT32_MAX) / UINT32_MAX) - 1;
}

#if defined(__x86_64__)
#define REGISTER_MASK 0xff01ff
static uintptr_t keep_registers(const mcontext_t *m) {
    current->registers[6] = m->gregs[REG_RBP];
    current->registers[7] = m->gregs[REG_RSP];
    current->registers[8] = current->pc = m->gregs[REG_RIP];
    return m->gregs[REG_RSP];
}
#else
#define REGISTER_MASK ((1ULL << 33) - 1)
static uintptr_t keep_registers(const mcontext_t *m) {
    memcpy(current->registers, m->regs, sizeof m->regs);
    current->registers[31] = m->sp;
    current->registers[32] = current->pc = m->pc;
    return m->sp;
}
#endif

static void copy_stack(void) {
    static ucontext_t context;
    getcontext(&context);
    uintptr_t sp = keep_registers(&context.uc_mcontext);
    buffer_append(&current->stack, (const void *)sp, (uintptr_t)__libc_stack_end - sp);
}

/* Each shape branches off an earlier one, as the paths of a real program do. */
static void take_shapes(void (*follow)(const uint8_t *steps, void (*leaf)(void))) {
    for (size_t i = 0; i < SHAPES; i++) {
        current = &shapes[i];
        const uint8_t *model = shapes[pick(i ?: 1)].steps;
        size_t depth = DEPTH_MIN + pick(DEPTH_MAX - DEPTH_MIN), shared = depth - 1 - pick(4);
        for (size_t level = 0; level < depth; level++)
            current->steps[level] =
                level < shared && model[level] ? model[level] : 1 + pick(FUNCTIONS);
        follow(current->steps, copy_stack);
    }
}

static int note_mappings(struct dl_phdr_info *object, size_t size, void *userdata) {
    (void)size, (void)userdata;
    char *path = realpath(*object->dlpi_name ? object->dlpi_name : "/proc/self/exe", NULL);
    for (size_t i = 0; path && i < object->dlpi_phnum && mapping_count < MAPPINGS_MAX; i++) {
        const ElfW(Phdr) *p = &object->dlpi_phdr[i];
        if (p->p_type == PT_LOAD && (p->p_flags & PF_X))
            mappings[mapping_count++] = (PerfMmap){.start = object->dlpi_addr + p->p_vaddr,
                                                   .size = p->p_memsz,
                                                   .offset = p->p_offset,
                                                   .prot = PROT_READ | PROT_EXEC,
                                                   .path = path};
    }
    return 0;
}

static void emit(uint32_t type, uint32_t pid, uint32_t tid, PerfRecord record) {
    record.type = type;
    record.misc |= PERF_RECORD_MISC_USER;
    record.pid = pid;
    record.tid = tid;
    record.time_ns = now_ns;
    must(perf_writer_add_record(writer, 0, &record));
}

static void make_cgroup(uint64_t id) {
    char path[64];
    snprintf(path, sizeof path, "/system.slice/unit-%" PRIu64 ".service", id);
    emit(PERF_RECORD_CGROUP, 1, 1, (PerfRecord){.cgroup = {id, path}});
}

/* Not on the stack, where it would be part of every copy. */
static const char *library_path(uint64_t binary) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%" PRIu64 ".so", plan.directory, binary);
    return path;
}

static void start_process(uint32_t pid, uint32_t parent, uint64_t binary) {
    char name[32];
    snprintf(name, sizeof name, "program-%" PRIu64, binary);
    emit(PERF_RECORD_FORK, pid, pid, (PerfRecord){.task = {parent, parent}});
    emit(PERF_RECORD_COMM, pid, pid,
         (PerfRecord){.misc = PERF_RECORD_MISC_COMM_EXEC, .comm = {name}});
    mappings[mapping_count - 1].path = library_path(binary); /* it was loaded last */
    for (size_t i = 0; i < mapping_count; i++)
        emit(PERF_RECORD_MMAP2, pid, pid, (PerfRecord){.mmap = mappings[i]});
}

static void boot(void) {
    process_count = MAX(plan.binaries, plan.threads / THREADS_PER_PROCESS);
    plan.threads = MAX(plan.threads, process_count);
    for (uint64_t id = 1; id <= CGROUPS + 1; id++)
        make_cgroup(id);
    for (uint64_t i = 0; i < plan.threads; i++) {
        uint32_t pid = FIRST_PID + i % process_count;
        if (i < process_count)
            start_process(pid, 1, i % plan.binaries);
        else
            emit(PERF_RECORD_FORK, pid, FIRST_PID + i, (PerfRecord){.task = {pid, pid}});
        if (i % 1000 == 0 && now_ns++)
            must(perf_writer_end_round(writer));
    }
}

static uint32_t short_pid(uint64_t number) {
    return SHORT_PIDS + number % SHORT_PIDS;
}

/* With churn, each era's short processes have a binary and a cgroup that nothing had before. */
static void come_and_go(uint64_t elapsed_ns) {
    if (plan.churn_seconds && elapsed_ns / NS_PER_SEC / plan.churn_seconds > era)
        make_cgroup(CGROUPS + 1 + ++era);
    uint64_t dead_ms = (elapsed_ns - MIN(elapsed_ns, SHORT_LIFE_NS)) / NS_PER_MS;
    for (; exited < MIN(born, dead_ms * plan.births_per_second / 1000); exited++)
        emit(PERF_RECORD_EXIT, short_pid(exited), short_pid(exited), (PerfRecord){0});
    for (; born < elapsed_ns / NS_PER_MS * plan.births_per_second / 1000; born++)
        start_process(short_pid(born), FIRST_PID + pick_skewed(process_count),
                      plan.churn_seconds ? plan.binaries + era : pick_skewed(plan.binaries));
}

/* The first samples visit every process, so that each binary is needed. */
static void sample(uint32_t cpu) {
    uint64_t thread = generated < process_count ? generated : pick_skewed(plan.threads);
    uint32_t pid = FIRST_PID + thread % process_count, tid = FIRST_PID + thread;
    uint64_t cgroup = 1 + pid % CGROUPS;
    if (generated >= process_count && born > exited && pick(SHORT_ONE_IN) == 0) {
        pid = tid = short_pid(exited + pick(born - exited));
        cgroup = CGROUPS + 1 + era;
    }
    generated++;
    const Shape *shape = &shapes[pick_skewed(SHAPES)];
    emit(PERF_RECORD_SAMPLE, pid, tid,
         (PerfRecord){.cpu = cpu,
                      .sample = {.ip = shape->pc,
                                 .cgroup_id = cgroup,
                                 .regs_abi = PERF_SAMPLE_REGS_ABI_64,
                                 .regs_mask = REGISTER_MASK,
                                 .regs = shape->registers,
                                 .stack = shape->stack.data,
                                 .stack_size = shape->stack.size,
                                 .stack_capacity = shape->stack.size}});
}

static void lose_samples(uint32_t cpu) {
    uint64_t count = 1 + pick(20);
    generated += count;
    lost += count;
    emit(pick(2) ? PERF_RECORD_LOST : PERF_RECORD_LOST_SAMPLES, 1, 1,
         (PerfRecord){.cpu = cpu, .lost = {count}});
}

static void run(void) {
    uint64_t period_ns = NS_PER_SEC / plan.hz;
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = period_ns,
        .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU |
                       PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER | PERF_SAMPLE_CGROUP,
        .sample_regs_user = REGISTER_MASK,
        .sample_stack_user = 32 * KIB,
        .sample_id_all = 1,
    };
    must(perf_writer_new(stdout, true, &writer));
    must(perf_writer_add_event(writer, &attr, 1, "cpu-clock"));
    boot();
    for (uint64_t tick = 1; tick <= plan.seconds * plan.hz; tick++) {
        now_ns = START_NS + tick * period_ns;
        come_and_go(tick * period_ns);
        for (uint32_t cpu = 0; cpu < plan.cpus; cpu++, now_ns += period_ns / plan.cpus)
            (plan.lose_one_in && pick(plan.lose_one_in) == 0 ? lose_samples : sample)(cpu);
        must(perf_writer_end_round(writer));
    }
    must(fflush(stdout) == 0 ? 0 : -errno);
}

int main(int argc, char **argv) {
    uint64_t *numbers[] = {&plan.cpus, &plan.threads, &plan.binaries,      &plan.births_per_second,
                           &plan.hz,   &plan.seconds, &plan.churn_seconds, &plan.lose_one_in};
    if (argc != 2 + ARRAY_SIZE(numbers))
        return log_error(-EINVAL, "See tests/e2e/simulation.py for the arguments") < 0;
    hash_seed = 0; /* the same stream every time */
    plan.directory = argv[1];
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        *numbers[i] = strtoull(argv[2 + i], NULL, 10);

    void *library = dlopen(library_path(0), RTLD_NOW);
    if (!library)
        return log_error(-ENOENT, "%s", dlerror()) < 0;
    take_shapes(dlsym(library, "follow"));
    dl_iterate_phdr(note_mappings, NULL);

    static char output[256 * KIB];
    setvbuf(stdout, output, _IOFBF, sizeof output);
    fcntl(STDOUT_FILENO, F_SETPIPE_SZ, MIB);
    run();
    fprintf(stderr, "%" PRIu64 " %" PRIu64 "\n", generated, lost);
    return 0;
}
