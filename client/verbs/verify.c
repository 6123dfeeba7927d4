#include "client/cli/grid.h"
#include "client/cli/output.h"
#include "client/input/input.h"
#include "client/verbs/verbs.h"

typedef struct FileCheck {
    int error;
    uint64_t chunk_count, sample_count;
    Problem problem;
} FileCheck;

static int read_all(const HistoryFile *f, FileCheck *v) {
    AUTO_CLOSE int fd = -1;
    AUTO(snapshot_reader_free_at) SnapshotReader *reader = NULL;
    int r = history_file_open(f, &fd, &reader, &v->problem);
    if (r < 0)
        return r;

    Problem *first = &v->problem;
    for (ChunkInfo info; (r = snapshot_reader_next(reader, &info, first)) != 0;) {
        const Profile *profile;
        const Batch *batch;
        if (r > 0)
            r = snapshot_reader_load(reader, &profile, &batch, first);
        if (r < 0 && r != -EBADMSG)
            break;
        first = r < 0 ? NULL : first;
        v->chunk_count += r >= 0;
        v->sample_count += r >= 0 ? info.sample_count : 0;
    }
    if (!first)
        return -EBADMSG;
    if (r == 0 && !f->is_finished && !f->is_open)
        log_warning("%s: " HISTORY_UNFINISHED, f->path);
    return r == -ENODATA && f->is_open ? 0 : r;
}

static void print_check(const HistoryFile *f, const FileCheck *v, json_object *results) {
    if (results) {
        json_object *json = json_append(results, json_object_new_object());
        json_set_name(json, "path", f->path);
        json_set(json, "ok", json_object_new_boolean(v->error >= 0));
        json_set_uint(json, "chunks", v->chunk_count);
        json_set_uint(json, "samples", v->sample_count);
        json_set_name(json, "problem", v->error < 0 ? v->problem.text : NULL);
        return;
    }
    progress_clear();
    fputs(v->error < 0 ? "FAIL: " : "PASS: ", stdout);
    print_name(stdout, f->path, 0);
    printf(" (%s samples in %s good chunks)\n", format_count(v->sample_count).text,
           format_count(v->chunk_count).text);
}

int verb_verify(Options *o) {
    int as_json = options_choose_json(o);
    if (as_json < 0)
        return as_json;
    AUTO(input_done) Input input = {0};
    int r = input_open_files(&input, o);
    if (r < 0)
        return r;

    History *h = &input.history;
    AUTO_JSON json_object *results = as_json ? json_object_new_array() : NULL;
    size_t failures = h->fault_count;
    for (size_t i = 0; i < h->file_count; i++) {
        progress_show("Verifying file %zu of %zu", i + 1, h->file_count);
        FileCheck check = {0};
        check.error = read_all(&h->files[i], &check);
        print_check(&h->files[i], &check, results);
        if (check.error < 0) {
            fflush(stdout);
            log_warning("%s: %s", h->files[i].path, check.problem.text);
            failures++;
        }
    }
    progress_clear();
    if (results)
        puts(json_text(results));
    if (failures)
        return log_error(-EBADMSG, "%zu of %zu snapshots failed; reports use their good chunks",
                         failures, h->file_count + h->fault_count);
    return 0;
}
