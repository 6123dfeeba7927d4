#include <ftw.h>
#include <glob.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <zstd.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "daemon/store/store.h"
#include "tests/unit/synthetic.h"
#include "tests/unit/unit.h"

/* The call that brings this to zero fails. */
static atomic_long calls_until_fault;
static atomic_bool is_disk_stalled, is_disk_full;
static atomic_uint syncs;

static bool is_fault(int error) {
    if (calls_until_fault <= 0 || --calls_until_fault != 0)
        return false;
    errno = error;
    return true;
}

#define WRAP(type, name, error, failure, parameters, ...)                                          \
    __typeof__(type) __real_##name parameters, __wrap_##name parameters;                           \
    __typeof__(type) __wrap_##name parameters {                                                    \
        return is_fault(error) ? (failure) : __real_##name(__VA_ARGS__);                           \
    }

/* clang-format off */
WRAP(void *, malloc, ENOMEM, NULL, (size_t size), size)
WRAP(void *, calloc, ENOMEM, NULL, (size_t count, size_t size), count, size)
WRAP(void *, reallocarray, ENOMEM, NULL, (void *p, size_t count, size_t size), p, count, size)
WRAP(char *, strdup, ENOMEM, NULL, (const char *text), text)
WRAP(ZSTD_CCtx *, ZSTD_createCCtx, ENOMEM, NULL, (void))
WRAP(int, openat, EROFS, -1, (int at, const char *path, int flags, int mode), at, path, flags, mode)
WRAP(int, fsync, EIO, -1, (int fd), fd)
/* clang-format on */

int __real_fdatasync(int fd), __wrap_fdatasync(int fd);
int __wrap_fdatasync(int fd) {
    (void)fd;
    syncs++;
    while (is_disk_stalled)
        usleep(1000);
    return is_fault(EIO) ? -1 : 0;
}

ssize_t __real_write(int fd, const void *data, size_t size),
    __wrap_write(int fd, const void *data, size_t size);
ssize_t __wrap_write(int fd, const void *data, size_t size) {
    if (!is_disk_full && !is_fault(ENOSPC))
        return __real_write(fd, data, size);
    __real_write(fd, data, size / 2);
    errno = ENOSPC;
    return -1;
}

typedef struct Fixture {
    char directory[64];
    sd_event *loop;
    StoreSettings settings;
    Origin origin;
    Store *store;
    uint64_t now_ns, seed;
    uint64_t digest; /* of the samples added */
    size_t answers;
    int result;
} Fixture;

static int set_up(void **state) {
    Fixture *f = malloc(sizeof *f);
    *state = f;
    *f = (Fixture){.directory = P_tmpdir "/perfd-store-XXXXXX",
                   .settings = {10 * NS_PER_MIN,
                                GIB,
                                {NS_PER_DAY, GIB, 0, 64 * MIB, GIB, GIB},
                                GIB,
                                getegid()},
                   .now_ns = NS_PER_HOUR};
    assert_non_null(mkdtemp(f->directory));
    return sd_event_new(&f->loop);
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *ftw) {
    (void)st, (void)type, (void)ftw;
    return remove(path);
}

static void remove_directory(const Fixture *f) {
    nftw(f->directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static int tear_down(void **state) {
    Fixture *f = *state;
    is_disk_stalled = is_disk_full = false;
    store_free(f->store);
    sd_event_unref(f->loop);
    remove_directory(f);
    free(f);
    return 0;
}

static int start(Fixture *f) {
    return store_new(f->loop, f->directory, &f->origin, &f->settings, f->now_ns, &f->store, NULL);
}

static void add_samples(Fixture *f, size_t count) {
    for (size_t i = 0; i < count; i++) {
        Sample s;
        if (synthetic_sample(store_profile(f->store), &f->seed, f->now_ns + i, &s) < 0)
            continue;
        f->digest += sample_digest(store_profile(f->store), &s, 0);
        store_add(f->store, &s);
    }
}

static void on_done(void *userdata, int result, const char *path) {
    Fixture *f = userdata;
    assert_true((result < 0) == !path);
    f->answers++;
    f->result = result;
}

static void commit(Fixture *f, bool rotate, StoreDone *done) {
    f->now_ns += 5 * NS_PER_SEC;
    store_commit(f->store, &(StoreCommit){f->now_ns, 0, rotate, .done = done, .userdata = f});
}

static int wait_for_answer(Fixture *f) {
    for (f->answers = 0; !f->answers;)
        assert_int_equal(sd_event_run(f->loop, 60000000), 1);
    return f->result;
}

static int write_chunk(Fixture *f, size_t count, bool rotate) {
    add_samples(f, count);
    commit(f, rotate, on_done);
    return wait_for_answer(f);
}

typedef struct Found {
    Contents contents;
    size_t files, bytes;
} Found;

/* Every snapshot must be whole. */
static Found read_directory(const Fixture *f) {
    char pattern[128];
    snprintf(pattern, sizeof pattern, "%s/*Z-*" SNAPSHOT_SUFFIX, f->directory);
    glob_t paths = {0};
    glob(pattern, 0, NULL, &paths);
    Found found = {.files = paths.gl_pathc};
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        AUTO_CLOSE int fd = open(paths.gl_pathv[i], O_RDONLY);
        struct stat st;
        assert_ok(fstat(fd, &st));
        assert_int_equal(st.st_mode & 0777, 0640);
        assert_int_equal(contents_add(&found.contents, fd), 0);
        found.bytes += st.st_size;
    }
    globfree(&paths);
    return found;
}

/* Returns how many were lost. */
static uint64_t assert_all_are_stored_or_counted(const Fixture *f) {
    Contents c = read_directory(f).contents;
    StoreStats stats = store_stats(f->store);
    uint64_t lost = c.counters[COUNTER_LOST_STORE] + c.counters[COUNTER_LOST_MEMORY];
    assert_int_equal(c.samples, stats.samples_written);
    assert_int_equal(c.samples + lost, stats.samples_added);
    assert_int_equal(lost,
                     stats.counters[COUNTER_LOST_STORE] + stats.counters[COUNTER_LOST_MEMORY]);
    assert_int_equal(c.counters[COUNTER_LOST_RING], stats.counters[COUNTER_LOST_RING]);
    assert_int_equal(stats.error, 0);
    return lost;
}

static void files_rotate_by_time_request_and_origin(void **state) {
    Fixture *f = *state;
    f->settings.rotate_ns = 15 * NS_PER_SEC;
    assert_ok(start(f));
    for (size_t i = 0; i < 7; i++)
        assert_ok(write_chunk(f, 20, false));
    assert_int_equal(read_directory(f).files, 3);
    assert_ok(write_chunk(f, 20, true));
    assert_ok(write_chunk(f, 20, false));
    strcpy(f->origin.labels, "a=b\n");
    store_configure(f->store, &f->origin, &f->settings);
    assert_ok(write_chunk(f, 20, false));

    Found found = read_directory(f);
    assert_int_equal(found.files, 5);
    assert_int_equal(found.contents.digest, f->digest);
    assert_int_equal(store_stats(f->store).files, 5);
    assert_int_equal(store_stats(f->store).bytes, found.bytes);
    assert_int_equal(store_stats(f->store).oldest_wall_ns, NS_PER_HOUR);
}

static void a_full_table_starts_a_segment_and_loses_nothing(void **state) {
    Fixture *f = *state;
    f->settings.table_bytes = 64 * KIB;
    assert_ok(start(f));
    assert_ok(write_chunk(f, 0, false));
    assert_ok(write_chunk(f, 3000, false));
    assert_in_range(store_stats(f->store).table_bytes, 1, 64 * KIB);
    Found found = read_directory(f);
    assert_in_range(found.contents.chunks, 4, 100);
    assert_int_equal(found.contents.digest, f->digest);
}

static void the_total_size_is_kept(void **state) {
    Fixture *f = *state;
    f->settings.limits.max_bytes = 400 * KIB;
    assert_ok(start(f));
    for (size_t i = 0; i < 60; i++) {
        assert_ok(write_chunk(f, 800, false));
        /* The limit counts whole blocks, of which each file wastes a part. */
        assert_in_range(read_directory(f).bytes, i < 50 ? 1 : 300 * KIB, 400 * KIB);
    }
    StoreStats stats = store_stats(f->store);
    assert_in_range(stats.reach_ns, f->now_ns - stats.oldest_wall_ns, 300 * NS_PER_SEC);
}

static void only_old_snapshots_expire(void **state) {
    Fixture *f = *state;
    AUTO_CLOSE int at = open(f->directory, O_RDONLY);
    const char *names[] = {"old.perfd.zst", "notes.txt", "directory.perfd.zst", "link.perfd.zst"};
    assert_ok(mknodat(at, names[0], 0600, 0));
    assert_ok(mknodat(at, names[1], 0600, 0));
    assert_ok(mkdirat(at, names[2], 0700));
    assert_ok(symlinkat(names[1], at, names[3]));
    assert_ok(mknodat(at, "new.perfd.zst", 0600, 0));
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        assert_ok(
            utimensat(at, names[i], (struct timespec[]){{9, 0}, {9, 0}}, AT_SYMLINK_NOFOLLOW));
    assert_ok(start(f));
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        assert_int_equal(faccessat(at, names[i], F_OK, 0) == 0, i > 0);
    assert_ok(faccessat(at, "new.perfd.zst", F_OK, 0));
}

static void below_the_floor_the_reserve_is_kept_and_written(void **state) {
    Fixture *f = *state;
    assert_ok(start(f));
    assert_ok(write_chunk(f, 10, true));
    f->settings.limits.keep_free_bytes = INT64_MAX;
    store_configure(f->store, &f->origin, &f->settings);
    assert_ok(write_chunk(f, 10, false));
    assert_int_equal(read_directory(f).contents.digest, f->digest);
}

static void a_second_store_is_refused(void **state) {
    Fixture *f = *state;
    assert_ok(start(f));
    assert_int_equal(start(f), -EBUSY);
}

static void a_full_disk_drops_counts_and_recovers(void **state) {
    Fixture *f = *state;
    assert_ok(start(f));
    assert_ok(write_chunk(f, 10, false));
    is_disk_full = true;
    for (size_t i = 0; i < 3; i++) {
        store_count(f->store, COUNTER_LOST_RING, NULL, 7);
        assert_int_equal(write_chunk(f, 10, false), -ENOSPC);
    }
    assert_int_equal(store_stats(f->store).error, -ENOSPC);
    is_disk_full = false;
    assert_ok(write_chunk(f, 10, false));
    assert_int_equal(assert_all_are_stored_or_counted(f), 30);
}

static void a_deleted_directory_comes_back(void **state) {
    Fixture *f = *state;
    assert_ok(start(f));
    assert_ok(write_chunk(f, 0, false));
    remove_directory(f);
    assert_int_equal(write_chunk(f, 10, false), -ENOENT);
    assert_ok(write_chunk(f, 10, false));
    assert_int_equal(assert_all_are_stored_or_counted(f), 10);
}

static void a_stalled_disk_holds_up_nobody(void **state) {
    Fixture *f = *state;
    assert_ok(start(f));
    is_disk_stalled = true;
    commit(f, false, on_done);
    for (size_t i = 0; i < 200; i++) {
        add_samples(f, 5);
        commit(f, false, NULL);
    }
    assert_int_equal(wait_for_answer(f), -ETIMEDOUT);
    is_disk_stalled = false;
    while (store_stats(f->store).error)
        assert_int_equal(sd_event_run(f->loop, 60000000), 1);
    assert_ok(write_chunk(f, 5, false));
    assert_int_equal(assert_all_are_stored_or_counted(f), (200 - 127) * 5);
}

static void an_idle_machine_costs_no_sync(void **state) {
    Fixture *f = *state;
    assert_ok(start(f));
    syncs = 0;
    commit(f, false, on_done);
    store_cancel(f->store, f);
    for (size_t i = 0; i < 99; i++)
        commit(f, false, NULL);
    store_free(TAKE(f->store));
    assert_int_equal(syncs, 2); /* the first, which was asked for, and the summary */
    assert_in_range(read_directory(f).bytes, 1, 4000);
}

static void every_allocation_and_write_fails_in_turn(void **state) {
    Fixture *f = *state;
    AUTO_CLOSE int log = dup(STDERR_FILENO), null = open("/dev/null", O_WRONLY);
    size_t losses = 0;
    for (long fault = 1;; fault++) {
        f->seed = 0;
        dup2(null, STDERR_FILENO);
        calls_until_fault = fault;
        if (start(f) < 0)
            assert_ok(start(f));
        for (size_t i = 0; i < 3; i++) {
            store_count(f->store, COUNTER_LOST_RING, NULL, 1);
            write_chunk(f, 3, i == 1);
        }
        long left = atomic_exchange(&calls_until_fault, 0);
        assert_ok(write_chunk(f, 3, false));
        dup2(log, STDERR_FILENO);
        losses += assert_all_are_stored_or_counted(f) > 0;
        store_free(TAKE(f->store));
        remove_directory(f);
        if (left > 0)
            break;
    }
    assert_in_range(losses, 100, 10000);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(files_rotate_by_time_request_and_origin),
        TEST(a_full_table_starts_a_segment_and_loses_nothing),
        TEST(the_total_size_is_kept),
        TEST(only_old_snapshots_expire),
        TEST(below_the_floor_the_reserve_is_kept_and_written),
        TEST(a_second_store_is_refused),
        TEST(a_full_disk_drops_counts_and_recovers),
        TEST(a_deleted_directory_comes_back),
        TEST(a_stalled_disk_holds_up_nobody),
        TEST(an_idle_machine_costs_no_sync),
        TEST(every_allocation_and_write_fails_in_turn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
