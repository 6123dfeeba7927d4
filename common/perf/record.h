/* perf records as the stages use them, from a ring or from a file. Pointers are into the record's
 * own bytes, which must be 8-byte aligned. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/uapi.h"

#define PERF_BUILD_ID_MAX 20

typedef struct PerfSample {
    uint64_t ip;
    uint64_t period; /* the attribute's, where the sample has none */
    uint64_t cgroup_id;
    uint64_t address, address_page_bytes; /* the second is 0 where no page is mapped */
    const uint64_t *callchain;            /* with its context markers */
    uint64_t callchain_count;
    const uint8_t *raw;
    uint64_t raw_size;
    uint64_t regs_abi;  /* PERF_SAMPLE_REGS_ABI_*, of the user registers */
    uint64_t regs_mask; /* which ones `regs` holds, in perf's numbering */
    const uint64_t *regs;
    const uint8_t *stack;
    uint64_t stack_size;     /* the bytes that are valid */
    uint64_t stack_capacity; /* the bytes that were asked for */
    /* PERF_SAMPLE_READ: each counter is `counter_words` words, of which the first is its value. */
    const uint64_t *counters;
    uint64_t counter_count;
    uint8_t counter_words;
    uint8_t counter_id_word; /* which of them is its event's ID; 0 if none is */
} PerfSample;

/* MMAP and MMAP2. What a record lacks is zero. */
typedef struct PerfMmap {
    uint64_t start, size, offset;
    uint32_t major, minor;
    uint64_t inode, inode_generation;
    uint32_t prot, flags;
    uint8_t build_id_size;
    uint8_t build_id[PERF_BUILD_ID_MAX];
    const char *path;
} PerfMmap;

typedef struct PerfRecord {
    uint32_t type;
    uint16_t misc;
    uint32_t pid, tid; /* whom it is about: in a FORK, the child; UINT32_MAX if unknown */
    uint32_t cpu;      /* UINT32_MAX where the record has none */
    uint64_t time_ns;
    uint64_t id;
    union {
        PerfSample sample;
        PerfMmap mmap;
        struct {
            const char *name;
        } comm;
        struct {
            uint32_t parent_pid, parent_tid;
        } task; /* FORK, EXIT */
        struct {
            uint64_t count;
        } lost; /* LOST, LOST_SAMPLES */
        struct {
            uint64_t id;
            const char *path;
        } cgroup;
        struct {
            uint64_t address;
            uint32_t size;
            uint16_t type, flags;
            const char *name;
        } ksymbol;
    };
} PerfRecord;

/* Decodes one whole record, header included, of an event with this attribute. A type that is not
 * in the union gets the members before it. -EBADMSG if a field runs past the end. Allocates
 * nothing. */
int perf_record_decode(const struct perf_event_attr *attr, const void *data, size_t size,
                       PerfRecord *ret);

/* Appends the record as an event with this attribute would give it. Fields that PerfRecord lacks
 * are zero or empty. `stack` must have `stack_capacity` bytes, a multiple of 8. -E2BIG past the
 * 65535 bytes that a record can have. */
int perf_record_encode(const struct perf_event_attr *attr, const PerfRecord *record, Buffer *out);
