#include "fleet/push.h"

#include <fts.h>
#include <inttypes.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/profile/waits.h"
#include "common/query/result.h"

DEFINE_AUTO(FTS, fts_close)

typedef struct Push {
    FleetEvents events;
    Sink *sink;
    PushCursor *cursor;
    const Anonymizer *anonymizer;
    uint64_t sent, refused;
    size_t unreadable_count;
} Push;

/* The cursor moves only here, once the store has answered for all that it was given. */
static int commit(Push *p) {
    Sink *sink = p->sink;
    int r = sink->flush(sink);
    if (r < 0)
        return r;
    p->sent += sink->sent;
    p->refused += sink->refused;
    p->cursor->totals.sent += sink->sent;
    p->cursor->totals.refused += sink->refused;
    sink->sent = sink->refused = 0;
    return push_cursor_save(p->cursor);
}

/* History's waits keep their marked name, so that a query leaves them out unless it is asked. */
static int select_events(FleetEvents events, const Delivery *d, Batch *ret) {
    const Batch *all = d->batch;
    *ret = (Batch){all->start_ns, all->end_ns, all->wall_offset_ns};
    int r = 0;
    for (const Counter *c = all->counters; r >= 0 && c < all->counters + all->counter_count; c++)
        r = batch_count(ret, c->kind, c->subject, c->value);
    for (const Sample *s = all->samples; r >= 0 && s < all->samples + all->sample_count; s++)
        if (event_is_stored_waits(d->profile, s->event) ||
            (!event_is_extra(d->profile, s->event) &&
             (events == FLEET_BOTH || event_has_waits(d->profile, s->event))))
            r = batch_add(ret, s);
    return r;
}

static int deliver(Push *p, Delivery delivery) {
    AUTO(batch_done) Batch selected = {0};
    if (p->events != FLEET_ALWAYS_ON) {
        if (select_events(p->events, &delivery, &selected) < 0)
            return log_errno(-ENOMEM, "Cannot push a chunk");
        delivery.batch = &selected;
    }
    AUTO(anonymous_chunk_done) AnonymousChunk chunk = {0};
    int r = p->anonymizer ? anonymous_chunk_make(&chunk, p->anonymizer, &delivery) : 0;
    return r < 0 ? log_errno(r, "Cannot anonymize a chunk") : p->sink->add(p->sink, &delivery);
}

static void warn_of_damage(const char *path, const Problem *problem, uint64_t *count) {
    if (!(*count)++)
        log_warning("%s is %s; what cannot be read is left out.", path, problem->text);
}

/* Returns 1 if it has reached the snapshot's end. */
static int push_chunks(Push *p, const char *path, SnapshotReader *reader) {
    Delivery d = {snapshot_reader_id(reader), .origin = snapshot_reader_origin(reader)};
    uint64_t key = push_cursor_key(d.snapshot_id), done = 0, damaged = 0;
    int r = push_cursor_get(p->cursor, key, &done), more = 0;
    snapshot_reader_include(reader, p->events == FLEET_ALWAYS_ON ? 0 : EXTRAS_AS_STORED);
    Problem problem;
    while (r >= 0 && (more = snapshot_reader_next(reader, &d.info, &problem)) != 0) {
        if (more == -EBADMSG) {
            warn_of_damage(path, &problem, &damaged);
            continue;
        }
        if (more < 0)
            break;
        if (d.info.number < done)
            continue;
        if (p->sink->is_full(p->sink, &d.info) && (r = commit(p)) < 0)
            break;
        if (d.info.start_wall_ns < p->sink->oldest_ns && d.info.last_wall_ns < p->sink->oldest_ns) {
            p->sink->refused += d.info.sample_count;
            r = push_cursor_set(p->cursor, key, d.info.number + 1);
            continue;
        }
        int loaded = snapshot_reader_load(reader, &d.profile, &d.batch, &problem);
        if (loaded < 0 && loaded != -EBADMSG) {
            more = loaded;
            break;
        }
        if (loaded < 0)
            warn_of_damage(path, &problem, &damaged);
        r = loaded < 0 ? 0 : deliver(p, d);
        if (r >= 0)
            r = push_cursor_set(p->cursor, key, d.info.number + 1);
    }
    /* An open snapshot may end in a chunk that is being written, so truncation is not reported. */
    if (more < 0 && more != -ENODATA)
        log_warning("%s: %s.", path, problem.text);
    p->unreadable_count += more < 0 && more != -ENODATA;
    return r < 0 ? r : more == 0;
}

/* A finished snapshot is also known by its path, size and time, which saves opening it at every
 * run. */
static int push_file(Push *p, const char *path, const struct stat *st) {
    AUTO(buffer_done) Buffer key = {0};
    buffer_printf(&key, "%s %jd %jd", path, (intmax_t)st->st_size, (intmax_t)st->st_mtime);
    uint64_t id_key = 0, path_key = push_cursor_key(buffer_string(&key));
    if (key.failed || push_cursor_get(p->cursor, path_key, &id_key) < 0)
        return log_errno(-ENOMEM, "Cannot push %s", path);
    /* The lookup keeps the ID's mark from expiring, in case the file is later moved or copied. */
    if (id_key)
        return MIN(push_cursor_get(p->cursor, id_key, &(uint64_t){0}), 0);

    AUTO_CLOSE int fd = file_open_regular(AT_FDCWD, path);
    for (uint64_t offset = 0;;) {
        AUTO(snapshot_reader_free_at) SnapshotReader *reader = NULL;
        Problem problem;
        int r = fd < 0 ? problem_set(&problem, fd, "%s", strerror(-fd))
                       : snapshot_reader_new(fd, offset, &reader, &problem);
        if (r == -ENOENT || r == -ENODATA) /* it has just expired, or has just been created */
            return 0;
        if (r < 0) {
            log_warning("Cannot push %s: %s.", path, problem.text);
            p->unreadable_count += r != -EBADMSG;
            return 0;
        }

        SnapshotSummary summary = snapshot_reader_summary(reader, true);
        r = push_chunks(p, path, reader);
        id_key = push_cursor_key(snapshot_reader_id(reader));
        /* Snapshots that were joined have several IDs, so they are opened at every run. */
        if (r < 0 || !summary.next_offset)
            return r > 0 && summary.finished && !offset
                       ? push_cursor_set(p->cursor, path_key, id_key)
                       : MIN(r, 0);
        offset = summary.next_offset;
    }
}

static int compare_names(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static int push_entry(Push *p, FTS *walk, FTSENT *entry) {
    bool is_top = entry->fts_level == FTS_ROOTLEVEL;
    if (!is_top && history_passes_over(entry->fts_name, false))
        return fts_set(walk, entry, FTS_SKIP);
    if (entry->fts_info == FTS_F && (is_top || text_ends_with(entry->fts_name, SNAPSHOT_SUFFIX)))
        return push_file(p, entry->fts_path, entry->fts_statp);
    if (is_top && entry->fts_errno)
        return log_errno(-entry->fts_errno, "Cannot read %s", entry->fts_path);
    /* A file that vanished during the walk has expired, which is no error. */
    if (entry->fts_errno && entry->fts_errno != ENOENT) {
        log_warning_errno(-entry->fts_errno, "Cannot read %s", entry->fts_path);
        p->unreadable_count++;
    }
    return 0;
}

int push_run(const char *path, FleetEvents events, Sink *sink, PushCursor *cursor,
             const Anonymizer *anonymizer) {
    Push p = {.events = events, .sink = sink, .cursor = cursor, .anonymizer = anonymizer};
    uint64_t started_wall_ns = clock_wall_ns();
    AUTO(fts_close_at) FTS *walk =
        fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, compare_names);
    int r = walk ? 0 : log_errno(-errno, "Cannot read %s", path);
    for (FTSENT *entry; r >= 0 && (entry = fts_read(walk));)
        r = push_entry(&p, walk, entry);
    if (r >= 0)
        r = commit(&p);

    if (p.refused)
        log_warning("The store refused %" PRIu64 " samples for good, and they were skipped. %s",
                    p.refused, sink->refusal.text);
    if (r >= 0 || p.sent)
        log_info("Sent %" PRIu64 " samples to %s.", p.sent, sink->http->shown_url);
    if (r >= 0 && p.unreadable_count)
        return log_error(-EIO, "%zu snapshots or directories could not be read.",
                         p.unreadable_count);
    if (r < 0)
        return r;
    cursor->totals.success_wall_ns = started_wall_ns;
    return push_cursor_finish(cursor);
}
