/* Confines this process to computing on the descriptors that it is sent. */
#pragma once

#include "common/protocol/worker.h"

/* Leaves only standard input open, the socket to the caller, with /dev/null as the other two.
 * On failure the process must not go on to read a request. */
int sandbox_enter(const WorkerLimits *limits, Problem *problem);
