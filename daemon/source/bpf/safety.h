/* Which kernels a BPF program may read user memory on. */
#pragma once

#include "common/base/log.h"

/* Takes the `release` and `version` of uname. -EOPNOTSUPP, with the reason, if it may not. */
int safety_check_kernel(const char *release, const char *version, Problem *problem);
