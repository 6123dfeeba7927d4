#include "daemon/track/lookups.h"

#include "common/base/clock.h"

#define SUBORDINATE_IDS 65536 /* a user's UIDs for rootless containers come in such blocks */
#define FILE_SYSTEM_OWNERS (1ULL << 63)
#define DOUBLINGS_MAX 8

uint64_t owner_of(uint32_t uid, uint64_t device) {
    if (uid == 0)
        return FILE_SYSTEM_OWNERS | device;
    return uid < SUBORDINATE_IDS ? uid : uid - uid % SUBORDINATE_IDS;
}

uint64_t lookups_owner(const Lookups *l, uint32_t tid, uint32_t parent_pid, uint64_t device) {
    Host *host = l->host;
    if (!host->find_user)
        return 0;
    uint32_t uid = UINT32_MAX; /* all whose user is unknown have one share */
    if (host->find_user(host, tid, &uid) < 0 && parent_pid > 1)
        host->find_user(host, parent_pid, &uid);
    return owner_of(uid, device);
}

void backoff_fail(Backoff *b) {
    b->failures++;
    b->failed_ns = clock_now_ns();
}

bool backoff_is_over(const Backoff *b, uint64_t time_ns) {
    return !b->failures ||
           time_ns >= b->failed_ns + (NS_PER_SEC << MIN(b->failures - 1, DOUBLINGS_MAX));
}
