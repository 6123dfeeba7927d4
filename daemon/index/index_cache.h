/* Indexes on disk, under the fingerprints of the files that they were compiled from. Any thread may
 * call, and every call but the first three may block. */
#pragma once

#include "common/index/index.h"

typedef struct IndexCache IndexCache;

typedef struct IndexKey {
    char name[48];
} IndexKey;

IndexCache *index_cache_ref(IndexCache *c);
void index_cache_unref(IndexCache *c);
DEFINE_AUTO(IndexCache, index_cache_unref)
uint64_t index_cache_bytes(const IndexCache *c);

/* Creates the directory, now and whenever it is found missing. Nothing is added to the cache before
 * it has a limit. */
int index_cache_open(const char *directory, IndexCache **ret);

/* Removes entries, those unused longest first, until the rest fit. One that is mapped stays, since
 * removing it would free nothing. Returns the bytes freed. */
uint64_t index_cache_limit(IndexCache *c, uint64_t bytes_max);

void index_cache_remove(IndexCache *c, const IndexKey *key);

/* `debug_fd` may be -1. Fails for a file whose changes would not show. */
int index_cache_key(const IndexCache *c, int fd, int debug_fd, IndexKey *ret);

/* Removes an entry that is damaged. */
int index_cache_load(IndexCache *c, const IndexKey *key, Index **ret);

/* Copies an index into the cache, making room by removing those that have been unused longest, and
 * opens the copy. */
int index_cache_store(IndexCache *c, const IndexKey *key, Index *index, Index **ret);
