/* How far each snapshot has been pushed. The file is a log of text lines, of which the last about a
 * snapshot holds, so a step costs one short write and a kill can tear only the last line.
 * Functions log their errors. */
#pragma once

#include "common/base/log.h"
#include "common/base/string_pool.h"

#define PUSH_CURSOR_DEFAULT_PATH "/var/lib/perfd-push/cursor"

typedef struct PushTotals {
    uint64_t success_wall_ns; /* when a run last left nothing to send; 0 if none has */
    uint64_t sent, refused;   /* samples */
} PushTotals;

/* Of a snapshot, by its ID, or of one of its copies, by its path. */
typedef struct PushMark {
    uint64_t key;
    uint64_t value; /* chunks that are done; for a path, the key of its ID once all are */
    bool is_seen;
} PushMark;

typedef struct PushCursor {
    const char *path; /* NULL: nothing is remembered */
    const char *store;
    int fd;
    Table marks;
    Table unsaved; /* of keys */
    size_t line_count;
    PushTotals totals;
} PushCursor;

/* Locks the file, and creates it if need be. Call push_cursor_done in any case. */
int push_cursor_open(PushCursor *c, const char *path, const char *store);
void push_cursor_done(PushCursor *c);

uint64_t push_cursor_key(const char *name);

/* Gives 0 for a new key, and notes that the mark is still of use. */
int push_cursor_get(PushCursor *c, uint64_t key, uint64_t *ret);

/* Until the next save, only in memory. */
int push_cursor_set(PushCursor *c, uint64_t key, uint64_t value);

/* Writes the marks that were set, and c->totals. */
int push_cursor_save(PushCursor *c);

/* For the end of a run that has seen every snapshot: it may forget the other marks. */
int push_cursor_finish(PushCursor *c);

/* Takes no lock, and logs nothing. */
int push_cursor_read_totals(const char *path, PushTotals *ret);
