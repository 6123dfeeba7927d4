/* WORKER_CONTAINER. Its descriptors: the output, a file that holds the container's ID, and the
 * runtimes' JSON files, in the order in which they are tried. It writes one ContainerReply. */
#pragma once

#include <limits.h>

#define CONTAINER_ID_LENGTH 64

/* Bytes, cut to fit; "" where unknown. */
typedef struct ContainerNames {
    char name[256], pod[256], namespace[64];
} ContainerNames;

typedef struct ContainerReply {
    ContainerNames names;
    char data_root[PATH_MAX]; /* Docker's, if a file tells where it is; else "" */
} ContainerReply;
