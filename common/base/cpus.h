/* Sets of CPUs, of which there may be up to CPU_SETSIZE. */
#pragma once

#include <sched.h>

/* Parses a list such as "0,2-3" or "0 2-3". "" is the empty set. -EINVAL or -ERANGE. */
int cpus_parse(const char *text, cpu_set_t *ret);

/* Reads one of the kernel's lists: "online", "isolated", "nohz_full". */
int cpus_read(const char *list, cpu_set_t *ret);
