/* A blocking Varlink client. Every `problem` is a whole message for the user. */
#pragma once

#include <sys/un.h>

#include "common/base/log.h"
#include "common/protocol/json.h"

#define VARLINK_REPLY_MAX (16 * MIB)

typedef struct Varlink Varlink;

/* -ENAMETOOLONG if the path does not fit. */
int varlink_address(const char *path, struct sockaddr_un *ret, Problem *problem);

int varlink_connect(const char *path, Varlink **ret, Problem *problem);
void varlink_free(Varlink *v);
DEFINE_AUTO(Varlink, varlink_free)

/* `parameters` may be NULL, and stays the caller's. */
int varlink_send(Varlink *v, const char *method, json_object *parameters, bool more,
                 Problem *problem);

/* Waits for a reply and gives its parameters, which the caller frees. Returns 1 if more will
 * follow, else 0. After -EINTR (a signal was handled) it can be called again. An error reply gives
 * its errno (see interface.h) and message; a daemon that stays silent gives -ETIMEDOUT. */
int varlink_receive(Varlink *v, json_object **ret, Problem *problem);

/* Whether a reply has begun to arrive, or does within the time. */
bool varlink_poll(Varlink *v, int timeout_ms);

/* Fails if nothing listens there, or with -ETIMEDOUT if what does is stopped or stuck. */
int varlink_ping(const char *path, Problem *problem);

/* Connects, calls a method such as "io.perfd.Status" and waits for its reply. `ret` may be NULL. */
int varlink_call(const char *path, const char *method, json_object *parameters, json_object **ret,
                 Problem *problem);
