/* The names that a runtime gives its generated code in /tmp/perf-PID.map: "START SIZE NAME" on each
 * line, the numbers in hex. The file is untrusted. */
#pragma once

#include "common/base/buffer.h"

typedef struct PerfMapEntry {
    uint64_t start, end;
    uint64_t serial;   /* later lines have higher ones; never used twice, in any map */
    uint64_t since_ns; /* it displaced another, which may have been there until this time */
    uint32_t name;     /* an offset in `names` */
    bool is_used;      /* a sample has needed it */
} PerfMapEntry;

/* Works when zeroed. */
typedef struct PerfMap {
    PerfMapEntry *entries; /* sorted and apart */
    size_t count, capacity;
    Buffer names;
} PerfMap;

/* How far a file has been read. Works when zeroed. */
typedef struct PerfMapPosition {
    uint64_t inode, modified_wall_ns, size;
    uint64_t offset, tail_hash; /* of the bytes before `offset`, to notice a rewrite */
} PerfMapPosition;

void perf_map_done(PerfMap *m);

typedef struct PerfMapReading {
    int fd;
    uint64_t born_wall_ns; /* what was last written before this is an earlier program's */
    uint64_t time_ns;
    size_t bytes_max; /* past it the older half of the unused entries goes, repeatedly */
} PerfMapReading;

/* Lays what the file has gained over the map, or starts over if it was rewritten. Other lines than
 * entries are skipped. */
int perf_map_read(PerfMap *m, const PerfMapReading *reading, PerfMapPosition *position);

/* What is at the address now, or NULL. */
PerfMapEntry *perf_map_find(const PerfMap *m, uint64_t address);

static inline const char *perf_map_name(const PerfMap *m, const PerfMapEntry *entry) {
    return (const char *)m->names.data + entry->name;
}

static inline size_t perf_map_bytes(const PerfMap *m) {
    return m->count * sizeof *m->entries + m->names.size;
}
