#include "daemon/unwind/join.h"

#include "common/base/hash.h"

#define JOIN_SETS 4096
#define JOIN_WAYS 4
#define DISPUTED UINT32_MAX

typedef struct JoinEntry {
    uint64_t key;
    uint32_t
        callers_hash; /* of their frames, since a joined stack has other nodes than its model */
    StackId callers;  /* or DISPUTED */
} JoinEntry;

void join_cache_done(JoinCache *c) {
    free(TAKE(c->entries));
}

static uint64_t entry_key(const Thread *thread, const WalkFrame *frame) {
    return hash_pair(hash_pair(thread->serial, frame->sp), frame->address) | 1;
}

static JoinEntry *entry_set(const JoinCache *c, uint64_t key) {
    return &c->entries[(key >> 1) % JOIN_SETS * JOIN_WAYS];
}

static JoinEntry *find_entry(const JoinCache *c, uint64_t key) {
    JoinEntry *set = entry_set(c, key);
    for (size_t way = 0; way < JOIN_WAYS; way++)
        if (set[way].key == key)
            return &set[way];
    return NULL;
}

static void note(const JoinCache *c, JoinEntry seen) {
    JoinEntry *entry = find_entry(c, seen.key), *set = entry_set(c, seen.key);
    if (entry && entry->callers_hash != seen.callers_hash)
        seen.callers = DISPUTED;
    else if (entry)
        seen.callers = entry->callers;
    /* The least recently seen goes, but a dispute outlasts plain entries. */
    if (!entry) {
        entry = &set[JOIN_WAYS - 1];
        while (entry->callers == DISPUTED && entry > &set[1])
            entry--;
    }
    memmove(set + 1, set, (entry - set) * sizeof *set);
    set[0] = seen;
}

void join_remember(JoinCache *c, const Profile *profile, const Thread *thread, const Walk *walk,
                   StackId stack) {
    if (c->generation != profile->generation)
        join_cache_done(c);
    c->generation = profile->generation;
    if (!c->entries && !(c->entries = calloc((size_t)JOIN_SETS * JOIN_WAYS, sizeof *c->entries)))
        return;

    StackId nodes[PROFILE_DEPTH_MAX];
    size_t depth = 0;
    for (; stack >= STACK_ROOTS && depth < PROFILE_DEPTH_MAX;
         stack = profile_node(profile, stack)->parent)
        nodes[depth++] = stack;

    uint64_t hash = 0;
    while (depth-- > 0) {
        const ProfileNode *node = profile_node(profile, nodes[depth]);
        if (depth < walk->depth && walk->frames[depth].sp)
            note(c, (JoinEntry){entry_key(thread, &walk->frames[depth]), hash, node->parent});
        hash = hash_pair(hash, node->frame);
    }
}

int join_find(JoinCache *c, Profile *profile, const Thread *thread, const Walk *walk,
              StackId *ret) {
    if (!c->entries || c->generation != profile->generation || walk->depth == 0)
        return 0;
    const JoinEntry *entry = find_entry(c, entry_key(thread, &walk->frames[walk->depth - 1]));
    if (!entry || entry->callers == DISPUTED)
        return 0;

    Stack callers;
    profile_stack(profile, entry->callers, &callers);
    if (callers.depth + walk->depth > PROFILE_DEPTH_MAX)
        return 0;
    StackId joined = callers.end == STACK_JOINED ? entry->callers : STACK_JOINED;
    for (size_t i = callers.depth; callers.end != STACK_JOINED && i-- > 0;) {
        int r = profile_intern_node(profile, joined, callers.frames[i], &joined);
        if (r < 0)
            return r;
    }
    *ret = joined;
    return 1;
}
