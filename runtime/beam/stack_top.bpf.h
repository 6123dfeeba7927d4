/* Where the stack of the running Erlang process ends. BEAM's JIT code on x86-64 keeps the process
 * in r13, the top of its heap in r15, one of four code indexes in r12, and an aligned array in rbx.
 */
#pragma once

#include "common/bpf/kernel.bpf.h"
#include "runtime/beam/layout.h"

#define BEAM_CODE_INDEXES 4
#define BEAM_FREE_HEAP_MAX (1ULL << 34)

static __always_inline __u64 erlang_heap_end(__u64 address, __u64 heap_top, __u64 sp) {
    struct {
        __u64 start, end;
    } heap;
    read_user(&heap, sizeof heap, address);
    return heap_top - heap.start < BEAM_FREE_HEAP_MAX && heap.end - sp - 1 < BEAM_FREE_HEAP_MAX
               ? heap.end
               : 0;
}

/* 0 if the thread runs none. */
static __always_inline __u64 erlang_process_top(const struct pt_regs *regs, __u64 sp) {
#if defined(__TARGET_ARCH_x86)
    __u64 process = KERNEL_FIELD(regs, r13), heap_top = KERNEL_FIELD(regs, r15);
    __u64 array = KERNEL_FIELD(regs, bx), code_index = KERNEL_FIELD(regs, r12);
    if (code_index >= BEAM_CODE_INDEXES || sp - heap_top > BEAM_FREE_HEAP_MAX || array % 64 ||
        array < 1ULL << 32 || process % 8 || process < 1ULL << 16 || array - sp < 1ULL << 16)
        return 0;
    return erlang_heap_end(process + PROCESS_HEAP_BEFORE_27, heap_top, sp)
               ?: erlang_heap_end(process + PROCESS_HEAP_FROM_27, heap_top, sp);
#else
    (void)regs, (void)sp;
    return 0;
#endif
}
