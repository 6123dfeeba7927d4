/* Where things are in one build of Perl. */
#pragma once

#include <linux/types.h>

/* Addresses are those of the ELF file. */
typedef struct PerlLayout {
    __u64 thread_key; /* 0 in a build without threads */
    /* PL_curcop and PL_curstackinfo: offsets in an interpreter, or without threads addresses. */
    __u64 statement, stack;
    __u32 has_extra_in_body; /* a package's name is in its hash's body, not after the buckets */
} PerlLayout;
