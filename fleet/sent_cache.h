/* The stacks and functions that earlier runs have stored, in a file beside the cursor. It is a
 * cache: what it forgets is only sent again. It forgets all once a day, so that a store that has
 * lost its tables heals. Works when zeroed, and then knows nothing. */
#pragma once

#include "common/export/push_cursor.h"

typedef struct SentCache {
    uint64_t *slots;
    uint64_t salt; /* of the cursor, the store and the day */
    char *path;
    bool has_helped, has_changed;
} SentCache;

/* Without a cursor's file it stays empty. */
int sent_cache_open(SentCache *c, PushCursor *cursor, const char *url);

/* Saves it, if it can. */
void sent_cache_done(SentCache *c);

bool sent_cache_has(SentCache *c, uint64_t hash);
void sent_cache_add(SentCache *c, uint64_t hash);
void sent_cache_clear(SentCache *c);
