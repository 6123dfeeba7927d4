#include "common/profile/codec/chunk_finder.h"

#include <sys/stat.h>

/* A header's checksum tells its number only by trying. These bound the work on a hostile file. */
#define LOST_CHUNKS_MAX 1024
#define FALSE_STARTS_MAX 1024
#define SEARCH_BYTES (16 * KIB)
#define MAGIC_BYTES 4

int read_at(int fd, uint64_t offset, void *space, size_t size, Cursor *ret) {
    ssize_t got = TEMP_FAILURE_RETRY(pread(fd, space, size, offset));
    *ret = cursor_make(space, MAX(got, 0));
    return got < 0 ? -errno : 0;
}

/* Takes up whatever whole frame is at `offset`. Returns 0 if there is none. */
static int resume_at(ChunkFinder *f, uint64_t offset) {
    uint8_t space[FILE_HEADER_MAX], id[SNAPSHOT_ID_SIZE];
    Cursor start;
    int r = read_at(f->fd, offset, space, sizeof space, &start);
    Cursor c = start;
    if (r < 0)
        return r;
    if (envelope_get_file(&c, id, &(Origin){0}) >= 0) {
        f->summary.next_offset = offset;
        f->has_ended = true;
        return 1;
    }
    c = start;
    if (f->summary.finished || envelope_get_summary(&c, &f->summary) >= 0)
        return 0; /* only another snapshot can follow */
    for (uint64_t number = f->number; number <= f->number + LOST_CHUNKS_MAX; number++) {
        c = start;
        if (envelope_get_chunk(&c, number, &(ChunkEnvelope){0}) >= 0) {
            f->number = number;
            f->offset = offset;
            return 1;
        }
    }
    f->false_starts++;
    return 0;
}

/* Returns whether there is anything but zeros from `f->offset` on. */
static int search(ChunkFinder *f) {
    uint8_t space[SEARCH_BYTES];
    bool has_data = false;
    Cursor c = {.size = sizeof space};
    for (uint64_t at = f->checked_offset; c.size == sizeof space; at += c.size - MAGIC_BYTES + 1) {
        int r = read_at(f->fd, at, space, sizeof space, &c);
        for (size_t i = 0; !r && i < c.size && f->false_starts < FALSE_STARTS_MAX; i++) {
            has_data |= space[i] && at + i >= f->offset;
            if (i + MAGIC_BYTES <= c.size && envelope_is_magic(space + i))
                r = resume_at(f, at + i);
        }
        if (r)
            return r;
    }
    f->has_ended = true;
    return has_data;
}

static int pass_summary(ChunkFinder *f, Cursor c) {
    int r = envelope_get_summary(&c, &f->summary);
    if (r < 0)
        return r;
    f->checked_offset = f->offset += c.position;
    return f->summary.chunk_count == f->number ? 0 : -EBADMSG;
}

static int pass_chunk(ChunkFinder *f, Cursor c, ChunkEnvelope *ret) {
    int r = envelope_get_chunk(&c, f->number, ret);
    if (r < 0)
        return r;
    f->checked_offset = f->offset + c.position;
    uint64_t end = f->checked_offset + ret->rows_size + ret->samples_size;
    struct stat st;
    if (end > f->file_size && fstat(f->fd, &st) == 0)
        f->file_size = st.st_size;
    if (end > f->file_size)
        return -ENODATA;
    f->offset = end;
    f->number++;
    summary_add(&f->summary, &ret->header);
    return 1;
}

/* After something that is no whole frame, for the reason `error`. */
static int recover(ChunkFinder *f, int error) {
    uint64_t offset = f->offset, number = f->number;
    int has_data = search(f);
    if (has_data < 0)
        return has_data;
    if (f->summary.next_offset == offset)
        return error == -ENOMSG ? 0 : -EBADMSG;
    /* perfd has just written the rest of it. */
    if (!f->has_ended && f->offset == offset && f->number == number)
        return -ENODATA;
    /* A power cut can leave blocks that were never written. */
    bool is_cut = error == -ENODATA || !has_data ||
                  (f->summary.next_offset && f->summary.next_offset < offset);
    return is_cut && f->has_ended && !f->summary.finished ? -ENODATA : -EBADMSG;
}

int chunk_finder_next(ChunkFinder *f, ChunkEnvelope *ret) {
    while (!f->has_ended) {
        uint8_t space[CHUNK_HEADER_MAX];
        Cursor c;
        int r = read_at(f->fd, f->offset, space, sizeof space, &c);
        if (r < 0 || !c.size)
            return r;
        if (f->summary.finished)
            return recover(f, -ENOMSG);
        r = pass_chunk(f, c, ret);
        if (r == -ENOMSG)
            r = pass_summary(f, c);
        if (r)
            return r > 0 ? r : recover(f, r);
    }
    return 0;
}
