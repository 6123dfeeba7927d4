/* Whether a service's processes or binaries are other ones on the two sides of a change. */
#pragma once

#include "client/report/culprit.h"

/* All clues are of one view. *ret_new_build is a binary that has a new build ID, or 0. */
int restarts_find(const Case *c, bool *ret_is_restart, ObjectId *ret_new_build);
