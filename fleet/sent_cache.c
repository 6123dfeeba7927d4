#include "fleet/sent_cache.h"

#include "common/base/clock.h"
#include "common/base/file.h"

#define WAYS 8
#define SETS 16384
#define CACHE_BYTES (sizeof(uint64_t) * SETS * WAYS)

int sent_cache_open(SentCache *c, PushCursor *cursor, const char *url) {
    if (!cursor->path)
        return 0;
    /* A new cursor has another birth, so it owes nothing to the cache of one that was deleted. Each
     * host's day also starts then, so a fleet does not send all its stacks at once. */
    uint64_t key = push_cursor_key("born"), born_ns = 0, now_ns = clock_wall_ns();
    if (push_cursor_get(cursor, key, &born_ns) < 0 ||
        (!born_ns && push_cursor_set(cursor, key, born_ns = now_ns) < 0))
        return -ENOMEM;
    c->salt = push_cursor_key(url) + born_ns + (now_ns - born_ns) / NS_PER_DAY;
    if (asprintf(&c->path, "%s.sent", cursor->path) < 0)
        c->path = NULL;
    c->slots = c->path ? calloc(1, CACHE_BYTES) : NULL;
    if (!c->slots)
        return log_errno(-ENOMEM, "Cannot start a push");
    AUTO_CLOSE int fd = file_open_regular(AT_FDCWD, c->path);
    if (fd >= 0 && read(fd, c->slots, CACHE_BYTES) < 0)
        log_warning_errno(-errno, "Cannot read %s", c->path);
    return 0;
}

void sent_cache_done(SentCache *c) {
    AUTO_CLOSE int fd =
        c->has_changed ? open(c->path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0644) : -1;
    int r = !c->has_changed ? 0 : fd < 0 ? -errno : file_write_all(fd, c->slots, CACHE_BYTES);
    if (r < 0)
        log_warning_errno(r, "Cannot write %s, so stacks will be sent again", c->path);
    free(c->slots);
    free(c->path);
    *c = (SentCache){0};
}

static uint64_t *set_of(const SentCache *c, uint64_t hash) {
    return c->slots + (hash >> 32) % SETS * WAYS;
}

bool sent_cache_has(SentCache *c, uint64_t hash) {
    for (size_t way = 0; c->slots && way < WAYS; way++)
        if (set_of(c, hash)[way] == (hash ^ c->salt))
            return c->has_helped = true;
    return false;
}

void sent_cache_add(SentCache *c, uint64_t hash) {
    if (!c->slots)
        return;
    uint64_t *set = set_of(c, hash);
    memmove(set + 1, set, (WAYS - 1) * sizeof *set);
    set[0] = hash ^ c->salt;
    c->has_changed = true;
}

void sent_cache_clear(SentCache *c) {
    if (c->slots)
        memset(c->slots, 0, CACHE_BYTES);
    c->has_changed = c->slots != NULL;
}
