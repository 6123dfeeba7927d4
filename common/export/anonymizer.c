#include "common/export/anonymizer.h"

#include <md5.h>
#include <sha2.h>
#include <strings.h>
#include <sys/random.h>

#include "common/base/file.h"
#include "common/base/text.h"

#define HASH_SIZE 8
#define KEY_FILE_BYTES_MIN 16

static int key_from_file(Anonymizer *a, const char *path) {
    AUTO(buffer_done) Buffer secret = {0};
    SHA2_CTX sha;

    int r = file_read(AT_FDCWD, path, MIB, &secret);
    if (r < 0)
        return log_errno(r, "Cannot read the key %s", path);
    /* An editor may add or change the end of the line. */
    while (secret.size > 0 &&
           (secret.data[secret.size - 1] == '\n' || secret.data[secret.size - 1] == '\r'))
        secret.size--;
    if (secret.size < KEY_FILE_BYTES_MIN)
        return log_error(-EINVAL,
                         "The key %s has fewer than %d bytes; make one with: head -c 32 "
                         "/dev/urandom",
                         path, KEY_FILE_BYTES_MIN);
    SHA256Init(&sha);
    SHA256Update(&sha, secret.data, secret.size);
    SHA256Final(a->key, &sha);
    return 0;
}

int anonymizer_init(Anonymizer *a, const char *mode) {
    static uint8_t run_key[ANONYMIZER_KEY_SIZE];
    static bool has_run_key;

    *a = (Anonymizer){.is_md5 = strcasecmp(mode, "md5") == 0};
    if (a->is_md5)
        return 0;
    if (text_after(mode, "key:"))
        return key_from_file(a, text_after(mode, "key:"));
    if (mode[0] && strcasecmp(mode, "keyed") != 0)
        return usage_error("--anonymize takes keyed, key:FILE or md5, not \"%s\"", mode);
    if (!has_run_key && getentropy(run_key, sizeof(run_key)) < 0)
        return log_errno(-errno, "Cannot make a key");
    has_run_key = true;
    memcpy(a->key, run_key, sizeof(a->key));
    return 0;
}

/* Most of the digest is thrown away, so a key in front is as good as an HMAC. */
void anonymize_name(const Anonymizer *a, const char *name, size_t length, Buffer *out) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    char hex[2 * HASH_SIZE + 1];

    if (length == 0)
        return;
    if (a->is_md5) {
        MD5_CTX md5;
        MD5Init(&md5);
        MD5Update(&md5, (const uint8_t *)name, length);
        MD5Final(digest, &md5);
    } else {
        SHA2_CTX sha;
        SHA256Init(&sha);
        SHA256Update(&sha, a->key, sizeof(a->key));
        SHA256Update(&sha, (const uint8_t *)name, length);
        SHA256Final(digest, &sha);
    }
    text_hex(hex, digest, HASH_SIZE);
    buffer_puts(out, hex);
}

void anonymize_path(const Anonymizer *a, const char *path, size_t length, Buffer *out) {
    static const char *const common[] = {
        "[kernel]",
        "[kernel.kallsyms]",
        "[kernel.kallsyms]_text",
        "[kernel.kallsyms]_stext",
        "[vdso]",
        "[vdso32]",
        "[vsyscall]",
        "[vectors]",
        "[sigpage]",
        "[vvar]",
        "[uprobes]",
        "[stack]",
        "[heap]",
        "[jit]",
        "[bpf]",
        "[unknown]",
        "//anon",
    };

    for (size_t i = 0; i < ARRAY_SIZE(common); i++)
        if (strlen(common[i]) == length && memcmp(common[i], path, length) == 0) {
            buffer_puts(out, common[i]);
            return;
        }
    if (length > 0 && path[0] == '/')
        buffer_puts(out, "/");
    anonymize_name(a, path, length, out);
}

void anonymize_event(const Anonymizer *a, const char *name, size_t length, Buffer *out) {
    static const char *const prefixes[] = {"probe_", "sdt_", "uprobes:", "user_events:", "mem:0x"};

    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
        if (length >= strlen(prefixes[i]) && memcmp(name, prefixes[i], strlen(prefixes[i])) == 0) {
            anonymize_name(a, name, length, out);
            return;
        }
    buffer_append(out, name, length);
}
