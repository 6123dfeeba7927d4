/* The field tables of every record and feature section that perfd knows. */
#pragma once

#include "common/perf/field.h"
#include "common/perf/record.h"

/* The record types that perf and simpleperf write themselves. */
enum {
    RECORD_ATTR = 64, /* the first that is not the kernel's */
    RECORD_EVENT_TYPE,
    RECORD_TRACING_DATA,
    RECORD_BUILD_ID,
    RECORD_FINISHED_ROUND,
    RECORD_ID_INDEX,
    RECORD_AUXTRACE_INFO,
    RECORD_AUXTRACE,
    RECORD_AUXTRACE_ERROR,
    RECORD_THREAD_MAP,
    RECORD_CPU_MAP,
    RECORD_STAT_CONFIG,
    RECORD_STAT,
    RECORD_STAT_ROUND,
    RECORD_EVENT_UPDATE,
    RECORD_TIME_CONV,
    RECORD_FEATURE,
    RECORD_COMPRESSED,
    RECORD_FINISHED_INIT,
    RECORD_COMPRESSED2,

    RECORD_SIMPLEPERF = 32768, /* those above keep the high half of their size in `misc` */
    RECORD_KERNEL_SYMBOL,
    RECORD_DSO,
    RECORD_SYMBOL,
    RECORD_SPLIT,
    RECORD_SPLIT_END,
    RECORD_EVENT_ID,
    RECORD_CALLCHAIN,
    RECORD_UNWINDING_RESULT,
    RECORD_SIMPLEPERF_TRACING_DATA,
    RECORD_DEBUG,
};

/* The feature sections that code refers to. */
enum {
    SECTION_TRACING_DATA = 1,
    SECTION_BUILD_ID = 2,
    SECTION_HOSTNAME = 3,
    SECTION_OSRELEASE = 4,
    SECTION_VERSION = 5,
    SECTION_ARCH = 6,
    SECTION_NRCPUS = 7,
    SECTION_EVENT_DESC = 12,
    SECTION_AUXTRACE = 18,
    SECTION_SAMPLE_TIME = 21,
    SECTION_DIR_FORMAT = 24,
    SECTION_CLOCK_DATA = 29,
    SECTION_FILE = 128,
    SECTION_META_INFO = 129,
    SECTION_FILE2 = 132,
    SECTION_EVENT_TYPES = 256, /* not a feature: old headers point to it themselves */
    SECTION_LIMIT,
};

#define PERF_MISC_BUILD_ID_SIZE (1 << 15)

typedef struct PerfLayout {
    uint32_t type;
    bool varies;       /* between versions, so bytes that do not fit are carried, not refused */
    bool is_cleanable; /* its fields' roles say all that it gives away */
    const char *name;
    const Field *fields;
} PerfLayout;

/* An unknown type gets perf_opaque_layout. */
const PerfLayout *perf_record_layout(uint32_t type);
const PerfLayout *perf_section_layout(uint64_t type);

/* In any letter case. NULL if there is none. */
const PerfLayout *perf_record_layout_named(const char *name);
const PerfLayout *perf_section_layout_named(const char *name);

extern const PerfLayout perf_opaque_layout;
extern const Field perf_attr_fields[];
extern const Field perf_sample_id_fields[];
extern const Field perf_build_id_fields[];
extern const Field perf_event_desc_fields[]; /* of one event; SLOT_VARIANT is its attr's size */

FieldSlots perf_slots(const struct perf_event_attr *attr, uint16_t misc);

/* The size of the sample ID that ends a record of this type: 0 if it has none. */
size_t perf_sample_id_size(const struct perf_event_attr *attr, uint32_t type);

/* Fills in the header that the record from `start` to the buffer's end has left room for. -E2BIG
 * if the header cannot hold its size. */
int perf_record_finish(Buffer *out, size_t start, uint32_t type, uint16_t misc);
