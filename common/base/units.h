/* Numbers as people type and read them. Parsers ignore letter case and the spaces around a part,
 * and return -EINVAL for other text and -ERANGE for a value that does not fit. */
#pragma once

#include "common/base/memory.h"

int parse_uint(const char *text, uint64_t max, uint64_t *ret);

/* yes, no, true, false, on, off, 1, 0 */
int parse_bool(const char *text, bool *ret);

/* "10" (seconds), "0.5", "500ms", "2min", "1h 30m", "7 days" */
int parse_duration_ns(const char *text, uint64_t *ret);

/* The same, but "3M" is three months, as in systemd. After a smaller unit M stays a minute. */
int parse_age_ns(const char *text, uint64_t *ret);

/* "4096", "64K", "1.5G", "10 MiB". Every suffix is a power of 1024, as in systemd. */
int parse_size(const char *text, uint64_t *ret);

/* Returned by value, for use as an argument: printf("%s", format_size(n).text). */
typedef struct ShortText {
    char text[40];
} ShortText;

ShortText format_size(uint64_t bytes);  /* "1.5M" */
ShortText format_duration(uint64_t ns); /* "250ms", "9.98s", "1h 30min" */
