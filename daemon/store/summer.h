/* Keeps the sums of each closed hour (common/query/sums_file.h) in STATE_SUMS. A worker reads the
 * snapshots, and perfd only copies what it wrote. No call waits for it. Works when zeroed. */
#pragma once

#include "common/protocol/worker.h"
#include "common/query/sums_file.h"
#include "daemon/store/keeper.h"

typedef struct Summer {
    Worker worker;
    int output; /* while there is a worker */
    char hour[SUMS_HOUR_LENGTH + 1];
    uint64_t started_ns, rests_until_ns;
    bool is_idle;          /* nothing was left to do */
    uint64_t idle_listing; /* in this one of the keeper's listings */
    StringPool tried;      /* hours, so that one that fails is not tried all the time */
    uint64_t tried_since_ns;
} Summer;

void summer_done(Summer *s);

/* Takes a finished worker's sums, and starts the next if it has rested or `is_urgent`. Call it on
 * one thread that lasts, after keeper_make_room. `open_name` may be NULL. */
void summer_step(Summer *s, Keeper *k, const char *open_name, bool is_urgent);
