/* A collector whose BPF program counts every event in the kernel, and sends the stacks of some. */
#pragma once

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "daemon/capture/bpf/shared.h"
#include "daemon/capture/collector.h"

#define PROGRAM_LINKS_MAX 8

/* The first member of each kind's own struct. */
typedef struct Program {
    Collector collector;
    const char *purpose; /* for messages: "An off-CPU capture" */
    Controls initial;
    char *scope;
    uint64_t memory_bytes;

    struct bpf_object *object;
    struct bpf_link *links[PROGRAM_LINKS_MAX];
    size_t link_count;
    struct ring_buffer *messages;
    volatile Controls *controls;
    uint64_t burst_stacks;
    uint64_t lost_counted;
    bool is_short_of_memory; /* set by the kind */
} Program;

/* Copies from the host what loading needs. */
int program_init(Program *p, const CollectorKind *kind, const CollectorHost *host,
                 const char *purpose);

/* These three may block. */

/* `table_entries` is the size of its map "table". `on_message` gets the program as userdata. */
int program_load(Program *p, const void *object, size_t size, uint32_t table_entries,
                 ring_buffer_sample_fn on_message, Problem *problem);

/* Keeps what libbpf returned for an attachment, or says why there is none. */
int program_keep_link(Program *p, struct bpf_link *link, Problem *problem);
void program_done(Program *p);

/* Opens the stream that stacks come through, and lets the program begin. */
int program_start(Program *p, const EventType *event,
                  void (*on_sample)(void *, RawSample *, const PerfRecord *), Problem *problem);

/* A CollectorKind's set_window. */
void program_set_window(Collector *collector, uint64_t start_ns, uint64_t end_ns);

/* Unwinds one of its stacks. While binaries are being indexed, it takes fewer. */
void program_unwind(Program *p, const RawSample *sample);

/* Delivers its messages, counts its losses, and fits its budget to the limits. */
void program_poll(Program *p);

int program_map_fd(const Program *p, const char *name);

/* A sample of that thread with no stack. */
RawSample program_bare_sample(const Identity *who, const EventType *event, uint64_t time_ns);
