/* For a driver's read.c, which takes at the instant of a sample what will be gone later.
 *
 * That one source is compiled twice. As BPF it is a program of its own, to which the sampling
 * program passes control. In the worker it reads a thread that stands still, and can be tested and
 * fuzzed. Every read can fail and can give garbage, and every loop needs a bound. */
#pragma once

#include "common/bpf/items.h"

#ifdef __bpf__
#include "common/bpf/output.bpf.h"
#else
#include "common/base/buffer.h"
#endif

#if defined(__x86_64__) || defined(__TARGET_ARCH_x86)
#define READER_IS_X86 1
#else
#define READER_IS_X86 0 /* so it is arm64 */
#endif

/* glibc has a thread's first keys this far from its thread pointer: each a serial and a value. */
#define PTHREAD_KEYS_COUNT 32
#define PTHREAD_KEYS_OFFSET (READER_IS_X86 ? 0x310 : -1728)

typedef struct Reader {
    const ReaderProcess *process;
    const ReaderThread *thread;
    void *state; /* the driver's. In BPF there is one to a CPU, which lasts from sample to sample */
    void *context;
#ifdef __bpf__
    Output *output;
#else
    Buffer *items;
#endif
} Reader;

static __always_inline __u64 mix(__u64 hash, __u64 value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

/* The member at an offset in a copied structure, with whatever follows it in its word. */
static __always_inline __u64 member(const __u64 words[32], __u8 offset) {
    __u64 aligned = offset & 0xf8;
    __asm__ volatile("" : "+r"(aligned)); /* so that the verifier sees the mask that follows */
    return *(const __u64 *)((const __u8 *)words + (aligned & 0xf8)) >> (offset % 8 * 8);
}

#ifdef __bpf__
#include "runtime/reader.bpf.h"
#else

#define __noinline
#define OPAQUE(variable) (void)(variable)

bool read_user(void *out, __u32 size, __u64 address);

/* 0 if it cannot be read. */
__u64 read_user_word(__u64 address);

/* Ends the copy of the stack there, for a runtime that knows better than the sampling program. */
static inline void set_stack_top(const Reader *r, __u64 top) {
    (void)r, (void)top;
}

/* Reads up to a NUL, and at most `size` - 1 characters. Returns how many, or 0. */
__u32 read_user_string(char *out, __u32 size, __u64 address);

/* Adds an item, with its `size` bytes from the process's memory at `address`. */
bool add_item(const Reader *r, const Item *item, __u64 address);

/* Whether perfd has yet to be told what the code with this ID is, and that it now has been. */
bool needs_description(const Reader *r, __u64 id);
void note_described(const Reader *r, __u64 id);

/* The head of a loop's step. */
#define READER_STEP(name) static long name(__u32 index __attribute__((unused)), Reader *r)

/* Calls a step until it returns 1, at most `count` times, which is a constant. */
#define READER_LOOP(count, step, reader)                                                           \
    for (__u32 index_ = 0; index_ < (count) && !step(index_, reader); index_++)

void reader_run(void (*read)(Reader *r), size_t state_size, int memory_fd,
                const ReaderProcess *process, const ReaderThread *thread, Buffer *items);

#define READER_SIGNATURE(name)                                                                     \
    void name(int memory_fd, const ReaderProcess *process, const ReaderThread *thread,             \
              Buffer *items)

/* Ends read.c, and defines `name` for the decoder's `read`. A State has at most 32 KiB. */
#define READER_PROGRAM(name, State, read)                                                          \
    READER_SIGNATURE(name);                                                                        \
    READER_SIGNATURE(name) {                                                                       \
        reader_run(read, sizeof(State), memory_fd, process, thread, items);                        \
    }
#endif
