/* Whole-file input and output. Every descriptor is close-on-exec. */
#pragma once

#include <fcntl.h>

#include "common/base/buffer.h"

/* Opens a file that somebody else controls, for reading. Anything but a regular file gives -EBADF
 * (-EISDIR for a directory) without being opened, since opening a device can act on it. */
int file_open_regular(int directory_fd, const char *path);

/* The same for a descriptor that was opened with O_PATH. */
int file_reopen_regular(int path_fd);

/* Gives an O_PATH descriptor, with `root_fd` as the root for the path and its links. */
int file_find_in_root(int root_fd, const char *path, int flags);

/* Replaces the buffer's contents with the rest of the file. -EFBIG if that is over `limit`. */
int file_read_fd(int fd, size_t limit, Buffer *out);
int file_read(int directory_fd, const char *path, size_t limit, Buffer *out);

int file_write_all(int fd, const void *data, size_t size);

/* mkdir -p. The parents get mode 0755. */
int directory_create(const char *path, mode_t mode);

/* A file that appears under its name whole or not at all. A device, a pipe, or a link to one,
 * such as /dev/stdout, is written in place. */
typedef struct AtomicFile {
    FILE *stream;
    char *path;
    char *temporary;
} AtomicFile;

int atomic_file_open(AtomicFile *f, const char *path);

/* Reports any earlier write error of the stream. */
int atomic_file_commit(AtomicFile *f);

/* Discards the file unless it was committed. */
void atomic_file_done(AtomicFile *f);
