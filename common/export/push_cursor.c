#include "common/export/push_cursor.h"

#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "common/base/file.h"
#include "common/base/text.h"

#define SIGNATURE "perfd push cursor 1 for "
#define FILE_BYTES_MAX (32 * MIB)
#define SPARE_LINES 256

/* Without the blanks that an editor may leave at its end. */
static char *take_line(char **rest) {
    char *line = strsep(rest, "\n");
    for (size_t length = strlen(line); length && strchr(" \t\r", line[length - 1]);)
        line[--length] = '\0';
    return line;
}

static int parse_line(PushCursor *c, char *line) {
    if (!*line)
        return 0;
    const char *word = strsep(&line, " ");
    uint64_t numbers[3] = {0};
    for (size_t i = 0; line && i < ARRAY_SIZE(numbers); i++)
        numbers[i] = strtoull(line, &line, 10);
    if (!line || *line)
        return -EBADMSG;
    c->line_count++;
    if (text_equal(word, "totals")) {
        c->totals = (PushTotals){numbers[0], numbers[1], numbers[2]};
        return 0;
    }
    if (!text_equal(word, "mark"))
        return -EBADMSG;
    PushMark *mark = table_ensure(&c->marks, &(PushMark){.key = numbers[0]});
    if (mark)
        mark->value = numbers[1];
    return mark ? 0 : -ENOMEM;
}

/* Returns the size of the whole lines. -EXDEV: it is another kind of store's. */
static int load(PushCursor *c, int fd) {
    AUTO(buffer_done) Buffer file = {0};
    int r = file_read_fd(fd, FILE_BYTES_MAX, &file);
    if (r < 0 || !file.size)
        return r;
    buffer_string(&file);
    char *rest = (char *)file.data;
    const char *store = text_after(take_line(&rest), SIGNATURE);
    if (!store || !rest)
        return -EBADMSG;
    if (c->store && !text_equal(store, c->store))
        return -EXDEV;
    while (r >= 0 && strchr(rest, '\n'))
        r = parse_line(c, take_line(&rest));
    return r < 0 ? r : (int)(rest - (char *)file.data);
}

/* A run that has just ended may have put a new file in the place of the one that was locked. */
static int open_locked(const char *path) {
    for (;;) {
        AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
        struct stat st;
        if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || fstat(fd, &st) < 0)
            return -errno;
        if (!S_ISREG(st.st_mode))
            return -EBADMSG;
        if (st.st_nlink > 0)
            return take_fd(&fd);
    }
}

int push_cursor_open(PushCursor *c, const char *path, const char *store) {
    *c = (PushCursor){path, store, .fd = -1, .unsaved = TABLE_OF(uint64_t),
                      .marks = TABLE_KEYED(PushMark, value)};
    if (!path)
        return 0;
    c->fd = open_locked(path);
    int r = c->fd < 0 ? c->fd : load(c, c->fd);
    if (r == -EWOULDBLOCK)
        return log_error(r, "Another push is using the cursor %s. Wait for it to end.", path);
    if (r == -EXDEV)
        return log_error(
            r,
            "The cursor %s is for another kind of store. Give each its own, or delete it "
            "to change stores.",
            path);
    if (r == -EBADMSG)
        return log_error(r,
                         "%s is not a cursor, or is damaged. Name another file, or delete it to "
                         "send everything again.",
                         path);
    if (r >= 0 && (ftruncate(c->fd, r) < 0 || (!r && dprintf(c->fd, SIGNATURE "%s\n", store) < 0)))
        r = -errno;
    return r < 0 ? log_errno(r, "Cannot use the cursor %s", path) : 0;
}

void push_cursor_done(PushCursor *c) {
    close_at(&c->fd);
    table_done(&c->marks);
    table_done(&c->unsaved);
}

uint64_t push_cursor_key(const char *name) {
    return XXH3_64bits(name, strlen(name));
}

static int use_mark(PushCursor *c, uint64_t key, PushMark **ret) {
    *ret = table_ensure(&c->marks, &(PushMark){.key = key});
    if (!*ret)
        return log_errno(-ENOMEM, "Cannot keep the cursor");
    (*ret)->is_seen = true;
    return 0;
}

int push_cursor_get(PushCursor *c, uint64_t key, uint64_t *ret) {
    PushMark *mark;
    int r = use_mark(c, key, &mark);
    if (r >= 0)
        *ret = mark->value;
    return r;
}

static void print_mark(Buffer *out, const PushMark *mark) {
    buffer_printf(out, "mark %" PRIu64 " %" PRIu64 "\n", mark->key, mark->value);
}

static void print_totals(Buffer *out, const PushTotals *t) {
    buffer_printf(out, "totals %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", t->success_wall_ns, t->sent,
                  t->refused);
}

int push_cursor_set(PushCursor *c, uint64_t key, uint64_t value) {
    PushMark *mark;
    int r = use_mark(c, key, &mark);
    if (r < 0)
        return r;
    mark->value = value;
    r = table_intern(&c->unsaved, &key, &(uint32_t){0});
    return r < 0 ? log_errno(r, "Cannot keep the cursor") : 0;
}

int push_cursor_save(PushCursor *c) {
    AUTO(buffer_done) Buffer lines = {0};
    for (uint32_t i = 0; i < c->unsaved.count; i++) {
        PushMark *mark;
        if (use_mark(c, *(const uint64_t *)table_row(&c->unsaved, i), &mark) < 0)
            return -ENOMEM;
        print_mark(&lines, mark);
    }
    print_totals(&lines, &c->totals);
    c->line_count += c->unsaved.count + 1;
    table_done(&c->unsaved);
    int r = lines.failed ? -ENOMEM : c->path ? file_write_all(c->fd, lines.data, lines.size) : 0;
    return r < 0 ? log_errno(r, "Cannot write the cursor %s", c->path ?: "") : 0;
}

static int rewrite(const PushCursor *c) {
    AUTO(buffer_done) Buffer lines = {0};
    buffer_printf(&lines, SIGNATURE "%s\n", c->store);
    for (uint32_t i = 0; i < c->marks.count; i++) {
        const PushMark *mark = table_row(&c->marks, i);
        if (mark->is_seen && mark->value)
            print_mark(&lines, mark);
    }
    print_totals(&lines, &c->totals);

    AUTO(atomic_file_done) AtomicFile file = {0};
    int r = lines.failed ? -ENOMEM : atomic_file_open(&file, c->path);
    if (r < 0)
        return r;
    fwrite(lines.data, 1, lines.size, file.stream);
    return atomic_file_commit(&file);
}

int push_cursor_finish(PushCursor *c) {
    int r = push_cursor_save(c);
    if (r < 0 || !c->path)
        return r;
    size_t seen = 0;
    for (uint32_t i = 0; i < c->marks.count; i++)
        seen += ((const PushMark *)table_row(&c->marks, i))->is_seen;
    if (c->line_count > 2 * seen + SPARE_LINES)
        r = rewrite(c);
    else if (fdatasync(c->fd) < 0)
        r = -errno;
    return r < 0 ? log_errno(r, "Cannot write the cursor %s", c->path) : 0;
}

int push_cursor_read_totals(const char *path, PushTotals *ret) {
    AUTO(push_cursor_done) PushCursor c = {.fd = file_open_regular(AT_FDCWD, path),
                                           .marks = TABLE_KEYED(PushMark, value)};
    int r = c.fd < 0 ? c.fd : load(&c, c.fd);
    if (r >= 0)
        *ret = c.totals;
    return MIN(r, 0);
}
