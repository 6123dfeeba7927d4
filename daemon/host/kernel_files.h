/* What the running kernel's files say of it and its modules, for live and recorded hosts alike. */
#pragma once

#include "daemon/host/host.h"

#define KERNEL_NOTES "/sys/kernel/notes"

typedef struct BuildId {
    char hex[2 * PERF_BUILD_ID_MAX + 1];
} BuildId;

/* From the ELF notes that sysfs shows of the kernel and of each module; "" if there is none. */
BuildId kernel_read_build_id(const char *notes_path);

/* Calls `found` for each loaded module. Its start is 0 where addresses are hidden. */
void kernel_read_modules(HostExtentFound *found, void *userdata);

/* "/lib/modules/.../snd-pcm.ko.xz" and "[snd_pcm]" are both snd_pcm. */
void kernel_module_name(const char *path, char *out, size_t size);
