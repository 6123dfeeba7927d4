/* Where things are in one build of CPython. */
#pragma once

#include <linux/types.h>

/* Offsets in its structures. Where a member does not exist, its offset is 0. */
typedef struct PythonOffsets {
    __u16 runtime_interpreters, interpreter_next, interpreter_threads;
    __u16 thread_id;
    __u16 thread_frame;      /* or its C frame */
    __u16 thread_base_frame; /* a dummy, which ends every chain */
    __u8 cframe_frame, cframe_previous;
    __u8 frame_bytes; /* that hold the members below */
    __u8 frame_previous, frame_code, frame_instruction, frame_owner;
    __u8 instruction_bytes; /* where the frame has an index; 0 where it has a pointer */
    __u8 code_bytes;        /* the members below are in these, which its instructions follow */
    __u8 code_name, code_file, code_first_line, code_lines, code_first_traceable;
    __u8 frame_copy, code_copies; /* which of the threads' copies of the instructions it runs */
    __u8 object_bytes;            /* of the header */
    __u8 ascii_text, unicode_text;
    __u8 text_interned_bits; /* before those that say how a string is stored */
} PythonOffsets;

typedef struct PythonLayout {
    __u64 runtime, code_type; /* ELF addresses */
    __u32 minor_version;
    PythonOffsets offsets;
} PythonLayout;
