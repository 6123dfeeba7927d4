#include "daemon/source/ring.h"

#include <sys/mman.h>

int ring_map(Ring *r, int fd, size_t size) {
    size_t page = getpagesize();
    uint8_t *base = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (base == MAP_FAILED)
        return -errno;
    *r = (Ring){.control = (struct perf_event_mmap_page *)base, .data = base + page, .size = size};
    return 0;
}

void ring_unmap(Ring *r) {
    if (r->control)
        munmap(r->control, getpagesize() + r->size);
    *r = (Ring){0};
}

size_t ring_refresh(Ring *r) {
    r->head = __atomic_load_n(&r->control->data_head, __ATOMIC_ACQUIRE);
    return r->head - r->tail;
}

const void *ring_record(const Ring *r, void *scratch) {
    size_t start = r->tail & (r->size - 1), size = ring_header(r).size;
    size_t before_end = r->size - start;
    if (size <= before_end)
        return r->data + start;
    memcpy(scratch, r->data + start, before_end);
    memcpy((uint8_t *)scratch + before_end, r->data, size - before_end);
    return scratch;
}

void ring_skip(Ring *r) {
    size_t size = ring_header(r).size;
    bool sound = size >= sizeof(struct perf_event_header) && size <= r->head - r->tail;
    r->tail = sound ? r->tail + size : r->head;
}

void ring_discard(Ring *r) {
    r->tail += ring_refresh(r);
    __atomic_store_n(&r->control->data_tail, r->tail, __ATOMIC_RELEASE);
}

void ring_consume(Ring *r) {
    ring_skip(r);
    __atomic_store_n(&r->control->data_tail, r->tail, __ATOMIC_RELEASE);
}
