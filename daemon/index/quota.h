/* Shares out what indexes cost among the owners of binaries, so that one user's binaries, however
 * many or slow, cost no other user their stacks. Any thread may call. NULL is a quota without
 * limits. */
#pragma once

#include "common/base/memory.h"

typedef struct Quota Quota;

/* An owner's workers may use `credit_ns` of CPU time ahead of what is granted. All indexes together
 * may take `room`. */
int quota_new(uint64_t credit_ns, uint64_t room, Quota **ret);
Quota *quota_ref(Quota *q);
void quota_unref(Quota *q);
DEFINE_AUTO(Quota, quota_unref)

bool quota_has_cpu(Quota *q, uint64_t owner);
void quota_spend_cpu(Quota *q, uint64_t owner, uint64_t cpu_ns);

/* Pays off the owners' debts, in equal parts. What is left over is not saved up. */
void quota_grant_cpu(Quota *q, uint64_t cpu_ns);

/* An owner may hold as much as remains free: half of it all, or a quarter beside one such owner. */
bool quota_take_room(Quota *q, uint64_t owner, uint64_t room);
void quota_return_room(Quota *q, uint64_t owner, uint64_t room);
