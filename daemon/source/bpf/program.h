/* The BPF program that copies live stacks, and its attachment to sampling events. */
#pragma once

#include <linux/perf_event.h>

#include "common/base/log.h"
#include "daemon/source/bpf/lane.h"

typedef struct StackProgram StackProgram;

/* The first `lanes` taps get a lane. `problem` says why this machine cannot run the program. */
int stack_program_load(unsigned lanes, StackProgram **ret, Problem *problem);

/* After all its taps. */
void stack_program_free(StackProgram *p);

/* The kernel memory of the program and its maps. */
uint64_t stack_program_bytes(const StackProgram *p);

/* Whether the next tap would get a lane. */
bool stack_program_has_free_lane(const StackProgram *p);

/* Has samples of the process carry its interpreter's frames, or with NULL no longer. */
int stack_program_read_interpreter(StackProgram *p, uint32_t pid, const InterpreterProcess *how);

/* Readable when a lane is nearly full, until it is answered. */
int stack_program_doorbell_fd(const StackProgram *p);
void stack_program_answer_doorbell(StackProgram *p);

/* The attributes of the outputs that go with a sampling event's. */
void stack_tap_plan(const struct perf_event_attr *event,
                    struct perf_event_attr ret[TAP_OUTPUT_COUNT]);

/* The program on one CPU's event. Its records go into its lane or that event's ring. */
typedef struct StackTap {
    StackProgram *program;
    EventCookie cookie;
    int link_fd, fds[TAP_OUTPUT_COUNT];
    uint64_t ids[TAP_OUTPUT_COUNT]; /* that its records have */
    Lane lane;
} StackTap;

/* The event's ring must be mapped. On failure the event is as it was. */
int stack_tap_new(StackProgram *p, const struct perf_event_attr plan[TAP_OUTPUT_COUNT],
                  int event_fd, unsigned cpu, uint32_t stack_cap_bytes, StackTap **ret);
void stack_tap_free(StackTap *t);
