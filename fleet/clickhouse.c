#include "fleet/clickhouse.h"

#include <ctype.h>

#include "common/base/text.h"
#include "common/export/gzip.h"

static const char schema[] =
#include "clickhouse.sql.h"
    ;

const char *const clickhouse_task_columns[TASK_TEXT_COUNT] = {
    [TASK_PROCESS] = "process",
    [TASK_THREAD] = "thread",
    [TASK_CGROUP] = "cgroup",
    [TASK_UNIT] = "unit",
    [TASK_CONTAINER] = "container",
    [TASK_CONTAINER_ID] = "container_id",
    [TASK_POD] = "pod",
    [TASK_NAMESPACE] = "namespace",
    [TASK_HOST] = "host",
};

const unsigned clickhouse_text_details[TASK_TEXT_COUNT] = {
    [TASK_PROCESS] = DETAIL_PROCESS,  [TASK_THREAD] = DETAIL_THREAD,
    [TASK_CGROUP] = DETAIL_CGROUP,    [TASK_UNIT] = DETAIL_CGROUP,
    [TASK_CONTAINER] = DETAIL_CGROUP, [TASK_CONTAINER_ID] = DETAIL_CGROUP,
    [TASK_POD] = DETAIL_CGROUP,       [TASK_NAMESPACE] = DETAIL_CGROUP,
    [TASK_HOST] = DETAIL_HOST,        [TASK_LABELS] = DETAIL_HOST,
};

/* Without this, an error late in a query would arrive as part of a 200. */
#define WHOLE_REPLY "wait_end_of_query=1"

int clickhouse_execute(Http *http, const Buffer *statement, Problem *problem) {
    const char *arguments[] = {WHOLE_REPLY, NULL};
    return http_post(http, &(HttpRequest){NULL, arguments, "text/plain", .body = statement},
                     problem);
}

static int post_with_data(Http *http, const char *statement, HttpRequest request,
                          const char *first_setting, const char *second_setting, Problem *problem) {
    AUTO(buffer_done) Buffer query = {0};
    buffer_printf(&query, "query=%s FORMAT RowBinary", statement);
    if (query.failed)
        return problem_set(problem, -ENOMEM, "Out of memory for a request");
    const char *arguments[] = {buffer_string(&query), WHOLE_REPLY, first_setting, second_setting,
                               NULL};
    request.arguments = arguments;
    return http_post(http, &request, problem);
}

int clickhouse_insert(Http *http, const char *statement, const Buffer *rows, Problem *problem) {
    AUTO(buffer_done) Buffer packed = {0};
    if (gzip_quickly(rows, &packed) < 0)
        return problem_set(problem, -ENOMEM, "Out of memory for a request");
    HttpRequest request = {
        .content_type = "application/octet-stream", .body = &packed, .is_gzip = true};
    /* By default a Distributed table acknowledges an insert before the shards have the rows. */
    return post_with_data(http, statement, request, "insert_distributed_sync=1", NULL, problem);
}

int clickhouse_look_up(Http *http, const char *statement, const Buffer *ids, Problem *problem) {
    return post_with_data(http, statement, (HttpRequest){.body = ids, .form_name = "wanted"},
                          "wanted_structure=id UInt64", "wanted_format=RowBinary", problem);
}

int clickhouse_create_tables(Http *http, Problem *problem) {
    int r = 0;
    for (const char *start = schema, *end; r >= 0 && (end = strstr(start, ";\n"));
         start = end + 2) {
        AUTO(buffer_done) Buffer statement = {0};
        buffer_append(&statement, start, end - start);
        r = clickhouse_execute(http, &statement, problem);
    }
    return r;
}

void clickhouse_quote(Buffer *out, const char *before, const char *text, const char *after) {
    buffer_printf(out, "'%s", before);
    for (const uint8_t *p = (const uint8_t *)text; *p; p++)
        buffer_printf(out, *p < 0x80 && isalnum(*p) ? "%c" : "\\x%02x", *p);
    buffer_printf(out, "%s'", after);
}
