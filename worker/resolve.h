/* Serves the runtimes' decoders: keeps the processes of one user, and answers batches of queries.
 */
#pragma once

#include "common/base/buffer.h"
#include "common/base/cursor.h"

/* Takes over the descriptors. Appends the reply, of at most WORKER_PACKET_MAX bytes. */
void resolve_batch(Cursor request, const int *fds, size_t fd_count, Buffer *out);
