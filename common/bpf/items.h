/* What a driver's reader takes at the instant of a sample: a list of items. BPF reads this too. */
#pragma once

#include <linux/types.h>

#define ITEMS_BYTES_MAX (96 * 1024) /* in one sample */
#define ITEM_BYTES_MAX 4080
#define LINES_BYTES_MAX 16000 /* of one code */

typedef enum ItemKind {
    /* A chain of frames, innermost first. */
    ITEM_FRAME,  /* value: its code's ID. number: the offset in the code's instructions */
    ITEM_ANCHOR, /* value: an address in the native frame that runs the frames since the last one */
    /* A code's description comes before the first frame that an event sees of it. value: its ID. */
    ITEM_NAME,  /* starts the description. number: the bytes per character, or 0 for UTF-8 */
    ITEM_FILE,  /* number: likewise */
    ITEM_LINES, /* a part of its table of lines, in the runtime's own encoding */
    ITEM_CODE,  /* ends the description. number: its first line */
    /* The last item, if the chain made sense. */
    ITEM_END,
    ITEM_TOO_DEEP,
    ITEM_STACK, /* before all others: a part of another stack of the thread. value: its address */
    ITEM_OVER_LIMIT, /* before the chain: the reader gave up looking for it, or for a part */
    ITEM_RUN_END,    /* ITEM_ANCHOR without an address: see RuntimeChain */
    ITEM_NAME_PART,  /* more of the name. value: up to 8 characters that follow its bytes */
    ITEM_OWN,        /* the first of a driver's own kinds, for its `step` */
} ItemKind;

typedef struct Item {
    __u16 kind;
    __u16 size; /* of the bytes that follow */
    __s32 number;
    __u64 value;
} Item;

#define READER_PROCESSES_MAX 4096
#define READER_LAYOUT_BYTES 480

/* How to read one process. */
typedef struct ReaderProcess {
    __u64 secret;  /* goes into its codes' IDs, so that another process cannot describe them */
    __u64 bias;    /* from the ELF addresses of the runtime's binary to the process's */
    __u32 epoch;   /* a new one makes the reader send each code's description again */
    __u32 runtime; /* RuntimeId */
    __u64 layout[READER_LAYOUT_BYTES / 8]; /* the start of the driver's */
} ReaderProcess;

#if defined(__x86_64__) || defined(__TARGET_ARCH_x86)
#define PTRACE_REGISTERS 21
#else
#define PTRACE_REGISTERS 34
#endif

/* A thread as it was in user space. */
typedef struct ReaderThread {
    __u64 tid; /* as the machine's first PID namespace has it */
    __u64 sp;
    __u64 tls;                         /* the thread pointer */
    __u64 registers[PTRACE_REGISTERS]; /* in the order of ptrace */
} ReaderThread;

/* One that was seen while it was off its CPU. */
typedef struct StillThread {
    ReaderThread thread;
    __u64 progress; /* its CPU time plus its count of runs: while that stays, so does the thread */
} StillThread;

#ifndef __bpf__
#include "common/base/cursor.h"

/* False at the end, and for an item that is cut short. */
static inline bool items_next(Cursor *items, Item *ret, Cursor *ret_bytes) {
    cursor_read(items, ret, sizeof *ret);
    *ret_bytes = cursor_slice(items, ret->size);
    return !items->failed;
}
#endif
