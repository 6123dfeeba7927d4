#include "common/perf/sample.h"

static void skip_words(Cursor *c, uint64_t count) {
    cursor_take_array(c, count, sizeof(uint64_t));
}

static unsigned count_bits(uint64_t mask) {
    return mask ? __builtin_popcountll(mask) : 0;
}

/* Only sizes that are not multiples of 8 leave an array unaligned, and no kernel writes those. */
static const uint64_t *take_words(Cursor *c, uint64_t count) {
    if (c->position % sizeof(uint64_t) != 0)
        cursor_fail(c);
    return cursor_take_array(c, count, sizeof(uint64_t));
}

static void decode_read(uint64_t format, Cursor *c, PerfSample *s) {
    unsigned times =
        count_bits(format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING));
    unsigned words = 1 + count_bits(format & (PERF_FORMAT_ID | PERF_READ_FORMAT_LOST));

    if (format & PERF_FORMAT_GROUP) {
        s->counter_count = cursor_u64(c);
        skip_words(c, times);
        s->counter_id_word = 1;
    } else {
        s->counter_count = 1;
        s->counter_id_word = 1 + times;
        words += times;
    }
    if (!(format & PERF_FORMAT_ID))
        s->counter_id_word = 0;
    s->counter_words = words;
    s->counters = cursor_take_array(c, s->counter_count, words * sizeof(uint64_t));
}

static void skip_branches(uint64_t branch_type, Cursor *c) {
    uint64_t count = cursor_u64(c);
    if (branch_type & PERF_SAMPLE_BRANCH_HW_INDEX)
        skip_words(c, 1);
    cursor_take_array(c, count, sizeof(struct perf_branch_entry));
    if (branch_type & PERF_BRANCH_TYPE_COUNTERS)
        skip_words(c, count);
}

static void decode_head(const struct perf_event_attr *attr, Cursor *c, PerfRecord *record) {
    uint64_t type = attr->sample_type;

    if (type & PERF_SAMPLE_IDENTIFIER)
        record->id = cursor_u64(c);
    if (type & PERF_SAMPLE_IP)
        record->sample.ip = cursor_u64(c);
    if (type & PERF_SAMPLE_TID) {
        record->pid = cursor_u32(c);
        record->tid = cursor_u32(c);
    }
    if (type & PERF_SAMPLE_TIME)
        record->time_ns = cursor_u64(c);
    if (type & PERF_SAMPLE_ADDR)
        record->sample.address = cursor_u64(c);
    if (type & PERF_SAMPLE_ID)
        record->id = cursor_u64(c);
    if (type & PERF_SAMPLE_STREAM_ID)
        skip_words(c, 1);
    if (type & PERF_SAMPLE_CPU)
        record->cpu = (uint32_t)cursor_u64(c);
    record->sample.period = type & PERF_SAMPLE_PERIOD ? cursor_u64(c) : attr->sample_period;
}

static void decode_user_state(const struct perf_event_attr *attr, Cursor *c, PerfSample *s) {
    if (attr->sample_type & PERF_SAMPLE_REGS_USER) {
        s->regs_mask = attr->sample_regs_user;
        s->regs_abi = cursor_u64(c);
        if (s->regs_abi != PERF_SAMPLE_REGS_ABI_NONE)
            s->regs = take_words(c, count_bits(s->regs_mask));
    }
    if (attr->sample_type & PERF_SAMPLE_STACK_USER) {
        s->stack_capacity = cursor_u64(c);
        if (s->stack_capacity > 0) {
            s->stack = cursor_take(c, s->stack_capacity);
            s->stack_size = cursor_u64(c);
        }
        if (s->stack_size > s->stack_capacity)
            cursor_fail(c);
    }
}

static void decode_tail(const struct perf_event_attr *attr, Cursor *c, PerfSample *s) {
    uint64_t type = attr->sample_type;

    skip_words(c, count_bits(type & (PERF_SAMPLE_WEIGHT_TYPE | PERF_SAMPLE_DATA_SRC |
                                     PERF_SAMPLE_TRANSACTION)));
    if ((type & PERF_SAMPLE_REGS_INTR) && cursor_u64(c) != PERF_SAMPLE_REGS_ABI_NONE)
        skip_words(c, count_bits(attr->sample_regs_intr));
    if (type & PERF_SAMPLE_PHYS_ADDR)
        skip_words(c, 1);
    if (type & PERF_SAMPLE_CGROUP)
        s->cgroup_id = cursor_u64(c);
    if (type & PERF_SAMPLE_DATA_PAGE_SIZE)
        s->address_page_bytes = cursor_u64(c);
    if (type & PERF_SAMPLE_CODE_PAGE_SIZE)
        skip_words(c, 1);
    if (type & PERF_SAMPLE_AUX)
        cursor_take(c, cursor_u64(c));
}

void perf_sample_decode(const struct perf_event_attr *attr, Cursor *c, PerfRecord *record) {
    PerfSample *s = &record->sample;

    decode_head(attr, c, record);
    if (attr->sample_type & PERF_SAMPLE_READ)
        decode_read(attr->read_format, c, s);
    if (attr->sample_type & PERF_SAMPLE_CALLCHAIN) {
        s->callchain_count = cursor_u64(c);
        s->callchain = take_words(c, s->callchain_count);
    }
    if (attr->sample_type & PERF_SAMPLE_RAW) {
        s->raw_size = cursor_u32(c);
        s->raw = cursor_take(c, s->raw_size);
    }
    if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK)
        skip_branches(attr->branch_sample_type, c);
    decode_user_state(attr, c, s);
    decode_tail(attr, c, s);
}
