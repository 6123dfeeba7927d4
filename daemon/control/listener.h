/* The listening socket and its place in the file system. */
#pragma once

#include <sys/stat.h>

#include "common/base/log.h"

typedef struct Listener {
    int fd;
    char *path; /* NULL if the socket is the service manager's */
    dev_t device;
    ino_t inode;
} Listener;

/* Takes the service manager's socket, or else creates one that only its owner may use. */
int listener_open(const char *path, Listener *ret, Problem *problem);

/* Lets a group connect too; with UINT32_MAX, none. The service manager's socket is left alone. */
int listener_set_group(const Listener *l, uint32_t group);

/* Removes the socket, unless another has taken its place. It can be called again. */
void listener_close(Listener *l);
