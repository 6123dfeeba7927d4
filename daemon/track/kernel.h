/* Names kernel addresses: the kernel's own text, modules, and BPF programs. */
#pragma once

#include "daemon/track/lookups.h"

typedef struct KernelSymbols KernelSymbols;

/* Offsets are from the start of the object, so they say nothing of where it was loaded. */
typedef struct KernelSymbol {
    char object[132];     /* "[kernel]", "[ext4]", "[bpf]" */
    const char *build_id; /* or NULL */
    const char *name;     /* "" if unknown */
    uint64_t start, offset;
} KernelSymbol;

int kernel_symbols_new(const Lookups *lookups, KernelSymbols **ret);

/* After the lookups' pool has been freed. */
void kernel_symbols_free(KernelSymbols *k);

/* A recording's MMAP of the kernel or of a module, and a KSYMBOL record. */
void kernel_symbols_add_mapping(KernelSymbols *k, const PerfMmap *mmap);
void kernel_symbols_add_record(KernelSymbols *k, const PerfRecord *record);

/* Asks the host for the symbols, if there are none yet. False until it has answered. */
bool kernel_symbols_prepare(KernelSymbols *k, uint64_t time_ns);

/* Whether what is known holds for these addresses at that time. If not, the host is asked. */
bool kernel_symbols_are_ready(KernelSymbols *k, const uint64_t *addresses, size_t count,
                              uint64_t time_ns);

/* The strings last until the next call that is not a lookup. */
void kernel_symbols_find(const KernelSymbols *k, uint64_t address, KernelSymbol *ret);

/* Changes whenever an address may have another name. */
uint32_t kernel_symbols_version(const KernelSymbols *k);
