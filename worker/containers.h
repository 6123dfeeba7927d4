/* A container's names, from the JSON that its runtime keeps. */
#pragma once

#include <stddef.h>

/* Does WORKER_CONTAINER. A file that is damaged or over 8 MB names nothing. */
int containers_decode(int id_fd, const int *file_fds, size_t file_count, int output_fd);
