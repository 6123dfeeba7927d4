/* Turns names into hashes, for profiles that leave the company. */
#pragma once

#include "common/base/log.h"
#include "common/query/result.h"

#define ANONYMIZER_KEY_SIZE 32

typedef struct Anonymizer {
    bool is_md5; /* quipper's hashes, which have no key */
    uint8_t key[ANONYMIZER_KEY_SIZE];
} Anonymizer;

/* `mode` is the value of --anonymize: "" or "keyed" has a random key that is the same for the whole
 * run, "key:FILE" makes one from a file, and "md5" has none. Logs its errors. */
int anonymizer_init(Anonymizer *a, const char *mode);

/* Each appends what stands for the name: 16 hex digits, or nothing for an empty one. */
void anonymize_name(const Anonymizer *a, const char *name, size_t length, Buffer *out);

/* The kernel's names for what is no file, such as "[vdso]", stay, as does a leading slash. */
void anonymize_path(const Anonymizer *a, const char *path, size_t length, Buffer *out);

/* An event's name stays, unless it is that of a probe in a program or has an address in it. */
void anonymize_event(const Anonymizer *a, const char *name, size_t length, Buffer *out);

/* Hashes all that names a process, a file, a cgroup or a host. Function names stay, but for the
 * paths within those of generated code. */
int anonymize_result(const Anonymizer *a, Result *result);
