#include "runtime/generic/perf_map.h"

#include <ctype.h>
#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/hash.h"
#include "common/base/sorted.h"
#include "common/base/text.h"

#define NAME_LENGTH_MAX 512
#define READ_BYTES_MAX (256 * MIB) /* of more than this, only the newest lines are read */
#define PIECE_BYTES MIB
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
    static uint64_t serials;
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
        bool is_used = is_same && (last->is_used || entry.is_used);
        if (entry.serial > last->serial)
            *last = entry;
        last->is_used |= is_used;
        last->since_ns = since_ns;
    }
    m->count = kept;
}

/* Returns how many bytes the whole lines were. */
static ssize_t parse_lines(PerfMap *m, const char *text, size_t size, uint64_t time_ns) {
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

/* Gives back the names of overwritten entries, and with `halve` drops the older half of the unused
 * ones, or of all if all are used. */
static int compact(PerfMap *m, bool halve) {
    bool spares_used = false;
    for (size_t i = 0; i < m->count; i++)
        spares_used |= !m->entries[i].is_used;
    uint64_t oldest = UINT64_MAX, newest = 0;
    for (const PerfMapEntry *e = m->entries; e < m->entries + m->count; e++) {
        if (!spares_used || !e->is_used) {
            oldest = MIN(oldest, e->serial);
            newest = MAX(newest, e->serial);
        }
    }

    AUTO(perf_map_done) PerfMap kept = {0};
    for (const PerfMapEntry *e = m->entries; e < m->entries + m->count; e++)
        if ((!halve || (spares_used && e->is_used) || e->serial > oldest + (newest - oldest) / 2) &&
            append(&kept, *e, perf_map_name(m, e)) < 0)
            return -ENOMEM;
    PerfMap all = *m;
    *m = kept;
    kept = all;
    return 0;
}

static int merge(PerfMap *m, const PerfMap *news, uint64_t time_ns, size_t bytes_max) {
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
    int r = perf_map_bytes(m) > bytes_max ? compact(m, false) : 1;
    /* With room to spare, so that the next line does not need another pass. */
    while (r == 0 && perf_map_bytes(m) > bytes_max / 4 * 3)
        r = compact(m, true);
    return MIN(r, 0);
}

static int read_lines(PerfMap *m, const PerfMapReading *reading, uint64_t size, uint64_t *offset) {
    AUTO_FREE char *text = malloc(MIN(size - *offset, PIECE_BYTES) + 1);
    while (text && *offset < size) {
        ssize_t got = pread(reading->fd, text, MIN(size - *offset, PIECE_BYTES), (off_t)*offset);
        AUTO(perf_map_done) PerfMap news = {0};
        ssize_t parsed = got < 0 ? -errno : parse_lines(&news, text, got, reading->time_ns);
        int r = parsed < 0 ? (int)parsed : merge(m, &news, reading->time_ns, reading->bytes_max);
        if (r < 0 || (!parsed && got < (ssize_t)PIECE_BYTES))
            return r;
        *offset += parsed ?: got;
    }
    return text ? 0 : -ENOMEM;
}

int perf_map_read(PerfMap *m, const PerfMapReading *reading, PerfMapPosition *position) {
    struct stat st;
    if (fstat(reading->fd, &st) < 0)
        return -errno;
    PerfMapPosition now = {st.st_ino, timespec_ns(st.st_mtim), st.st_size, position->offset};
    bool is_same_file = now.inode == position->inode;
    if (is_same_file && now.size == position->size &&
        now.modified_wall_ns == position->modified_wall_ns)
        return 0;

    bool was_rewritten = !is_same_file || now.size <= position->size ||
                         hash_tail(reading->fd, now.offset) != position->tail_hash;
    if (was_rewritten)
        now.offset =
            now.modified_wall_ns + FILE_TIME_SLACK_NS < reading->born_wall_ns ? now.size : 0;
    /* What the new lines do not repeat is gone, and what they change was there until now. */
    AUTO(perf_map_done) PerfMap before = {0};
    if (was_rewritten || now.size - now.offset > READ_BYTES_MAX) {
        before = *m;
        *m = (PerfMap){0};
        now.offset = MAX(now.offset, now.size - MIN(now.size, READ_BYTES_MAX));
    }
    int r = read_lines(m, reading, now.size, &now.offset);
    for (PerfMapEntry *e = m->entries; before.count && e < m->entries + m->count; e++) {
        const PerfMapEntry *old = perf_map_find(&before, e->start);
        if (old)
            e->since_ns = text_equal(perf_map_name(m, e), perf_map_name(&before, old))
                              ? old->since_ns
                              : reading->time_ns;
    }
    now.tail_hash = hash_tail(reading->fd, now.offset);
    *position = now;
    return r;
}

PerfMapEntry *perf_map_find(const PerfMap *m, uint64_t address) {
    size_t i = SORTED_COUNT_UP_TO(m->entries, m->count, end, address);
    return i < m->count && m->entries[i].start <= address ? &m->entries[i] : NULL;
}
