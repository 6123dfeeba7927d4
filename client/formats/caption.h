/* What a picture or an export says about itself. Each appends text that is not escaped. */
#pragma once

#include "client/report/report.h"

/* "db1", "3 hosts", or nothing. */
void caption_hosts(const Result *result, Buffer *out);

/* "--unit nginx". With --anonymize nothing, since the flags hold names. */
void caption_selection(const Report *report, const View *v, Buffer *out);

/* "db1, 2026-12-25 03:12:00 to 03:13:00 CET, --unit nginx" */
void caption_title(const Report *report, const View *v, Buffer *out);

/* "CPU time", "page-faults", "kmem: allocated" */
void caption_measure(const View *v, Buffer *out);
