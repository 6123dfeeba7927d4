#include "client/formats/memory.h"

#include "client/formats/json.h"
#include "client/formats/text.h"
#include "common/base/text.h"

#define PROCESSES_SHOWN 10
#define LARGEST_SHOWN 5

static ShortText format_growth(int64_t bytes) {
    ShortText text;
    snprintf(text.text, sizeof text.text, "%s%.30s",
             bytes > 0   ? "+"
             : bytes < 0 ? "-"
                         : "",
             format_size(bytes < 0 ? -(uint64_t)bytes : (uint64_t)bytes).text);
    return text;
}

static ShortText format_moment(const Result *result, uint64_t wall_ns) {
    return format_time_as(wall_ns,
                          window_length_ns(result->window) >= NS_PER_DAY / 2 ? "%a %H:%M" : "%T");
}

static void add_process_columns(Grid *grid) {
    static const char *const titles[] = {"process", "unit", "container", "pod", "host"};
    grid_column(grid, "pid", ALIGN_RIGHT);
    for (size_t i = 0; i < ARRAY_SIZE(titles); i++)
        grid_column(grid, titles[i], ALIGN_LEFT);
}

static void add_process_cells(Grid *grid, const Result *result, TaskId id) {
    const Profile *profile = result->profile;
    const char *script = profile_task_text(profile, id, TASK_SCRIPT);
    const char *container = profile_task_text(profile, id, TASK_CONTAINER);
    const char *container_id = profile_task_text(profile, id, TASK_CONTAINER_ID);
    grid_cellf(grid, "%u", profile_task(profile, id)->pid);
    grid_cellf(grid, "%s%s%s", task_process_name(profile, id), *script ? " " : "",
               path_basename(script));
    grid_cell(grid, *container_id ? "" : profile_task_text(profile, id, TASK_UNIT));
    grid_cellf(grid, "%.*s", *container ? INT_MAX : 12, *container ? container : container_id);
    grid_cell(grid, profile_task_text(profile, id, TASK_POD));
    grid_cell(grid,
              result->hosts.entries.count > 1 ? profile_task_text(profile, id, TASK_HOST) : "");
}

static int print_kills(const Look *look, const Levels *levels) {
    AUTO(grid_done) Grid grid = {0};
    grid_column(&grid, "time", ALIGN_LEFT);
    grid_column(&grid, "resident", ALIGN_RIGHT);
    add_process_columns(&grid);
    for (uint32_t i = 0; i < levels->processes.count; i++) {
        const ProcessLevels *p = table_row(&levels->processes, i);
        if (!p->killed_ns)
            continue;
        grid_cell(&grid, format_time(p->killed_ns).text);
        grid_style(&grid, look->red);
        grid_cell(&grid, format_size(p->after).text);
        add_process_cells(&grid, &levels->result, p->task);
    }
    if (grid.cell_count == grid.column_count)
        return 0;
    text_heading(look, "OOM kills");
    return grid_print(&grid, look);
}

static void add_row(Grid *grid, const Result *result, const ProcessLevels *p) {
    AUTO(buffer_done) Buffer note = {0};
    if (p->started_ns)
        buffer_printf(&note, "started %s", format_moment(result, p->started_ns).text);
    if (p->killed_ns || p->ended_ns)
        buffer_printf(&note, "%s%s %s", note.size ? ", " : "", p->killed_ns ? "killed" : "ended",
                      format_moment(result, p->killed_ns ?: p->ended_ns).text);
    grid_cell(grid, format_growth(process_growth(p)).text);
    grid_cell(grid, format_size(p->before).text);
    grid_cell(grid, format_size(p->after).text);
    grid_cell(grid, format_size(p->peak).text);
    grid_cell(grid, format_size(p->anonymous_after).text);
    add_process_cells(grid, result, p->task);
    grid_cell(grid, buffer_string(&note));
}

static int print_table(const Look *look, const char *title, const Result *result,
                       const ProcessLevels *rows, size_t count) {
    static const char *const titles[] = {"growth", "before", "after", "peak", "anonymous"};
    if (!count)
        return 0;
    AUTO(grid_done) Grid grid = {0};
    for (size_t i = 0; i < ARRAY_SIZE(titles); i++)
        grid_column(&grid, titles[i], ALIGN_RIGHT);
    add_process_columns(&grid);
    grid_column(&grid, "note", ALIGN_LEFT);
    for (size_t i = 0; i < count; i++)
        add_row(&grid, result, &rows[i]);
    text_heading(look, title);
    return grid_print(&grid, look);
}

/* From the process's own low to its peak, since growth is often a small part of the whole. */
static void print_line(const Look *look, const Result *result, const ProcessLevels *p) {
    static const char *const blocks[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    uint64_t low = p->before;
    for (size_t i = 0; i < result->slice_count; i++)
        low = MIN(low, p->slices[i] ?: low);
    fprintf(look->out, "%9s  ", format_growth(process_growth(p)).text);
    for (size_t i = 0; i < result->slice_count; i++) {
        double height = (double)(p->slices[i] - low) / (double)MAX(p->peak - low, 1);
        bool is_gap = !result_covered_ns(result, result_slice(result, i));
        fputs(is_gap ? "·" : p->slices[i] ? blocks[(size_t)(height * 7 + 0.5)] : " ", look->out);
    }
    fputs("  ", look->out);
    print_name(look->out, task_process_name(result->profile, p->task), 0);
    fprintf(look->out, " %u\n", profile_task(result->profile, p->task)->pid);
}

static void print_timeline(const Look *look, const Result *result, const ProcessLevels *rows,
                           size_t count) {
    if (!count)
        return;
    ShortText first = format_moment(result, result->window.since),
              last = format_moment(result, result->window.until);
    int room = (int)result->slice_count - (int)strlen(first.text);
    fprintf(look->out, "\n%s%9s%s  %s%s%*s  a column is %s%s\n", look->bold, "GROWTH", look->plain,
            look->dim, first.text, MAX(room, 0), room > (int)strlen(last.text) ? last.text : "",
            format_duration(result->slice_ns).text, look->plain);
    for (size_t i = 0; i < count; i++)
        print_line(look, result, &rows[i]);
}

static int compare_peaks(const void *left, const void *right) {
    const ProcessLevels *a = left, *b = right;
    return (a->peak < b->peak) - (a->peak > b->peak);
}

static int print_processes(const Look *look, const Report *report, const Levels *levels) {
    const Result *result = &levels->result;
    size_t count = levels->processes.count, grown = 0;
    AUTO_FREE ProcessLevels *rows = calloc(count, sizeof *rows);
    if (!rows)
        return -ENOMEM;
    memcpy(rows, levels->processes.rows, count * sizeof *rows);
    /* Each compiler and cron job grew from nothing, and together they would hide a leak. */
    size_t limit = text_row_limit(report, PROCESSES_SHOWN), ended = 0;
    for (size_t i = 0; i < count && grown < limit && process_growth(&rows[i]) > 0; i++) {
        ProcessLevels row = rows[i];
        if (row.ended_ns && !row.killed_ns && ended++ > (limit - 1) / 2)
            continue;
        rows[i] = rows[grown];
        rows[grown++] = row;
    }
    qsort(rows + grown, count - grown, sizeof *rows, compare_peaks);
    size_t others = MIN(count - grown, text_row_limit(report, LARGEST_SHOWN));

    print_timeline(look, result, rows, grown + others);
    if (!grown)
        fputs("\nNo process grew.\n", look->out);
    int r = print_table(look, "Resident memory that grew most", result, rows, grown);
    return r < 0 ? r
                 : print_table(look, grown ? "Largest of the others" : "Largest processes", result,
                               rows + grown, others);
}

int format_memory_text(FILE *out, const Report *report, const Levels *levels) {
    Look look = look_of(out);
    text_scope(&look, report, &report->views[SIDE_AFTER], "Window");
    if (report->why_empty) {
        fputc('\n', out);
        print_name(out, report->why_empty, 0);
        fputc('\n', out);
        return 0;
    }
    int r = print_kills(&look, levels);
    if (r >= 0)
        r = print_processes(&look, report, levels);
    fputs("\nEach line runs from its process's low to its peak. For the stacks that make one grow: "
          "perfctl capture --memory --pid PID\n",
          out);
    if (levels->omitted_count)
        fprintf(out, "%s small processes that have ended are left out; choose a shorter window.\n",
                format_count(levels->omitted_count).text);
    text_losses(&look, &levels->result);
    return r;
}

static json_object *process_to_json(const Report *report, const Result *result,
                                    const ProcessLevels *p) {
    json_object *json = task_to_json(report, p->task);
    json_set(json, "growth", json_object_new_int64(process_growth(p)));
    json_set_uint(json, "before", p->before);
    json_set_uint(json, "after", p->after);
    json_set_uint(json, "peak", p->peak);
    json_set_uint(json, "anonymous_before", p->anonymous_before);
    json_set_uint(json, "anonymous_after", p->anonymous_after);
    if (p->started_ns)
        json_set_uint(json, "started_ns", p->started_ns);
    if (p->ended_ns)
        json_set_uint(json, "ended_ns", p->ended_ns);
    if (p->killed_ns)
        json_set_uint(json, "oom_killed_ns", p->killed_ns);
    json_object *timeline = json_set(json, "timeline", json_object_new_array());
    for (size_t i = 0; i < result->slice_count; i++)
        json_append(timeline, json_object_new_uint64(p->slices[i]));
    return json;
}

int format_memory_json(FILE *out, const Report *report, const Levels *levels) {
    AUTO_JSON json_object *document = scope_to_json(&levels->result);
    json_set_name(document, "empty", report->why_empty);
    json_set_uint(document, "omitted", levels->omitted_count);
    json_object *processes = json_set(document, "processes", json_object_new_array());
    if (!processes)
        return -ENOMEM;
    for (uint32_t i = 0; i < MIN(levels->processes.count, text_row_limit(report, UINT32_MAX)); i++)
        json_append(processes,
                    process_to_json(report, &levels->result, table_row(&levels->processes, i)));
    fprintf(out, "%s\n", json_text(document));
    return 0;
}
