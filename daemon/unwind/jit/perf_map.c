#include "daemon/unwind/jit/perf_map.h"

#include <ctype.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/hash.h"
#include "common/base/sorted.h"
#include "common/base/text.h"

#define NAME_LENGTH_MAX 512
#define READ_BYTES_MAX (8 * MIB) /* of more than this, only the newest lines are read */
#define TAIL_BYTES (4 * KIB)
#define FILE_TIME_SLACK_NS (20 * NS_PER_MS) /* file times come from a coarse clock */

void perf_map_done(PerfMap *m) {
    free(m->entries);
    buffer_done(&m->names);
    *m = (PerfMap){0};
}

static int append(PerfMap *m, PerfMapEntry entry, const char *name) {
    entry.name = m->names.size;
    buffer_append(&m->names, name, strlen(name) + 1);
    if (m->names.failed || ARRAY_RESERVE(m->entries, m->capacity, m->count + 1) < 0)
        return -ENOMEM;
    m->entries[m->count++] = entry;
    return 0;
}

static bool take_hex(char **text, uint64_t *ret) {
    *text += strspn(*text, " \t");
    if (!isxdigit((uint8_t)(*text)[0]))
        return false;
    *ret = strtoull(*text, text, 16);
    return isblank((uint8_t)(*text)[0]);
}

static int add_line(PerfMap *m, const char *bytes, size_t length) {
    static atomic_uint_fast64_t serials;
    char line[NAME_LENGTH_MAX + 64], *p = line;
    snprintf(line, sizeof line, "%.*s", (int)MIN(length, sizeof line), bytes);
    uint64_t start, size;
    if (!take_hex(&p, &start) || !take_hex(&p, &size) || start + size <= start)
        return 0;
    p += strspn(p, " \t");
    p[MIN(strcspn(p, "\r"), NAME_LENGTH_MAX)] = '\0';
    return *p ? append(m, (PerfMapEntry){start, start + size, ++serials, 0, 0}, p) : 0;
}

static int compare_entries(const void *left, const void *right) {
    const PerfMapEntry *a = left, *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return a->serial < b->serial ? -1 : 1;
}

/* Code that another has overwritten, even in part, is gone. The entries are sorted. */
static void drop_overwritten(PerfMap *m, uint64_t time_ns) {
    size_t kept = 0;
    for (size_t i = 0; i < m->count; i++) {
        PerfMapEntry entry = m->entries[i], *last = kept ? &m->entries[kept - 1] : NULL;
        if (!last || last->end <= entry.start) {
            m->entries[kept++] = entry;
            continue;
        }
        bool is_same = text_equal(perf_map_name(m, last), perf_map_name(m, &entry));
        uint64_t since_ns = is_same ? MAX(last->since_ns, entry.since_ns) : time_ns;
        if (entry.serial > last->serial)
            *last = entry;
        last->since_ns = since_ns;
    }
    m->count = kept;
}

ssize_t perf_map_parse(PerfMap *m, const char *text, size_t size, uint64_t time_ns) {
    size_t done = 0;
    for (const char *end; done < size && (end = memchr(text + done, '\n', size - done));
         done = end + 1 - text)
        if (add_line(m, text + done, end - text - done) < 0)
            return -ENOMEM;
    if (m->count > 0)
        qsort(m->entries, m->count, sizeof *m->entries, compare_entries);
    drop_overwritten(m, time_ns);
    return done;
}

static uint64_t hash_tail(int fd, uint64_t offset) {
    char tail[TAIL_BYTES];
    size_t size = MIN(offset, sizeof tail);
    return pread(fd, tail, size, offset - size) == (ssize_t)size ? hash_bytes(tail, size) : 0;
}

static int read_lines(int fd, uint64_t size, uint64_t *offset, PerfMap *news) {
    uint64_t start = MAX(*offset, size - MIN(size, READ_BYTES_MAX));
    AUTO_FREE char *text = malloc(size - start + 1);
    ssize_t got = text ? pread(fd, text, size - start, start) : -1;
    if (got < 0)
        return -errno;
    bool has_skipped = start > *offset;
    const char *newline = has_skipped ? memchr(text, '\n', got) : NULL;
    size_t partial = newline ? newline + 1 - text : has_skipped ? got : 0;
    ssize_t parsed = perf_map_parse(news, text + partial, got - partial, clock_now_ns());
    if (parsed < 0)
        return parsed;
    *offset = start + partial + parsed;
    return has_skipped;
}

int perf_map_read(int fd, uint64_t born_wall_ns, PerfMapPosition *position, PerfMap *news) {
    struct stat st;
    if (fstat(fd, &st) < 0)
        return -errno;
    PerfMapPosition now = {
        .inode = st.st_ino,
        .modified_wall_ns = timespec_ns(st.st_mtim),
        .size = st.st_size,
        .offset = position->offset,
    };
    bool is_same_file = now.inode == position->inode;
    if (is_same_file && now.size == position->size &&
        now.modified_wall_ns == position->modified_wall_ns)
        return 0;
    bool was_rewritten = !is_same_file || now.size <= position->size ||
                         hash_tail(fd, now.offset) != position->tail_hash;
    if (was_rewritten)
        now.offset = now.modified_wall_ns + FILE_TIME_SLACK_NS < born_wall_ns ? now.size : 0;
    int r = read_lines(fd, now.size, &now.offset, news);
    if (r < 0)
        return r;
    now.tail_hash = hash_tail(fd, now.offset);
    *position = now;
    return was_rewritten || r > 0;
}

/* Also gives back the names of overwritten entries. */
static int keep_newer_half(PerfMap *m) {
    uint64_t oldest = UINT64_MAX, newest = 0;
    for (size_t i = 0; i < m->count; i++) {
        oldest = MIN(oldest, m->entries[i].serial);
        newest = MAX(newest, m->entries[i].serial);
    }
    AUTO(perf_map_done) PerfMap kept = {0};
    for (size_t i = 0; i < m->count; i++)
        if (m->entries[i].serial > oldest + (newest - oldest) / 2 &&
            append(&kept, m->entries[i], perf_map_name(m, &m->entries[i])) < 0)
            return -ENOMEM;
    PerfMap all = *m;
    *m = kept;
    kept = all;
    return 0;
}

int perf_map_merge(PerfMap *m, const PerfMap *news, uint64_t time_ns, size_t bytes_max) {
    if (news->count == 0)
        return 0;
    uint32_t names_start = m->names.size;
    buffer_append(&m->names, news->names.data, news->names.size);
    if (m->names.failed || ARRAY_RESERVE(m->entries, m->capacity, m->count + news->count) < 0)
        return -ENOMEM;

    size_t old = m->count, new = news->count;
    m->count += new;
    while (new > 0) {
        PerfMapEntry *place = &m->entries[old + new - 1];
        if (old > 0 && m->entries[old - 1].start > news->entries[new - 1].start) {
            *place = m->entries[--old];
        } else {
            *place = news->entries[--new];
            place->name += names_start;
        }
    }
    drop_overwritten(m, time_ns);
    while (perf_map_bytes(m) > bytes_max)
        if (keep_newer_half(m) < 0)
            return -ENOMEM;
    return 0;
}

const PerfMapEntry *perf_map_find(const PerfMap *m, uint64_t address, uint64_t time_ns) {
    size_t i = SORTED_COUNT_UP_TO(m->entries, m->count, end, address);
    const PerfMapEntry *entry = i < m->count ? &m->entries[i] : NULL;
    return entry && entry->start <= address && entry->since_ns <= time_ns ? entry : NULL;
}
