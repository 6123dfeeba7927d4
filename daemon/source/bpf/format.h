/* What perfd and its BPF program tell each other. Both compilers read this. */
#pragma once

#include <linux/types.h>

/* Fixed when the program is loaded. */
typedef struct ProgramConstants {
    __u64 page_bytes;
    __u64 pid_namespace; /* the inode of perfd's, or 0 if that is the initial one */
} ProgramConstants;

typedef enum BpfOutput {
    OUTPUT_SAMPLES, /* the record that ends a sample, with the registers and the kernel's call chain
                     */
    OUTPUT_PIECES,
    OUTPUT_COUNT,
} BpfOutput;

/* A sampling event's cookie. `output` is the first of its outputs, and also tells its sample ring.
 */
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

/* A stack is read in blocks, each of which is present or absent. No page is smaller. */
#define STACK_BLOCK_BYTES 4096

/* From `address` to the end of its block, or to `end`. */
static inline __u64 block_bytes(__u64 address, __u64 end) {
    __u64 size = STACK_BLOCK_BYTES - address % STACK_BLOCK_BYTES;
    return size < end - address ? size : end - address;
}

/* The payload of every perf record: this, the interpreter's bytes, then a run of the stack. Runs
 * come in rising order, and what lies between two was absent. Most samples are one record. */
typedef struct PieceHeader {
    __u64 period;
    __u64 stack_address; /* of the whole copy */
    __u32 stack_offset;
    __u32 stack_size;
    __u32 interpreter_size;
    __u32 index; /* within the sample */
} PieceHeader;

/* Sample rings: rings of our own, for the samples that need nothing of a perf record. */

#define SAMPLE_RING_BYTES (352 * 1024UL)
#define SAMPLE_RING_RECORD_MAX (32 * 1024UL)
#define SAMPLE_RING_BLOCKS_MAX (SAMPLE_RING_RECORD_MAX / STACK_BLOCK_BYTES + 1)
#define SAMPLE_RING_ALIGNMENT 64
#if defined(__x86_64__) || defined(__TARGET_ARCH_x86)
#define SAMPLE_RING_REGISTERS 21
#else
#define SAMPLE_RING_REGISTERS 34
#endif

/* The interpreter's bytes follow, then the stack's. */
typedef struct SampleRingRecord {
    __u32 size; /* up to the next record */
    __u32 pid, tid;
    __u32 interpreter_size, stack_size;
    __u32 absent_blocks; /* a bit each, the lowest address first */
    __u64 time_ns, period, cgroup_id, stack_address;
    __u64 registers[SAMPLE_RING_REGISTERS]; /* as ptrace has them */
} SampleRingRecord;

static inline __u64 sample_ring_record_bytes(__u64 interpreter_size, __u64 stack_size) {
    return (sizeof(SampleRingRecord) + interpreter_size + stack_size + SAMPLE_RING_ALIGNMENT - 1) &
           -(__u64)SAMPLE_RING_ALIGNMENT;
}

/* `head` and `tail` count bytes for ever. A record never wraps: it runs on past SAMPLE_RING_BYTES.
 * The verifier cannot see that every read ends within the record, so there is room for one more. */
typedef struct SampleRingMemory {
    _Alignas(SAMPLE_RING_ALIGNMENT) __u64 head;
    _Alignas(SAMPLE_RING_ALIGNMENT) __u64 tail;
    _Alignas(SAMPLE_RING_ALIGNMENT)
        __u8 data[SAMPLE_RING_BYTES + SAMPLE_RING_RECORD_MAX + STACK_BLOCK_BYTES];
} SampleRingMemory;

/* Interpreters. Their bytes in a sample are a list of items, innermost frame first. */

#define INTERPRETER_PROCESSES_MAX 4096
#define LINES_BYTES_MAX 16000 /* of one code */

typedef enum InterpreterKind {
    INTERPRETER_NONE,
    INTERPRETER_PYTHON,
    INTERPRETER_KIND_COUNT,
} InterpreterKind;

typedef enum ItemKind {
    ITEM_FRAME,  /* value: its code's ID. number: the offset in the code's instructions */
    ITEM_ANCHOR, /* value: an address in the native frame that runs the frames since the last one */
    /* A code's description comes before the first frame that an event sees of it. value: its ID. */
    ITEM_NAME,  /* number: the bytes per character, or 0 for UTF-8 */
    ITEM_FILE,  /* likewise */
    ITEM_LINES, /* a part of its table of lines, in the interpreter's own encoding */
    ITEM_CODE,  /* ends the description. number: its first line */
    /* The last item, if the chain made sense. */
    ITEM_END,
    ITEM_TOO_DEEP,
} ItemKind;

typedef struct Item {
    __u16 kind;
    __u16 size; /* of the bytes that follow */
    __s32 number;
    __u64 value;
} Item;

/* Offsets in CPython's structures. Where a member does not exist, its offset is 0. */
typedef struct PythonLayout {
    __u16 runtime_interpreters, interpreter_next, interpreter_threads;
    __u8 thread_id;
    __u8 thread_frame; /* or its C frame */
    __u8 cframe_frame, cframe_previous;
    __u8 frame_bytes; /* that hold the members below */
    __u8 frame_previous, frame_code, frame_instruction, frame_owner;
    __u8 instruction_bytes; /* where the frame has an index; 0 where it has a pointer */
    __u8 code_bytes;        /* the members below are in these, which its instructions follow */
    __u8 code_name, code_file, code_first_line, code_lines, code_first_traceable;
    __u8 ascii_text, unicode_text;
} PythonLayout;

typedef struct PythonProcess {
    __u64 runtime, code_type; /* addresses */
    PythonLayout layout;
} PythonProcess;

/* How to read one process. */
typedef struct InterpreterProcess {
    __u64 secret; /* goes into its codes' IDs, so that another process cannot describe them */
    __u32 epoch;  /* a change has its codes described again */
    __u32 kind;   /* InterpreterKind */
    union {
        PythonProcess python;
    };
} InterpreterProcess;
