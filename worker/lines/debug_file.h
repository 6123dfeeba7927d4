/* Does the tasks of common/protocol/worker_lines.h. */
#pragma once

#include "common/protocol/worker.h"

int debug_file_answer(WorkerTask task, const int *fds, size_t fd_count, Problem *problem);
