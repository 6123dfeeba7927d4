#include "daemon/source/source.h"

static bool is_marker(uint64_t address) {
    return address >= (uint64_t)PERF_CONTEXT_MAX;
}

/* A chain ends at a null address: what follows one was read from a frame that is not there. */
static CallChain trim_chain(const uint64_t *addresses, size_t count) {
    size_t length = 0;
    while (count > 0 && addresses[0] == 0) {
        addresses++;
        count--;
    }
    while (length < count && addresses[length] != 0)
        length++;
    /* Some kernels store the interrupted address twice. */
    if (length > 1 && addresses[0] == addresses[1])
        return (CallChain){addresses + 1, length - 1};
    return (CallChain){addresses, length};
}

/* Where addresses of this context go; NULL for a guest's or a hypervisor's, which no mapping of
 * the host describes. */
static CallChain *chain_of(RawSample *s, uint64_t context) {
    if (context == (uint64_t)PERF_CONTEXT_KERNEL)
        return &s->kernel_chain;
    return context == (uint64_t)PERF_CONTEXT_USER ? &s->user_chain : NULL;
}

static uint64_t context_of(uint16_t misc) {
    switch (misc & PERF_RECORD_MISC_CPUMODE_MASK) {
    case PERF_RECORD_MISC_KERNEL:
        return PERF_CONTEXT_KERNEL;
    case PERF_RECORD_MISC_USER:
    case PERF_RECORD_MISC_CPUMODE_UNKNOWN:
        return PERF_CONTEXT_USER;
    default:
        return PERF_CONTEXT_GUEST;
    }
}

static void split_chain(const PerfRecord *record, RawSample *s) {
    const PerfSample *sample = &record->sample;
    CallChain *own = chain_of(s, context_of(record->misc)), *chain = own;

    for (size_t start = 0, end; start < sample->callchain_count; start = end + 1) {
        for (end = start; end < sample->callchain_count && !is_marker(sample->callchain[end]);)
            end++;
        if (chain && chain->count == 0)
            *chain = trim_chain(sample->callchain + start, end - start);
        if (end < sample->callchain_count)
            chain = chain_of(s, sample->callchain[end]);
    }
    if (own && own->count == 0 && sample->ip != 0)
        *own = (CallChain){&sample->ip, 1};
}

void raw_sample_from_perf(const PerfRecord *record, Arch kernel, RawSample *ret) {
    const PerfSample *sample = &record->sample;

    *ret = (RawSample){
        .time_ns = record->time_ns,
        .pid = record->pid,
        .tid = record->tid,
        .cpu = record->cpu,
        .cgroup_id = sample->cgroup_id,
        .values = {sample->period},
    };
    split_chain(record, ret);
    ret->is_kernel_thread =
        ret->kernel_chain.count > 0 && ret->user_chain.count == 0 &&
        (record->pid == 0 || (sample->regs_mask && sample->regs_abi == PERF_SAMPLE_REGS_ABI_NONE));
    if (!sample->regs)
        return;

    registers_from_perf(kernel, sample->regs_abi, sample->regs_mask, sample->regs, &ret->registers);
    if (ret->registers.arch != ARCH_UNKNOWN)
        ret->stack = (StackCopy){
            .address = ret->registers.value[arch_info(ret->registers.arch)->sp],
            .data = sample->stack,
            .size = sample->stack_size,
        };
    ret->stack_capacity = sample->stack_capacity;
}
