/* The runtimes that have been sampled, as status lists them. The list outlasts a restart. */
#pragma once

#include "common/protocol/json.h"
#include "daemon/store/store.h"
#include "daemon/unwind/runtimes.h"

typedef struct SeenRuntimes {
    const Runtimes *runtimes;
    json_object *earlier; /* as the last run saved them */
    uint64_t saved_ns, saved_samples;
} SeenRuntimes;

/* A file that is missing or damaged counts as empty. */
SeenRuntimes seen_runtimes_load(const Runtimes *runtimes, const char *state_directory);
void seen_runtimes_done(SeenRuntimes *s);

/* Each gives a new array of InterpreterStatus. The recent ones are those that this run has sampled,
 * and the others that were sampled within the last week. */
json_object *seen_runtimes_of_this_run(const SeenRuntimes *s);
json_object *seen_runtimes_recent(const SeenRuntimes *s);

/* With the store's next commit, if there are new samples. Unless it is urgent, once a minute. */
void seen_runtimes_save(SeenRuntimes *s, Store *store, bool is_urgent);
