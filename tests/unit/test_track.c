#include "tests/unit/unit.h"

#include <semaphore.h>
#include <sys/mman.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "daemon/track/tracker.h"

#define PID 100
#define TEXT 0x400000

/* A machine with one process, whose answers the test chooses. */
typedef struct Fake {
    Host host;
    const char *mapped_path;
    uint64_t file_size, unchanged_since_ns;
    const char *kernel_symbols;
    sem_t may_answer;
    _Atomic unsigned hung;
    _Atomic bool is_failing;

    sd_event *loop;
    Tracker *tracker;
    unsigned answers, files_opened;
} Fake;

static int find_user(Host *h, uint32_t tid, uint32_t *ret_uid) {
    (void)h;
    *ret_uid = tid;
    return 0;
}

static int read_cgroup(Host *h, uint64_t id, uint32_t tid, Buffer *out) {
    (void)id, (void)tid;
    buffer_puts(out, "/web.service");
    return ((Fake *)h)->is_failing ? -EIO : 0;
}

static int read_facts(Host *h, uint32_t pid, ProcessFacts *ret) {
    if (((Fake *)h)->is_failing)
        return -EIO;
    *ret = (ProcessFacts){.parent_pid = 1, .uid = 1000, .inner_pid = pid, .name = "found"};
    return 0;
}

static int read_threads(Host *h, uint32_t pid, HostTaskFound *found, void *userdata) {
    (void)h;
    found(userdata, pid, "found");
    return 0;
}

static int read_mappings(Host *h, uint32_t pid, HostMappingFound *found, void *userdata) {
    (void)pid;
    const Fake *f = (Fake *)h;
    for (uint64_t i = 0; i < 2; i++)
        found(userdata, &(PerfMmap){.start = TEXT + i * 0x1000,
                                    .size = 0x1000,
                                    .inode = strlen(f->mapped_path),
                                    .path = f->mapped_path});
    return 0;
}

static int open_file(Host *h, const MappedFile *file, const FileStamp *known, OpenedFile *ret) {
    Fake *f = (Fake *)h;
    if (f->is_failing)
        return -EIO;
    if (strcmp(file->mmap.path, "/hung") == 0) {
        f->hung++;
        sem_wait(&f->may_answer);
    }
    *ret = (OpenedFile){.fd = -1,
                        .root_fd = -1,
                        .stamp = {.inode = file->mmap.inode, .size = f->file_size},
                        .unchanged_since_ns = f->unchanged_since_ns};
    if (!known || known->size != f->file_size)
        ret->fd = memfd_create("file", 0);
    return 0;
}

static int open_kernel_symbols(Host *h) {
    if (((Fake *)h)->is_failing)
        return -EIO;
    const char *text = ((Fake *)h)->kernel_symbols;
    int fd = memfd_create("symbols", 0);
    file_write_all(fd, text, strlen(text));
    lseek(fd, 0, SEEK_SET);
    return fd;
}

static void on_file_opened(void *userdata, BinaryFile *file) {
    (void)file;
    ((Fake *)userdata)->files_opened++;
}

static void on_progress(void *userdata) {
    ((Fake *)userdata)->answers++;
}

static int set_up(void **state) {
    static Fake f; /* a job may outlive the test */
    f = (Fake){.host = {.is_live = true,
                        .open_file = open_file,
                        .find_user = find_user,
                        .read_cgroup = read_cgroup,
                        .open_kernel_symbols = open_kernel_symbols,
                        .read_facts = read_facts,
                        .read_threads = read_threads,
                        .read_mappings = read_mappings},
               .mapped_path = "/from-proc"};
    sem_init(&f.may_answer, 0, 0);
    TrackerSettings settings = {
        .host = &f.host, .userdata = &f, .file_opened = on_file_opened, .progress = on_progress};
    *state = &f;
    return MIN(sd_event_new(&f.loop), 0) ?: tracker_new(f.loop, &settings, &f.tracker);
}

static int tear_down(void **state) {
    Fake *f = *state;
    tracker_free(f->tracker);
    sd_event_unref(f->loop);
    return 0;
}

static void add(Fake *f, PerfRecord record) {
    record.tid = record.pid;
    record.time_ns = clock_now_ns();
    tracker_add(f->tracker, &record);
}

static void exec(Fake *f, uint32_t pid, const char *name) {
    add(f, (PerfRecord){.type = PERF_RECORD_COMM,
                        .misc = PERF_RECORD_MISC_COMM_EXEC,
                        .pid = pid,
                        .comm.name = name});
}

static void map(Fake *f, uint32_t pid, uint64_t start, const char *path) {
    add(f, (PerfRecord){
               .type = PERF_RECORD_MMAP2,
               .pid = pid,
               .mmap = {.start = start, .size = 0x1000, .inode = strlen(path), .path = path}});
}

static void fork_from(Fake *f, uint32_t parent, uint32_t child) {
    add(f, (PerfRecord){.type = PERF_RECORD_FORK, .pid = child, .task = {parent, parent}});
}

static SampleContext sample(Fake *f, uint32_t pid) {
    SampleContext context;
    RawSample raw = {.time_ns = clock_now_ns(), .pid = pid, .tid = pid};
    assert_ok(tracker_context(f->tracker, &raw, &context));
    return context;
}

static void turn(Fake *f) {
    tracker_prefetch(f->tracker, clock_now_ns());
    assert_true(sd_event_run(f->loop, 20 * NS_PER_SEC / NS_PER_US) > 0);
    tracker_advance(f->tracker, clock_now_ns());
}

static const char *path_at(Fake *f, const SampleContext *context, uint64_t address) {
    while (!tracker_context_is_ready(f->tracker, context))
        turn(f);
    const Mapping *m = mappings_find(context->mappings, address);
    return m ? m->binary->path : "(none)";
}

static const BinaryFile *file_at(Fake *f, const SampleContext *context, uint64_t address) {
    Mapping *m = mappings_find(context->mappings, address);
    while (tracker_find_file(f->tracker, context, m) == -EAGAIN)
        turn(f);
    return m->file;
}

#define CONTEXT AUTO(sample_context_done) SampleContext

static void a_sample_keeps_the_mappings_of_its_moment(void **state) {
    Fake *f = *state;
    exec(f, PID, "program");
    map(f, PID, TEXT, "/first");
    CONTEXT before = sample(f, PID);
    fork_from(f, PID, PID + 1);
    map(f, PID, TEXT, "/second (deleted)");
    CONTEXT after = sample(f, PID);
    CONTEXT child = sample(f, PID + 1);
    exec(f, PID, "other");
    CONTEXT executed = sample(f, PID);

    assert_string_equal(path_at(f, &before, TEXT), "/first");
    assert_string_equal(path_at(f, &after, TEXT), "/second");
    assert_string_equal(path_at(f, &child, TEXT), "/first");
    assert_string_equal(path_at(f, &executed, TEXT), "(none)");
}

static void proc_is_not_believed_where_a_later_record_disagrees(void **state) {
    Fake *f = *state;
    CONTEXT early = sample(f, PID);
    map(f, PID, TEXT, "/later");
    CONTEXT late = sample(f, PID);

    assert_string_equal(path_at(f, &early, TEXT), "(none)");
    assert_string_equal(path_at(f, &early, TEXT + 0x1000), "/from-proc");
    assert_string_equal(path_at(f, &late, TEXT), "/later");
    assert_int_equal(early.process->uid, 1000);
}

static void proc_is_not_believed_after_an_exec(void **state) {
    Fake *f = *state;
    uint64_t then_ns = clock_now_ns();
    CONTEXT early = sample(f, PID);
    tracker_add(f->tracker, &(PerfRecord){.type = PERF_RECORD_COMM,
                                          .misc = PERF_RECORD_MISC_COMM_EXEC,
                                          .pid = PID,
                                          .tid = PID,
                                          .time_ns = then_ns,
                                          .comm.name = "other"});
    assert_string_equal(path_at(f, &early, TEXT), "(none)");
}

static void lost_records_void_the_known_mappings(void **state) {
    Fake *f = *state;
    exec(f, PID, "program");
    map(f, PID, TEXT, "/before-the-loss");
    add(f, (PerfRecord){.type = PERF_RECORD_LOST});
    CONTEXT context = sample(f, PID);
    assert_string_equal(path_at(f, &context, TEXT), "/from-proc");
}

static void a_file_is_believed_only_while_it_is_unchanged(void **state) {
    Fake *f = *state;
    exec(f, PID, "program");
    map(f, PID, TEXT, "/program");
    CONTEXT first = sample(f, PID);
    const BinaryFile *original = file_at(f, &first, TEXT);
    assert_non_null(original);

    map(f, PID, TEXT, "/program");
    CONTEXT between = sample(f, PID);
    f->file_size = 1;
    f->unchanged_since_ns = clock_now_ns();
    map(f, PID, TEXT, "/program");
    CONTEXT last = sample(f, PID);

    assert_non_null(file_at(f, &last, TEXT));
    assert_ptr_not_equal(file_at(f, &last, TEXT), original);
    assert_null(file_at(f, &between, TEXT));
    assert_int_equal(f->files_opened, 2);
}

static void a_file_that_hangs_does_not_hold_up_the_others(void **state) {
    Fake *f = *state;
    exec(f, PID, "program");
    map(f, PID, TEXT, "/hung");
    map(f, PID, TEXT + 0x1000, "/healthy");
    CONTEXT context = sample(f, PID);
    while (f->files_opened == 0)
        turn(f);
    assert_non_null(file_at(f, &context, TEXT + 0x1000));
    assert_null(mappings_find(context.mappings, TEXT)->file);
    sem_post(&f->may_answer);
    assert_non_null(file_at(f, &context, TEXT));
}

static void one_user_s_hung_files_hold_half_of_the_threads(void **state) {
    Fake *f = *state;
    const unsigned files = 40, share = 16;
    exec(f, PID, "greedy");
    for (uint64_t i = 0; i < files; i++)
        add(f, (PerfRecord){.type = PERF_RECORD_MMAP2,
                            .pid = PID,
                            .mmap = {.start = TEXT + i * 0x1000,
                                     .size = 0x1000,
                                     .minor = i,
                                     .inode = 100 + i,
                                     .path = "/hung"}});
    while (f->hung < share)
        turn(f);
    exec(f, PID + 1, "other");
    map(f, PID + 1, TEXT, "/healthy");
    while (f->files_opened == 0)
        turn(f);
    assert_int_equal(f->hung, share);

    for (unsigned i = 0; i < files; i++)
        sem_post(&f->may_answer);
    while (f->files_opened < files + 1)
        turn(f);
}

/* Waits for the lookups that a sample at this time starts. */
static SampleContext sample_and_wait(Fake *f, uint64_t time_ns) {
    SampleContext context;
    RawSample raw = {.time_ns = time_ns, .pid = PID, .tid = PID, .cgroup_id = 7};
    assert_ok(tracker_context(f->tracker, &raw, &context));
    while (
        !tracker_context_is_ready(f->tracker, &context) ||
        !kernel_symbols_are_ready(tracker_kernel(f->tracker), &(uint64_t){0xffff1234}, 1, time_ns))
        turn(f);
    return context;
}

static void failed_lookups_are_repeated_ever_more_rarely(void **state) {
    Fake *f = *state;
    const unsigned kinds = 3; /* the process, its cgroup, the kernel's symbols */
    f->kernel_symbols = "ffff1000 T _text\nffff1200 t schedule\nffff2000 T _etext\n";
    f->is_failing = true;
    for (unsigned attempt = 1; attempt <= 6; attempt++) {
        uint64_t failed_after_ns = clock_now_ns();
        CONTEXT failed = sample_and_wait(f, failed_after_ns + (NS_PER_SEC << attempt) / 4);
        assert_int_equal(f->answers, attempt * kinds);
        CONTEXT too_early = sample_and_wait(f, failed_after_ns + (NS_PER_SEC << attempt) / 2 - 1);
        assert_int_equal(f->answers, attempt * kinds);
    }
    f->is_failing = false;
    CONTEXT context = sample_and_wait(f, clock_now_ns() + 32 * NS_PER_SEC);
    assert_string_equal(path_at(f, &context, TEXT), "/from-proc");
    assert_int_equal(context.process->uid, 1000);
    assert_string_equal(context.cgroup->unit, "web.service");
    KernelSymbol found;
    kernel_symbols_find(tracker_kernel(f->tracker), 0xffff1234, &found);
    assert_string_equal(found.name, "schedule");
}

static void a_file_that_could_not_be_opened_is_tried_again(void **state) {
    Fake *f = *state;
    f->is_failing = true;
    exec(f, PID, "program");
    map(f, PID, TEXT, "/program");
    CONTEXT context = sample(f, PID);
    assert_null(file_at(f, &context, TEXT));
    f->is_failing = false;
    mappings_find(context.mappings, TEXT)->binary->backoff.failed_ns -= NS_PER_SEC;
    assert_non_null(file_at(f, &context, TEXT));
}

static void lineage_reaches_orphans_and_not_a_reused_pid(void **state) {
    Fake *f = *state;
    exec(f, 1, "init");
    fork_from(f, 1, PID);
    assert_int_equal(tracker_follow(f->tracker, PID), 0);
    fork_from(f, PID, PID + 1);
    add(f, (PerfRecord){.type = PERF_RECORD_EXIT, .pid = PID});
    exec(f, PID + 1, "orphan");
    fork_from(f, 1, PID);
    CONTEXT orphan = sample(f, PID + 1);
    CONTEXT stranger = sample(f, PID);
    assert_int_equal(orphan.lineage, 1);
    assert_int_equal(stranger.lineage, 0);
}

static void processes_are_forgotten_after_they_exit(void **state) {
    Fake *f = *state;
    exec(f, PID, "parent");
    for (uint32_t child = 1000; child < 2000; child++) {
        fork_from(f, PID, child);
        add(f, (PerfRecord){.type = PERF_RECORD_EXIT, .pid = child});
    }
    tracker_advance(f->tracker, clock_now_ns() + 10 * NS_PER_SEC);
    assert_int_equal(tracker_stats(f->tracker).processes, 1);
    assert_int_equal(tracker_stats(f->tracker).threads, 1);
}

static void kernel_addresses_become_offsets_and_never_borrow_a_name(void **state) {
    Fake *f = *state;
    f->kernel_symbols = "ffff1000 T _text\nffff1000 T start\nffff1200 t schedule\n"
                        "ffff2000 T _etext\nffff8040 t ext4_read\t[ext4]\n";
    KernelSymbols *k = tracker_kernel(f->tracker);
    kernel_symbols_add_mapping(
        k, &(PerfMmap){.start = 0xffff8000, .size = 0x100, .path = "/lib/ext4.ko.xz"});
    while (!kernel_symbols_are_ready(k, &(uint64_t){0xffff1234}, 1, 0))
        turn(f);

    KernelSymbol found;
    kernel_symbols_find(k, 0xffff1234, &found);
    assert_string_equal(found.name, "schedule");
    assert_int_equal(found.start, 0x200);
    assert_int_equal(found.offset, 0x234);
    kernel_symbols_find(k, 0xffff8050, &found);
    assert_string_equal(found.object, "[ext4]");
    assert_string_equal(found.name, "ext4_read");
    assert_int_equal(found.offset, 0x50);
    kernel_symbols_find(k, 0xffff9000, &found);
    assert_string_equal(found.name, "");
    assert_int_equal(found.offset, 0);
}

/* Against an array with one owner for each page. */
static void mappings_cut_each_other_as_mmap_does(void **state) {
    (void)state;
    enum {
        PAGES = 64
    };
    static Binary binary = {.references = 1};
    uint64_t offsets[PAGES] = {0};
    Mappings *set = NULL;
    unsigned seed = 1;
    for (uint64_t round = 1; round <= 2000; round++) {
        uint64_t start = rand_r(&seed) % PAGES, end = start + 1 + rand_r(&seed) % (PAGES - start);
        Mapping m = {.start = start, .end = end, .offset = round * 100, .binary = &binary};
        assert_ok(mappings_add(&set, &m));
        for (uint64_t page = start; page < end; page++)
            offsets[page] = m.offset + page - start;
        for (uint64_t page = 0; page < PAGES; page++) {
            const Mapping *found = mappings_find(set, page);
            assert_int_equal(found ? found->offset + page - found->start : 0, offsets[page]);
        }
    }
    mappings_unref(set);
    assert_int_equal(binary.references, 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_sample_keeps_the_mappings_of_its_moment),
        TEST(proc_is_not_believed_where_a_later_record_disagrees),
        TEST(proc_is_not_believed_after_an_exec),
        TEST(lost_records_void_the_known_mappings),
        TEST(a_file_is_believed_only_while_it_is_unchanged),
        TEST(a_file_that_hangs_does_not_hold_up_the_others),
        TEST(one_user_s_hung_files_hold_half_of_the_threads),
        TEST(failed_lookups_are_repeated_ever_more_rarely),
        TEST(a_file_that_could_not_be_opened_is_tried_again),
        TEST(lineage_reaches_orphans_and_not_a_reused_pid),
        TEST(processes_are_forgotten_after_they_exit),
        TEST(kernel_addresses_become_offsets_and_never_borrow_a_name),
        cmocka_unit_test(mappings_cut_each_other_as_mmap_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
