/* Reading /proc. Any of it can block while the process does. */
#pragma once

#include "daemon/host/host.h"

int proc_open(uint32_t pid, const char *name, int flags);
int proc_read(uint32_t pid, const char *name, size_t limit, Buffer *out);

/* Calls `found` for each entry that is a number, with "" as its name. */
int proc_list_ids(const char *directory, HostTaskFound *found, void *userdata);

/* The ID under which /proc shows the process's memory: its own, or after its main thread has
 * exited that of another thread. */
uint32_t proc_living_thread(uint32_t pid);

/* Calls `found` for each line of the process's `maps`, executable or not. */
int proc_read_maps(uint32_t pid, HostMappingFound *found, void *userdata);

/* Opens the mapped file with O_PATH, given a mapping's exact range. */
int proc_open_map_file(uint32_t pid, const PerfMmap *mmap);
