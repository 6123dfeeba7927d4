/* Statements over ClickHouse's HTTP interface. Data travels as RowBinary, never as SQL. */
#pragma once

#include "common/base/cursor.h"
#include "common/query/result.h"
#include "fleet/http.h"

/* The columns of perfd_counts that are a task's texts, and their names; NULL for the others. The
 * labels are not among them, being an array. */
extern const char *const clickhouse_task_columns[TASK_TEXT_COUNT];

/* The Detail that needs each of them, and the labels. */
extern const unsigned clickhouse_text_details[TASK_TEXT_COUNT];

/* Starts the `file` of a nameless function whose address is not its offset, and that follows. */
#define ADDRESS_AS_FILE "@0x"

/* Each leaves the reply in http->reply. -ENOENT: a table or the database is missing. */
int clickhouse_execute(Http *http, const Buffer *statement, Problem *problem);
int clickhouse_insert(Http *http, const char *statement, const Buffer *rows, Problem *problem);

/* The statement can use `wanted`, a table of these UInt64 IDs. */
int clickhouse_look_up(Http *http, const char *statement, const Buffer *ids, Problem *problem);

int clickhouse_create_tables(Http *http, Problem *problem);

/* Appends an SQL string literal, in which only letters and digits stand for themselves. */
void clickhouse_quote(Buffer *out, const char *before, const char *text, const char *after);

static inline void row_put_bytes(Buffer *out, const char *bytes, size_t size) {
    buffer_varint(out, size);
    buffer_append(out, bytes, size);
}

static inline void row_put_string(Buffer *out, const char *text) {
    row_put_bytes(out, text, strlen(text));
}
