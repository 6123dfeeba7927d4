#include "common/query/sums_file.h"

#include <limits.h>
#include <zstd.h>

#include "common/base/cursor.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/query/result_codec.h"

#define LEVEL 6
#define UNPACKED_BYTES_MAX (256 * MIB)
#define CHECKSUM_FLAG_BYTE 4 /* of a zstd frame */
#define CHECKSUM_FLAG 4

typedef struct Member {
    char id[32];
    uint64_t size;
} Member;

/* It stands at the start of the file, and again in each part, where a checksum covers it. */
typedef struct Contents {
    Member members[SUMS_SNAPSHOTS_MAX]; /* in the history's order; the rest is zero */
} Contents;

typedef struct Header {
    Contents contents;
    uint64_t ends[SUMS_KIND_COUNT]; /* of the header, and of each kind's zstd frame */
} Header;

static Member member_of(const HistoryFile *f) {
    Member member = {.size = f->size};
    memcpy(member.id, f->id, sizeof member.id);
    return member;
}

static bool is_member(const HistoryFile *f, const Member *member) {
    return f->size == member->size && memcmp(f->id, member->id, sizeof member->id) == 0;
}

DEFINE_AUTO(ZSTD_CCtx, ZSTD_freeCCtx)

static int append_part(Buffer *out, const Contents *contents, SumsKind kind, const Result *result) {
    AUTO(buffer_done) Buffer plain = {0};
    buffer_append(&plain, contents, sizeof *contents);
    buffer_uint(&plain, kind, 1);
    int r = result_encode(result, &plain);
    if (r < 0)
        return r;
    AUTO(ZSTD_freeCCtx_at) ZSTD_CCtx *zstd = ZSTD_createCCtx();
    size_t room = ZSTD_compressBound(plain.size);
    void *packed = buffer_extend(out, room);
    if (!zstd || !packed)
        return -ENOMEM;
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel, LEVEL);
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);
    size_t size = ZSTD_compress2(zstd, packed, room, plain.data, plain.size);
    if (ZSTD_isError(size))
        return -ENOMEM;
    out->size -= room - size;
    return 0;
}

int sums_file_write(int fd, const History *summed, const Result *results) {
    assert(summed->file_count <= SUMS_SNAPSHOTS_MAX);
    Header header = {.ends = {sizeof header}};
    for (size_t i = 0; i < summed->file_count; i++)
        header.contents.members[i] = member_of(&summed->files[i]);
    AUTO(buffer_done) Buffer parts = {0};
    for (SumsKind kind = SUMS_OF_REPORT; kind < SUMS_KIND_COUNT; kind++) {
        int r = append_part(&parts, &header.contents, kind, &results[kind]);
        if (r < 0)
            return r;
        header.ends[kind] = sizeof header + parts.size;
    }
    int r = file_write_all(fd, &header, sizeof header);
    return r < 0 ? r : file_write_all(fd, parts.data, parts.size);
}

static int open_sums(const HistoryFile *f, Header *ret) {
    const char *name = path_basename(f->path);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s" STATE_SUMS "/%.*s" SUMS_SUFFIX, (int)(name - f->path),
             f->path, SUMS_HOUR_LENGTH, name);
    AUTO_CLOSE int fd = file_open_regular(AT_FDCWD, path);
    return fd >= 0 && pread(fd, ret, sizeof *ret, 0) == sizeof *ret ? take_fd(&fd) : -ENOENT;
}

/* Of a file's copies, the first is the longest. */
static bool may_be_summed(const History *h, const HistoryFile *f, Window window) {
    window = window_overlap(window, f->clip);
    return f->is_finished && !f->is_summed && f->span.since >= window.since &&
           f->span.until <= window.until && (f == h->files || !text_equal(f[-1].id, f->id));
}

static void claim_members(History *h, Window window, Window bounds, size_t *leaders,
                          size_t leader) {
    Header header;
    AUTO_CLOSE int fd = open_sums(&h->files[leader], &header);
    if (fd < 0 || !is_member(&h->files[leader], header.contents.members))
        return;
    size_t places[SUMS_SNAPSHOTS_MAX], count = 0;
    bool is_wanted = false;
    for (size_t i = leader; count < SUMS_SNAPSHOTS_MAX && header.contents.members[count].size;) {
        while (i < h->file_count && !is_member(&h->files[i], &header.contents.members[count]))
            i++;
        if (i == h->file_count || !may_be_summed(h, &h->files[i], bounds))
            return;
        is_wanted |= window_meets(h->files[i].span, window);
        places[count++] = i++;
    }
    while (is_wanted && count-- > 0) {
        const char *id = h->files[places[count]].id;
        for (size_t i = places[count]; i < h->file_count && text_equal(h->files[i].id, id); i++) {
            h->files[i].is_summed = true;
            leaders[i] = leader + 1;
        }
    }
}

void sums_file_find(History *h, Window window, size_t *leaders) {
    Window bounds = window_widen(window, h->margin_ns);
    for (size_t i = 0; i < h->file_count; i++)
        if (may_be_summed(h, &h->files[i], bounds))
            claim_members(h, window, bounds, leaders, i);
}

/* Only IDs and sizes are looked at, which no reading changes. */
static bool has_contents(const History *h, const size_t *leaders, size_t leader,
                         const Contents *contents) {
    Contents expected = {0};
    for (size_t i = leader, count = 0; i < h->file_count; i++)
        if (leaders[i] == leader + 1 &&
            (i == leader || !text_equal(h->files[i - 1].id, h->files[i].id)))
            expected.members[count++] = member_of(&h->files[i]);
    return memcmp(&expected, contents, sizeof expected) == 0;
}

static int unpack(int fd, uint64_t offset, uint64_t size, Buffer *out) {
    if (size > SUMS_BYTES_MAX || size <= CHECKSUM_FLAG_BYTE || offset > SUMS_BYTES_MAX)
        return -EBADMSG;
    AUTO_FREE uint8_t *packed = malloc(size);
    if (!packed || pread(fd, packed, size, (off_t)offset) != (ssize_t)size)
        return -EIO;
    unsigned long long whole = ZSTD_getFrameContentSize(packed, size);
    if (whole > UNPACKED_BYTES_MAX || !(packed[CHECKSUM_FLAG_BYTE] & CHECKSUM_FLAG) ||
        !buffer_extend(out, whole))
        return -EBADMSG;
    return ZSTD_decompress(out->data, whole, packed, size) == whole ? 0 : -EBADMSG;
}

int sums_file_read(const History *h, const size_t *leaders, size_t leader, SumsKind kind,
                   Result *ret) {
    Header header;
    AUTO_CLOSE int fd = open_sums(&h->files[leader], &header);
    AUTO(buffer_done) Buffer plain = {0};
    int r = fd < 0 ? fd
                   : unpack(fd, header.ends[kind - 1], header.ends[kind] - header.ends[kind - 1],
                            &plain);
    if (r < 0)
        return r;
    Cursor c = cursor_make(plain.data, plain.size);
    cursor_read(&c, &header.contents, sizeof header.contents);
    if (cursor_u8(&c) != kind || !has_contents(h, leaders, leader, &header.contents))
        return -ESTALE;
    return result_decode(&(Buffer){plain.data + c.position, cursor_left(&c)}, ret);
}
