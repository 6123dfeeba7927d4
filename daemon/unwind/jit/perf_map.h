/* The names that a runtime gives its generated code in /tmp/perf-PID.map: "START SIZE NAME" on each
 * line, the numbers in hex. The file is untrusted. */
#pragma once

#include "common/base/buffer.h"

typedef struct PerfMapEntry {
    uint64_t start, end;
    uint64_t serial;   /* later lines have higher ones; never used twice, in any map */
    uint64_t since_ns; /* it displaced another, which may have been there until this time */
    uint32_t name;     /* an offset in `names` */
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

/* Adds the whole lines of a text, as read at `time_ns`, and returns how many bytes they were. Other
 * lines than entries are skipped. */
ssize_t perf_map_parse(PerfMap *m, const char *text, size_t size, uint64_t time_ns);

/* Parses what the file has gained into the empty `news`. Returns 1 if that replaces all that was
 * read before. What was last written before `born_wall_ns` is an earlier program's, and skipped. */
int perf_map_read(int fd, uint64_t born_wall_ns, PerfMapPosition *position, PerfMap *news);

/* Lays `news` over the map. Past `bytes_max` the older half of the entries goes, repeatedly. */
int perf_map_merge(PerfMap *m, const PerfMap *news, uint64_t time_ns, size_t bytes_max);

/* What was at the address at that time, or NULL. */
const PerfMapEntry *perf_map_find(const PerfMap *m, uint64_t address, uint64_t time_ns);

static inline const char *perf_map_name(const PerfMap *m, const PerfMapEntry *entry) {
    return (const char *)m->names.data + entry->name;
}

static inline size_t perf_map_bytes(const PerfMap *m) {
    return m->count * sizeof *m->entries + m->names.size;
}
