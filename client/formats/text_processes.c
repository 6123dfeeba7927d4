/* The busiest processes. Small ones of one name share a row, so that a thousand short compilers
 * show as what they are together. */
#include "client/formats/text.h"
#include "common/base/text.h"
#include "common/query/merge.h"

#define PROCESSES_SHOWN 10
#define OWN_ROW_SHARE 0.05

typedef struct Process {
    uint32_t pid; /* PROFILE_UNKNOWN_ID in a row for several */
    StringId name, host;
    StringId script, unit, container, pod;
    uint64_t value;
    uint32_t count, first_pid;
    bool lacks_pids; /* so the count is too low */
} Process;

static int add_process(Table *table, Process process) {
    uint32_t id;
    int r = table_intern(table, &process, &id);
    if (r == 0) {
        Process *row = table_row(table, id);
        row->value += process.value;
        row->count += process.pid == PROFILE_UNKNOWN_ID ? process.count : 0;
        row->lacks_pids |= process.lacks_pids;
    }
    return r;
}

static int gather(const View *v, Table *rows) {
    AUTO(table_done) Table processes = TABLE_KEYED(Process, value);
    const Result *result = v->result;
    bool is_full = result->tasks.count >= RESULT_TASKS_FULL;
    int r = 0;
    for (uint32_t i = 0; r >= 0 && i < result->tasks.count; i++) {
        const Sum *sum = table_row(&result->tasks, i);
        const ProfileTask *task = profile_task(result->profile, sum->task);
        const StringId *text = task->text;
        if (sum->event == v->event)
            r = add_process(&processes,
                            (Process){task->pid, text[TASK_PROCESS], text[TASK_HOST],
                                      text[TASK_SCRIPT], text[TASK_UNIT],
                                      text[TASK_CONTAINER] ?: text[TASK_CONTAINER_ID],
                                      text[TASK_POD], sum->values[v->column], 1, task->pid,
                                      is_full && task->pid == PROFILE_UNKNOWN_ID});
    }
    for (uint32_t i = 0; r >= 0 && i < processes.count; i++) {
        Process process = *(Process *)table_row(&processes, i);
        if (process.lacks_pids ||
            (double)process.value < OWN_ROW_SHARE * (double)view_total(v).value) {
            process.pid = PROFILE_UNKNOWN_ID;
            process.host = result->hosts.entries.count > 1 ? 0 : process.host;
        }
        r = add_process(rows, process);
    }
    return r;
}

static int compare_processes(const void *left, const void *right) {
    const Process *a = left, *b = right;
    if (a->value != b->value)
        return a->value > b->value ? -1 : 1;
    return (a->first_pid > b->first_pid) - (a->first_pid < b->first_pid);
}

static void add_row(Grid *grid, const View *v, const Process *p, bool has_hosts) {
    const Profile *profile = v->result->profile;
    const char *name = p->name ? profile_string(profile, p->name) : "[unknown]";
    const char *container = profile_string(profile, p->container);
    grid_cell(grid, text_value(v, p->value).text);
    grid_cell(grid, format_share(p->value, view_total(v).value).text);
    if (p->lacks_pids)
        grid_cell(grid, "many");
    else if (p->first_pid == PROFILE_UNKNOWN_ID)
        grid_cell(grid, "-");
    else
        grid_cellf(grid, p->count > 1 ? "%u ×" : "%u", p->count > 1 ? p->count : p->first_pid);
    grid_cellf(grid, "%s%s%s", name, p->script ? " " : "",
               path_basename(profile_string(profile, p->script)));
    grid_cell(grid, p->container ? "" : profile_string(profile, p->unit));
    grid_cellf(grid, "%.*s", strspn(container, "0123456789abcdef") == 64 ? 12 : INT_MAX, container);
    grid_cell(grid, profile_string(profile, p->pod));
    grid_cell(grid, has_hosts ? profile_string(profile, p->host) : "");
}

int text_processes(const Look *look, const Report *report) {
    const View *v = &report->views[SIDE_AFTER];
    AUTO(table_done) Table rows = TABLE_KEYED(Process, value);
    int r = gather(v, &rows);
    if (r < 0 || !rows.count)
        return r;
    qsort(rows.rows, rows.count, sizeof(Process), compare_processes);

    static const char *const names[] = {"process", "unit", "container", "pod", "host"};
    AUTO(grid_done) Grid grid = {0};
    grid_column(&grid, text_value_title(v), ALIGN_RIGHT);
    grid_column(&grid, "share", ALIGN_RIGHT);
    grid_column(&grid, "pid", ALIGN_RIGHT);
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        grid_column(&grid, names[i], ALIGN_LEFT);
    for (uint32_t i = 0; i < MIN(rows.count, text_row_limit(report, PROCESSES_SHOWN)); i++) {
        const Process *process = table_row(&rows, i);
        if ((double)process->value >= text_least_value(report, 0))
            add_row(&grid, v, process, v->result->hosts.entries.count > 1);
    }
    text_heading(look, "Busiest processes");
    return grid_print(&grid, look);
}
