#include "client/cli/grid.h"
#include "client/input/input.h"
#include "client/verbs/verbs.h"
#include "common/base/text.h"

static bool is_listed(const Side *side, const HistoryFile *f) {
    return selector_matches_host(&side->selector, f->host, f->labels) &&
           (window_meets(f->span, side->window) || window_length_ns(side->window) == UINT64_MAX);
}

static bool is_copy(const History *h, const HistoryFile *f) {
    return f > h->files && text_equal(f[-1].id, f->id);
}

static const char *note_of(const History *h, const HistoryFile *f) {
    if (is_copy(h, f))
        return "copy";
    if (!f->is_finished)
        return f->is_open ? "open" : "unfinished";
    return history_file_is_incident(f) ? "incident" : "";
}

static int print_json(const Side *side, const History *h) {
    AUTO_JSON json_object *files = json_object_new_array();
    for (const HistoryFile *f = h->files; f < h->files + h->file_count; f++) {
        if (!is_listed(side, f))
            continue;
        json_object *file = json_append(files, json_object_new_object());
        json_set_name(file, "path", f->path);
        json_set_name(file, "id", f->id);
        json_set_name(file, "host", f->host);
        if (window_length_ns(f->span)) {
            json_set_name(file, "since", format_time_iso(f->span.since).text);
            json_set_name(file, "until", format_time_iso(f->span.until).text);
            json_set_uint(file, "since_ns", f->span.since);
            json_set_uint(file, "until_ns", f->span.until);
        }
        json_set_uint(file, "samples", f->sample_count);
        json_set_uint(file, "bytes", f->size);
        json_set(file, "open", json_object_new_boolean(f->is_open));
        json_set(file, "finished", json_object_new_boolean(f->is_finished));
        json_set(file, "incident", json_object_new_boolean(history_file_is_incident(f)));
    }
    puts(json_text(files));
    return 0;
}

static int print_text(const Side *side, const History *h) {
    AUTO(grid_done) Grid grid = {0};
    grid_column(&grid, "since", ALIGN_RIGHT);
    grid_column(&grid, "length", ALIGN_RIGHT);
    grid_column(&grid, "samples", ALIGN_RIGHT);
    grid_column(&grid, "size", ALIGN_RIGHT);
    grid_column(&grid, "host", ALIGN_LEFT);
    grid_column(&grid, "note", ALIGN_LEFT);
    grid_column(&grid, "file", ALIGN_LEFT);
    for (const HistoryFile *f = h->files; f < h->files + h->file_count; f++) {
        if (!is_listed(side, f))
            continue;
        uint64_t length_ns = window_length_ns(f->span);
        grid_cell(&grid, length_ns ? format_time(f->span.since).text : "-");
        grid_cell(&grid, format_duration(length_ns).text);
        grid_cell(&grid, format_count(f->sample_count).text);
        grid_cell(&grid, format_size(f->size).text);
        grid_cell(&grid, side->arguments.count ? f->host : "");
        grid_cell(&grid, note_of(h, f));
        grid_cell(&grid, f->path);
    }
    if (grid.cell_count == grid.column_count)
        log_info("There are no such snapshots");
    Look look = look_of(stdout);
    look.width = 0; /* a path is for copying, so it is never cut */
    return grid_print(&grid, &look) < 0 ? log_errno(-ENOMEM, "Cannot list the snapshots") : 0;
}

int verb_list(Options *o) {
    int as_json = options_choose_json(o);
    if (as_json < 0)
        return as_json;
    AUTO(input_done) Input input = {0};
    int r = input_open_files(&input, o);
    if (r < 0)
        return r;
    return (as_json ? print_json : print_text)(&o->sides[0], &input.history);
}
