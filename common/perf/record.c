#include "common/perf/sample.h"

static void decode_id(uint64_t type, Cursor *c, PerfRecord *r) {
    uint64_t size = 8 * __builtin_popcountll(type & (PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                                                     PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |
                                                     PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER));
    Cursor body = cursor_slice(c, cursor_left(c) - size);
    if (type & PERF_SAMPLE_TID) {
        r->pid = cursor_u32(c);
        r->tid = cursor_u32(c);
    }
    if (type & PERF_SAMPLE_TIME)
        r->time_ns = cursor_u64(c);
    if (type & PERF_SAMPLE_ID)
        r->id = cursor_u64(c);
    if (type & PERF_SAMPLE_STREAM_ID)
        cursor_u64(c);
    if (type & PERF_SAMPLE_CPU)
        r->cpu = (uint32_t)cursor_u64(c);
    if (type & PERF_SAMPLE_IDENTIFIER)
        r->id = cursor_u64(c);
    *c = body;
}

static void decode_mmap(Cursor *c, PerfRecord *r) {
    PerfMmap *m = &r->mmap;
    r->pid = cursor_u32(c);
    r->tid = cursor_u32(c);
    m->start = cursor_u64(c);
    m->size = cursor_u64(c);
    m->offset = cursor_u64(c);
    if (r->type == PERF_RECORD_MMAP2) {
        if (r->misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
            uint8_t size = cursor_u32(c);
            m->build_id_size = MIN(size, PERF_BUILD_ID_MAX);
            cursor_read(c, m->build_id, PERF_BUILD_ID_MAX);
        } else {
            m->major = cursor_u32(c);
            m->minor = cursor_u32(c);
            m->inode = cursor_u64(c);
            m->inode_generation = cursor_u64(c);
        }
        m->prot = cursor_u32(c);
        m->flags = cursor_u32(c);
    }
    m->path = cursor_string(c);
}

static void decode_body(Cursor *c, PerfRecord *r) {
    switch (r->type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        decode_mmap(c, r);
        break;
    case PERF_RECORD_COMM:
        r->pid = cursor_u32(c);
        r->tid = cursor_u32(c);
        r->comm.name = cursor_string(c);
        break;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        r->pid = cursor_u32(c);
        r->task.parent_pid = cursor_u32(c);
        r->tid = cursor_u32(c);
        r->task.parent_tid = cursor_u32(c);
        r->time_ns = cursor_u64(c);
        break;
    case PERF_RECORD_LOST:
        r->id = cursor_u64(c);
        r->lost.count = cursor_u64(c);
        break;
    case PERF_RECORD_LOST_SAMPLES:
        r->lost.count = cursor_u64(c);
        break;
    case PERF_RECORD_CGROUP:
        r->cgroup.id = cursor_u64(c);
        r->cgroup.path = cursor_string(c);
        break;
    case PERF_RECORD_KSYMBOL:
        r->ksymbol.address = cursor_u64(c);
        r->ksymbol.size = cursor_u32(c);
        r->ksymbol.type = cursor_u16(c);
        r->ksymbol.flags = cursor_u16(c);
        r->ksymbol.name = cursor_string(c);
        break;
    case PERF_RECORD_SWITCH_CPU_WIDE:
        r->context_switch.other_pid = cursor_u32(c);
        r->context_switch.other_tid = cursor_u32(c);
        break;
    default:
        break;
    }
}

int perf_record_decode(const struct perf_event_attr *attr, const void *data, size_t size,
                       PerfRecord *ret) {
    Cursor c = cursor_make(data, size);
    memset(ret, 0, sizeof(*ret));
    ret->pid = ret->tid = ret->cpu = UINT32_MAX;
    ret->type = cursor_u32(&c);
    ret->misc = cursor_u16(&c);
    cursor_u16(&c);
    if (ret->type == PERF_RECORD_SAMPLE)
        perf_sample_decode(attr, &c, ret);
    else if (ret->type < 64) {
        if (attr->sample_id_all)
            decode_id(attr->sample_type, &c, ret);
        decode_body(&c, ret);
    }
    return c.failed ? -EBADMSG : 0;
}
