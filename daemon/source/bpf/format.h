/* What perfd and its BPF program tell each other. Both compilers read this. */
#pragma once

#include <linux/types.h>

/* Fixed when the program is loaded. */
typedef struct ProgramConstants {
    __u64 page_bytes;
    __u64 pid_namespace; /* the inode of perfd's, or 0 if that is the initial one */
} ProgramConstants;

/* A sampling event's cookie. It has two outputs: the one at `output` takes the record that ends a
 * sample, with the registers and the kernel's call chain; the next takes the pieces before it. */
typedef union EventCookie {
    struct {
        __u32 stack_cap_bytes;
        __u16 output;
        __u16 serial; /* tells an event from the earlier users of its outputs */
    };
    __u64 word;
} EventCookie;

#define STACK_CAP_MAX (1024 * 1024)
#define INTERPRETER_BYTES_MAX (96 * 1024) /* in one sample */

/* The payload of every record: this, the interpreter's bytes, then a run of the stack. Runs come in
 * rising order, and what lies between two was absent. Most samples are one record. */
typedef struct PieceHeader {
    __u64 period;
    __u64 stack_address; /* of the whole copy */
    __u32 stack_offset;
    __u32 stack_size;
    __u32 interpreter_size;
    __u32 index; /* within the sample */
} PieceHeader;
