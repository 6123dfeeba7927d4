/* What a recording says about its machine, its events and its binaries, gathered from its feature
 * sections and from its records. Works when zeroed. */
#pragma once

#include "common/base/string_pool.h"
#include "common/perf/reader.h"

#define PERF_KERNEL_PATH "[kernel.kallsyms]"

/* The VERSION section of the files that perfd writes starts with this. */
#define PERF_VERSION_PERFD "perfd "

/* simpleperf's mark on generated code whose symbols have the process's own addresses. */
#define PROT_JIT_SYMBOLS 0x4000

typedef struct PerfSymbol {
    uint64_t address, size;
    char *name;
} PerfSymbol;

/* simpleperf's numbers. */
typedef enum PerfFileKind {
    PERF_FILE_KERNEL,
    PERF_FILE_MODULE,
    PERF_FILE_ELF,
    PERF_FILE_DEX,
} PerfFileKind;

/* A file that the recording mentions. It never moves, and neither do its symbols' names. */
typedef struct PerfFile {
    char *path;
    char build_id[2 * PERF_BUILD_ID_MAX + 1]; /* hex, or "" */

    /* Its first mapping of code. The kernel's starts at `anchor`, where that is not "". */
    bool is_mapped, is_kernel;
    uint64_t start, size, offset;
    char anchor[32];

    /* simpleperf's symbols. The ELF address `base_address` is at the file offset `base_offset`. */
    uint64_t kind; /* PerfFileKind */
    uint64_t base_address, base_offset;
    bool has_base_offset, has_process_addresses, is_sorted;
    PerfSymbol *symbols;
    size_t symbol_count, symbol_capacity;
} PerfFile;

typedef struct PerfInfo {
    char host[256], release[72], machine[16];
    uint32_t cpu_count;
    bool is_simpleperf;
    bool chains_point_at_calls;

    /* `wall_ns` is the wall-clock time of the samples' time `clock_ns`. A recording that does not
     * say so leaves them 0, and may give the wall-clock time of its end. */
    uint64_t wall_ns, clock_ns;
    uint64_t end_wall_ns, first_sample_ns, last_sample_ns;

    Buffer tracing_data;
    Buffer kallsyms;
    StringPool paths; /* numbered as `files` */
    PerfFile **files;
    size_t file_count, file_capacity;
    Map files_by_dso;
} PerfInfo;

void perf_info_done(PerfInfo *info);

/* These also name the events. */
int perf_info_add_header(PerfInfo *info, PerfEvents *events, const PerfHeader *header);
int perf_info_add_entry(PerfInfo *info, PerfEvents *events, const PerfEntry *entry);

/* Gives an event that the recording has not named the name that perf would. */
void perf_info_name_event(const PerfInfo *info, PerfEvent *event);

/* Adds the file if it is new; NULL without memory. Every name of the kernel is PERF_KERNEL_PATH. */
PerfFile *perf_info_file(PerfInfo *info, const char *path);

/* The symbol that contains an address, or NULL. Valid until the next is added. */
const PerfSymbol *perf_file_find_symbol(PerfFile *file, uint64_t address);
