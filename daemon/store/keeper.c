#include "daemon/store/keeper.h"

#include <dirent.h>
#include <inttypes.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/profile/snapshot.h"
#include "common/query/sums_file.h"

#define HOLD_NS NS_PER_HOUR
#define LIMITS_KEYWORD "limits"
#define SUMS_UNNAMED SUMS_STEM ".new" /* one that is left behind is useless, and so is deleted */

DEFINE_AUTO(DIR, closedir)

void keeper_done(Keeper *k) {
    free(k->space.history.items);
    free(k->space.incidents.items);
    free(k->space.sums.items);
    buffer_done(&k->names);
    index_cache_unref(k->indexes);
}

/* Failure is no reason to stop: perfd may not be root, and then the files stay its own. A directory
 * such as /tmp is everybody's, and stays so. */
void keeper_share(const Keeper *k, int fd) {
    struct stat st;
    if (fstat(fd, &st) < 0 || (st.st_mode & S_ISVTX))
        return;
    bool is_shared = k->group != UINT32_MAX && fchown(fd, -1, k->group) == 0;
    fchmod(fd, (S_ISDIR(st.st_mode) ? 0750 : 0640) & (is_shared ? 0770 : 0700));
}

static void share_by_name(const Keeper *k, const char *name, const struct stat *st) {
    bool is_shared = st->st_mode & S_IRGRP;
    if (k->group == UINT32_MAX ? !is_shared : is_shared && st->st_gid == k->group)
        return;
    AUTO_CLOSE int fd = openat(k->directory_fd, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    keeper_share(k, fd);
}

const char *keeper_name(const Keeper *k, const KeptFile *file) {
    return (const char *)k->names.data + file->name;
}

bool keeper_share_hour(const char *a, const char *b) {
    return strncmp(path_basename(a), path_basename(b), SUMS_HOUR_LENGTH) == 0;
}

static int compare_names(const void *left, const void *right, void *keeper) {
    return strcmp(keeper_name(keeper, left), keeper_name(keeper, right));
}

static int compare_age(const void *left, const void *right, void *keeper) {
    const KeptFile *a = left, *b = right;
    if (a->modified_wall_ns != b->modified_wall_ns)
        return a->modified_wall_ns < b->modified_wall_ns ? -1 : 1;
    return compare_names(a, b, keeper);
}

/* Also gives the files to the group. Adds their sizes to `bytes`. */
static int list_files(Keeper *k, const char *place, const char *open_name, KeptFiles *files,
                      uint64_t *bytes) {
    bool are_sums = files == &k->space.sums;
    files->count = 0;
    AUTO_CLOSE int fd = openat(k->directory_fd, place, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    AUTO(closedir_at) DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory)
        return errno == ENOENT ? 0 : -errno;
    keeper_share(k, take_fd(&fd));

    for (const struct dirent *entry; (entry = readdir(directory));) {
        char name[2 * NAME_MAX];
        snprintf(name, sizeof name, "%s/%s", place, entry->d_name);
        struct stat st;
        if (!(are_sums ? strstr(entry->d_name, SUMS_STEM) != NULL
                       : text_ends_with(name, SNAPSHOT_SUFFIX)) ||
            fstatat(k->directory_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(st.st_mode))
            continue;
        share_by_name(k, name, &st);
        if (open_name && text_equal(entry->d_name, open_name))
            continue;
        KeptFile file = {timespec_ns(st.st_mtim), roundup(st.st_size, k->block_bytes),
                         .name = k->names.size};
        buffer_append(&k->names, name, strlen(name) + 1);
        if (k->names.failed || ARRAY_RESERVE(files->items, files->capacity, files->count + 1) < 0)
            return -ENOMEM;
        files->items[files->count++] = file;
        *bytes += st.st_size;
    }
    if (files->count)
        qsort_r(files->items, files->count, sizeof *files->items,
                are_sums ? compare_names : compare_age, k);
    return 0;
}

static Window read_span(const Keeper *k, const KeptFile *file) {
    AUTO_CLOSE int fd = file_open_regular(k->directory_fd, keeper_name(k, file));
    AUTO(snapshot_reader_free_at) SnapshotReader *reader = NULL;
    if (fd < 0 || snapshot_reader_new(fd, 0, &reader, NULL) < 0)
        return WINDOW_NONE;
    SnapshotSummary summary = snapshot_reader_summary(reader, false);
    return summary.chunk_count ? (Window){summary.first_wall_ns, summary.last_wall_ns + 1}
                               : WINDOW_NONE;
}

/* Marks those of another release, and those whose snapshots are gone. */
static void find_useless_sums(Keeper *k) {
    const KeptFiles *history = &k->space.history;
    size_t place = 0; /* both lists are mostly in order */
    for (KeptFile *f = k->space.sums.items; f < k->space.sums.items + k->space.sums.count; f++) {
        size_t left = text_ends_with(keeper_name(k, f), SUMS_SUFFIX) ? history->count : 0;
        for (;
             left && !keeper_share_hour(keeper_name(k, f), keeper_name(k, &history->items[place]));
             left--)
            place = (place + 1) % history->count;
        f->is_useless = !left;
    }
}

static void list(Keeper *k, const char *open_name) {
    KeptFiles *history = &k->space.history;
    buffer_clear(&k->names);
    k->usage.bytes = k->usage.oldest_wall_ns = 0;
    k->is_listed = list_files(k, ".", open_name, history, &k->usage.bytes) >= 0 &&
                   list_files(k, STATE_INCIDENTS, NULL, &k->space.incidents, &(uint64_t){0}) >= 0;
    /* Sums that cannot be listed must not keep history from expiring. */
    list_files(k, STATE_SUMS, NULL, &k->space.sums, &(uint64_t){0});
    find_useless_sums(k);
    k->listing_count++;
    k->usage.files = history->count;
    for (size_t i = 0; i < history->count && !k->usage.oldest_wall_ns; i++) {
        Window span = read_span(k, &history->items[i]);
        k->usage.oldest_wall_ns = window_length_ns(span) ? span.since : 0;
    }
}

/* The limits are kept too, so that a restart is held to the same rule as a reload. */
static void save_absences(Keeper *k) {
    const SpaceLimits *l = &k->accepted;
    AUTO(buffer_done) Buffer text = {0};
    buffer_printf(
        &text, LIMITS_KEYWORD " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n",
        l->max_age_ns, l->max_bytes, l->keep_free_bytes, l->reserve_bytes, l->incidents_bytes);
    absences_format(&k->absences, &text);
    buffer_printf(&text, "%*s\n", (int)(ABSENCES_FILE_BYTES - 1 - text.size), "");
    AUTO_CLOSE int fd =
        openat(k->directory_fd, STATE_ABSENCES, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    keeper_share(k, fd);
    k->absences_changed = text.failed || pwrite(fd, text.data, text.size, 0) != (ssize_t)text.size;
}

void keeper_save_runtimes(const Keeper *k, const char *text) {
    AUTO_CLOSE int fd = openat(k->directory_fd, STATE_RUNTIMES,
                               O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    keeper_share(k, fd);
    file_write_all(fd, text, strlen(text));
}

int keeper_save_sums(Keeper *k, const char *hour, int fd) {
    struct stat st;
    if (fstat(fd, &st) < 0 || (uint64_t)st.st_size > MIN(k->sums_room_bytes, SUMS_BYTES_MAX))
        return -ENOSPC;
    mkdirat(k->directory_fd, STATE_SUMS, 0700);
    AUTO_CLOSE int place =
        openat(k->directory_fd, STATE_SUMS, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (place < 0)
        return -errno;
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%s" SUMS_SUFFIX, hour);
    unlinkat(place, SUMS_UNNAMED, 0);
    AUTO_CLOSE int file =
        openat(place, SUMS_UNNAMED, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return -errno;
    k->is_listed = false;
    keeper_share(k, place);
    keeper_share(k, file);
    errno = ENOSPC; /* for a write that is only short */
    if (sendfile(file, fd, &(off_t){0}, st.st_size) != st.st_size || fdatasync(file) < 0 ||
        renameat(place, SUMS_UNNAMED, place, name) < 0)
        return -errno;
    return 0;
}

void keeper_enter(Keeper *k, const char *path, int directory_fd, const SpaceLimits *limits) {
    AUTO(buffer_done) Buffer text = {0};
    file_read(directory_fd, STATE_ABSENCES, ABSENCES_FILE_BYTES, &text);
    k->path = path;
    k->directory_fd = directory_fd;
    k->absences = absences_parse(buffer_string(&text));
    k->absences_changed = true;
    k->is_listed = false;
    k->accepted = k->wanted = *limits;
    SpaceLimits *l = &k->accepted;
    uint64_t *saved[] = {&l->max_age_ns, &l->max_bytes, &l->keep_free_bytes, &l->reserve_bytes,
                         &l->incidents_bytes};
    char *next = (char *)text_after(buffer_string(&text), LIMITS_KEYWORD);
    for (size_t i = 0; next && i < ARRAY_SIZE(saved); i++)
        *saved[i] = strtoull(next, &next, 10);
}

void keeper_configure(Keeper *k, const SpaceLimits *limits, uint32_t group) {
    if (memcmp(limits, &k->wanted, sizeof *limits) != 0)
        k->usage.held_until_ns = 0;
    if (group != k->group) {
        k->is_listed = false;
        k->absences_changed = true;
    }
    k->wanted = *limits;
    k->group = group;
}

static SpaceLimits limits_in_force(Keeper *k) {
    uint64_t *until_ns = &k->usage.held_until_ns;
    if (memcmp(&k->accepted, &k->wanted, sizeof k->wanted) == 0)
        return k->accepted;
    if (!*until_ns && !k->is_confirmed && policy_is_drastic(&k->accepted, &k->wanted, &k->space)) {
        *until_ns = clock_now_ns() + HOLD_NS;
        log_warning("The new limits in [Storage] would delete over half of the history in %s, so "
                    "they wait for an hour. If they are a mistake, mend them and reload. To apply "
                    "them now, run as root: perfctl vacuum",
                    k->path);
    }
    if (clock_now_ns() < *until_ns && !k->is_confirmed)
        return policy_loosest(&k->accepted, &k->wanted, &k->space);
    *until_ns = 0;
    k->absences_changed = true;
    return k->accepted = k->wanted;
}

static void measure(Keeper *k, OpenSnapshot open) {
    struct statvfs fs;
    Space *s = &k->space;
    bool is_known = fstatvfs(k->directory_fd, &fs) == 0 && fs.f_blocks;
    k->block_bytes = is_known ? MIN(fs.f_frsize, 64 * KIB) : 4 * KIB;
    s->disk_bytes = is_known ? fs.f_blocks * fs.f_frsize : 0;
    s->free_bytes = MIN(is_known ? fs.f_bavail * fs.f_frsize : UINT64_MAX, INT64_MAX / 2);
    s->now_wall_ns = clock_wall_ns();
    s->index_bytes = index_cache_bytes(k->indexes);
    s->open_bytes = roundup(open.bytes, k->block_bytes);
    s->coming_bytes = roundup(open.bytes + open.coming_bytes, k->block_bytes) - s->open_bytes;
    s->write_failed = open.write_failed;
}

/* Deletes the files that have to go for one cause. Returns whether there were any. */
static bool delete_files(Keeper *k, const KeptFiles *files, AbsenceCause cause) {
    Window all = WINDOW_NONE;
    uint64_t count = 0, bytes = 0;
    for (const KeptFile *f = files->items; f < files->items + files->count; f++) {
        if (f->cause != cause)
            continue;
        Window span = read_span(k, f);
        if (unlinkat(k->directory_fd, keeper_name(k, f), 0) < 0)
            continue;
        count++;
        bytes += f->bytes;
        all = window_hull(all, span);
    }
    if (cause == ABSENCE_DISK_FULL)
        k->space.unrepaid_bytes += bytes;
    if (window_length_ns(all) && files == &k->space.history)
        keeper_note_absence(k, (Absence){all.since, all.until, cause});
    if (count && cause != ABSENCE_MAX_AGE)
        log_message(cause == ABSENCE_KEEP_FREE || cause == ABSENCE_DISK_FULL ? LOG_WARNING
                                                                             : LOG_INFO,
                    0, "Deleted %s of %s, in %" PRIu64 " file%s: %s", format_size(bytes).text,
                    window_length_ns(all) ? format_window(all).text : "no known time", count,
                    count == 1 ? "" : "s", absence_explanations[cause]);
    return count;
}

/* Returns the space that they had. */
static uint64_t delete_sums(Keeper *k) {
    uint64_t bytes = 0, short_bytes = 0;
    const KeptFiles *sums = &k->space.sums;
    for (const KeptFile *f = sums->items; f < sums->items + sums->count; f++) {
        if (!f->cause || unlinkat(k->directory_fd, keeper_name(k, f), 0) < 0)
            continue;
        k->is_listed = false;
        bytes += f->bytes;
        short_bytes += f->is_useless ? 0 : f->bytes;
    }
    if (short_bytes)
        log_info("Deleted %s of sums, which can be built again: there is no room for them",
                 format_size(short_bytes).text);
    return bytes;
}

static bool dooms_a_file(const Space *s) {
    return (s->history.count && s->history.items[0].cause) ||
           (s->incidents.count && s->incidents.items[0].cause);
}

void keeper_make_room(Keeper *k, OpenSnapshot open) {
    measure(k, open);
    /* Nothing is deleted by an old listing: somebody may have made room by hand. */
    if (k->is_listed)
        policy_decide(&k->accepted, &k->space);
    if (!k->is_listed || dooms_a_file(&k->space))
        list(k, open.name);
    if (!k->is_listed)
        return;

    SpaceLimits limits = limits_in_force(k);
    SpacePlan plan = policy_decide(&limits, &k->space);
    k->usage.budget_bytes = plan.history_bytes_max;
    uint64_t freed_bytes = index_cache_limit(k->indexes, plan.index_bytes_max);
    if (freed_bytes)
        log_info("Deleted %s of cached indexes, which can be built again: %s",
                 format_size(freed_bytes).text,
                 plan.index_bytes_max < limits.index_bytes ? "the disk is short of space"
                                                           : "over Storage.IndexCacheSize");
    freed_bytes += delete_sums(k);
    k->sums_room_bytes = plan.sums_room_bytes;
    if (open.write_failed && freed_bytes >= k->space.coming_bytes && freed_bytes) {
        k->space.write_failed = false;
        policy_decide(&limits, &k->space);
    }

    bool has_deleted = delete_files(k, &k->space.incidents, ABSENCE_INCIDENTS_SIZE);
    for (AbsenceCause cause = ABSENCE_MAX_AGE; cause <= ABSENCE_DISK_FULL; cause++)
        has_deleted |= delete_files(k, &k->space.history, cause);
    if (has_deleted || !k->is_listed)
        list(k, open.name);
    if (k->absences_changed)
        save_absences(k);
}

void keeper_note_written(Keeper *k, uint64_t bytes) {
    k->space.unrepaid_bytes -= MIN(k->space.unrepaid_bytes, bytes);
}

void keeper_note_absence(Keeper *k, Absence absence) {
    absences_add(&k->absences, absence);
    k->absences_changed = true;
}
