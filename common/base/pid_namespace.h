/* The PID namespace that this process is in. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#define INITIAL_PID_NAMESPACE_INODE 0xeffffffc /* the kernel's PROC_PID_INIT_INO */

/* Its inode number, or 0 for the machine's own. */
static inline uint32_t pid_namespace_own(void) {
    struct stat st;
    if (stat("/proc/self/ns/pid", &st) < 0 || st.st_ino == INITIAL_PID_NAMESPACE_INODE)
        return 0;
    return st.st_ino;
}
