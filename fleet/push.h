/* Sends the chunks that the cursor has not seen, oldest first. Logs its errors. */
#pragma once

#include "common/export/push_cursor.h"
#include "fleet/anonymous.h"

/* `path` is a snapshot, or a directory with snapshots in and below it. `anonymizer` may be NULL. */
int push_run(const char *path, FleetEvents events, Sink *sink, PushCursor *cursor,
             const Anonymizer *anonymizer);
