/* The BPF program that copies live stacks, and its attachment to sampling events. */
#pragma once

#include <linux/perf_event.h>

#include "common/base/cursor.h"
#include "common/base/log.h"
#include "common/bpf/format.h"

/* Opens any of perfd's BPF objects. libbpf logs only with PERFD_DEBUG. */
struct bpf_object *bpf_object_open(const void *bytes, size_t size);

typedef struct StackProgram StackProgram;

/* `problem` says why this machine cannot run the program. */
int stack_program_load(StackProgram **ret, Problem *problem);

/* After all its attachments. */
void stack_program_free(StackProgram *p);

/* The kernel memory of the program and its maps. */
uint64_t stack_program_bytes(const StackProgram *p);

/* Loads a runtime's reader, unless that has been tried, and has the samples of the process carry
 * its items. -ENOEXEC: the kernel has refused the reader. */
int stack_program_start_reading(StackProgram *p, uint32_t pid, const ReaderProcess *how,
                                Cursor reader);
void stack_program_stop_reading(StackProgram *p, uint32_t pid);

/* Readable when a sample cannot wait, until it is cleared. */
int stack_program_wakeup_fd(const StackProgram *p);
void stack_program_clear_wakeup(StackProgram *p);

/* The attributes of the outputs that go with a sampling event's. */
void attachment_output_attrs(const struct perf_event_attr *event,
                             struct perf_event_attr ret[OUTPUT_COUNT]);

/* The program on one CPU's event. Its records go into that event's perf ring. */
typedef struct BpfAttachment {
    StackProgram *program;
    EventCookie cookie;
    int link_fd, fds[OUTPUT_COUNT];
    uint64_t event_id;          /* the key of its cookie, if a map has that; or 0 */
    uint64_t ids[OUTPUT_COUNT]; /* that its records have */
} BpfAttachment;

/* The event's ring must be mapped. On failure the event is as it was. */
int attachment_new(StackProgram *p, const struct perf_event_attr plan[OUTPUT_COUNT], int event_fd,
                   unsigned cpu, uint32_t stack_cap_bytes, bool is_counted, BpfAttachment **ret);
void attachment_free(BpfAttachment *t);
