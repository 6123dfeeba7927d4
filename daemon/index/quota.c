#include "daemon/index/quota.h"

#include <pthread.h>
#include <stdatomic.h>

#include "common/base/map.h"

typedef struct Account {
    uint64_t debt_ns, room;
} Account;

struct Quota {
    atomic_uint references;
    pthread_mutex_t lock;
    uint64_t credit_ns, free_room;
    Map accounts;
};

int quota_new(uint64_t credit_ns, uint64_t room, Quota **ret) {
    Quota *q = malloc(sizeof *q);
    if (!q)
        return -ENOMEM;
    *q = (Quota){.references = 1,
                 .lock = PTHREAD_MUTEX_INITIALIZER,
                 .credit_ns = credit_ns,
                 .free_room = room};
    *ret = q;
    return 0;
}

Quota *quota_ref(Quota *q) {
    if (q)
        q->references++;
    return q;
}

void quota_unref(Quota *q) {
    if (!q || --q->references > 0)
        return;
    size_t position = 0;
    for (Account *account; (account = map_next(&q->accounts, &position));)
        free(account);
    map_done(&q->accounts);
    free(q);
}

bool quota_has_cpu(Quota *q, uint64_t owner) {
    if (!q)
        return true;
    pthread_mutex_lock(&q->lock);
    const Account *account = map_get(&q->accounts, owner);
    bool has_cpu = !account || account->debt_ns < q->credit_ns;
    pthread_mutex_unlock(&q->lock);
    return has_cpu;
}

void quota_spend_cpu(Quota *q, uint64_t owner, uint64_t cpu_ns) {
    if (!q)
        return;
    pthread_mutex_lock(&q->lock);
    Account *account = map_ensure(&q->accounts, owner, sizeof *account);
    if (account)
        account->debt_ns += cpu_ns;
    pthread_mutex_unlock(&q->lock);
}

static bool drop_if_settled(void *value, void *userdata) {
    (void)userdata;
    Account *account = value;
    if (account->debt_ns || account->room)
        return false;
    free(account);
    return true;
}

void quota_grant_cpu(Quota *q, uint64_t cpu_ns) {
    if (!q)
        return;
    pthread_mutex_lock(&q->lock);
    size_t debtors = 0, position = 0;
    for (const Account *account; (account = map_next(&q->accounts, &position));)
        debtors += account->debt_ns > 0;
    position = 0;
    for (Account *account; debtors && (account = map_next(&q->accounts, &position));)
        account->debt_ns -= MIN(account->debt_ns, cpu_ns / debtors);
    map_drop_if(&q->accounts, drop_if_settled, NULL);
    pthread_mutex_unlock(&q->lock);
}

bool quota_take_room(Quota *q, uint64_t owner, uint64_t room) {
    if (!q)
        return true;
    pthread_mutex_lock(&q->lock);
    Account *account = map_ensure(&q->accounts, owner, sizeof *account);
    bool fits = account && account->room + 2 * room <= q->free_room;
    if (fits) {
        account->room += room;
        q->free_room -= room;
    }
    pthread_mutex_unlock(&q->lock);
    return fits;
}

void quota_return_room(Quota *q, uint64_t owner, uint64_t room) {
    if (!q || !room)
        return;
    pthread_mutex_lock(&q->lock);
    Account *account = map_get(&q->accounts, owner);
    account->room -= room;
    q->free_room += room;
    pthread_mutex_unlock(&q->lock);
}
