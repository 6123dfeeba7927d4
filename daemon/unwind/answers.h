/* The decoders' answers, checked and cached. */
#pragma once

#include "common/base/map.h"
#include "runtime/driver.h"

typedef struct CachedAnswer {
    RuntimeId runtime;
    RuntimeQuery query;
    bool is_asked; /* a newer one is on its way */
    bool is_used;  /* of QUERY_READ: the codes that it describes have been asked for */
    RuntimeAnswer answer;
    Cursor wire; /* as it came; empty while there has been none */
    size_t bytes;
    uint64_t space[];
} CachedAnswer;

/* Takes one WireAnswer from the cursor. NULL if it is malformed, or without memory. The caller
 * frees it, or gives it to answers_put. */
CachedAnswer *answer_decode(RuntimeId runtime, const RuntimeQuery *query, Cursor *wire);

/* One that says `error`, for the samples up to that time. */
CachedAnswer *answer_failure(RuntimeId runtime, const RuntimeQuery *query, int error,
                             uint64_t until_ns);

/* For capture --keep-failed, and for its replay. */
void answer_save(const CachedAnswer *answer, Buffer *out);
CachedAnswer *answer_restore(Cursor *saved);

/* Those that are in use stay; the others go with the second aging. Works when zeroed. */
typedef struct Answers {
    Map young, old;
    size_t young_bytes;
} Answers;

void answers_done(Answers *all);

/* `scope` keeps the answers about different processes apart. The result lasts until the same query
 * is put again, or until answers_age. */
CachedAnswer *answers_find(Answers *all, uint64_t scope, RuntimeId runtime,
                           const RuntimeQuery *query);

/* Takes the answer, which may be NULL, in place of any earlier one. False if it is lost. */
bool answers_put(Answers *all, uint64_t scope, CachedAnswer *answer);
void answers_age(Answers *all);
