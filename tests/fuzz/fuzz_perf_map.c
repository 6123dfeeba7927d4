/* Reads the input as a JIT's perf map that grows by a piece at each NUL. */
#include <sys/mman.h>

#include "common/base/file.h"
#include "runtime/generic/perf_map.h"

#define BYTES_MAX (2 * KIB)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(const PerfMap *map) {
    for (size_t i = 0; i < map->count; i++) {
        const PerfMapEntry *entry = &map->entries[i];
        if (entry->start >= entry->end || (i > 0 && entry[-1].end > entry->start) ||
            entry->name + strlen(perf_map_name(map, entry)) >= map->names.size ||
            perf_map_find(map, entry->end - 1) != entry)
            abort();
    }
    if (perf_map_bytes(map) > BYTES_MAX)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(perf_map_done) PerfMap map = {0};
    AUTO_CLOSE int fd = memfd_create("map", 0);
    PerfMapPosition position = {0};
    const char *text = (const char *)data;
    for (size_t at = 0, length; at < size; at += length) {
        length = MIN(strnlen(text + at, size - at) + 1, size - at);
        if (file_write_all(fd, text + at, length) < 0 ||
            perf_map_read(&map, &(PerfMapReading){fd, 0, at, BYTES_MAX}, &position) < 0)
            break;
        check(&map);
    }
    return 0;
}
