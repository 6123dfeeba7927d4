#include "daemon/unwind/interpreters/weave.h"

#include "common/base/hash.h"
#include "common/base/text.h"
#include "daemon/unwind/interpreters/items.h"

#define CACHE_SIZE 1024
#define INTERPRETED_KEYS (6ULL << 61) /* apart from those of other frames */

typedef enum Role {
    ROLE_OTHER,
    ROLE_EVALUATOR,
    ROLE_GLUE,
} Role;

typedef struct CacheEntry {
    uint64_t key;
    uint32_t value;
} CacheEntry;

struct Weaver {
    const Weave *weave;
    const Walk *walk;
    size_t next;  /* the first native frame that has not been dealt with */
    size_t depth; /* of `frames` */
    bool has_frames;
    CacheEntry roles[CACHE_SIZE], lines[CACHE_SIZE];
    WalkFrame frames[PROFILE_DEPTH_MAX]; /* the user frames that result */
};

/* The frames that one run of the evaluator has. */
typedef struct Group {
    Cursor items;
    size_t count;
    uint64_t anchor; /* or 0 */
} Group;

int weaver_new(Weaver **ret) {
    Weaver *w = calloc(1, sizeof *w);
    if (!w)
        return -ENOMEM;
    *ret = w;
    return 0;
}

void weaver_free(Weaver *w) {
    free(w);
}

/* Compilers move a function's unlikely paths elsewhere. Without a symbol, such a part is known by
 * starting with the function's frame already in place. */
static bool is_part_of(const Index *index, const IndexFunction *part, const char *name,
                       uint64_t middle) {
    if (*part->name)
        return strncmp(part->name, name, strlen(name)) == 0 && part->name[strlen(name)] == '.';
    UnwindRule own = index_find_rule(index, part->start), body = index_find_rule(index, middle);
    return own.kind != RULE_NONE && memcmp(&own, &body, sizeof own) == 0;
}

static Role look_up_role(const Interpreter *interpreter, const WalkFrame *frame) {
    const Index *index = mapping_index(frame->mapping);
    const IndexInfo *info = index_info(index);
    uint64_t offset = frame->address - frame->mapping->start + frame->mapping->offset;
    uint64_t start = UINT64_MAX, size = info->marks[0].size;
    for (size_t i = 0; i < info->segment_count; i++)
        if (info->marks[0].address - info->segments[i].address < info->segments[i].size)
            start = info->marks[0].address - info->segments[i].address + info->segments[i].offset;
    if (offset - start < size)
        return ROLE_EVALUATOR;

    IndexFunction function;
    if (!index_find_function(index, offset, &function))
        return ROLE_OTHER;
    if (is_part_of(index, &function, interpreter->marks[0].symbol, start + size / 2))
        return ROLE_EVALUATOR;
    for (const char *const *glue = interpreter->glue; *glue; glue++)
        if (text_after(function.name, *glue))
            return ROLE_GLUE;
    return ROLE_OTHER;
}

static bool is_in_interpreter(const Weaver *w, size_t i) {
    const WalkFrame *frame = &w->walk->frames[i];
    return frame->kind == FRAME_NATIVE && frame->mapping && frame->mapping->file == w->weave->file;
}

static Role role_of(Weaver *w, size_t i) {
    const WalkFrame *frame = &w->walk->frames[i];
    if (!is_in_interpreter(w, i))
        return ROLE_OTHER;
    CacheEntry *cached = &w->roles[hash_u64(frame->key) % CACHE_SIZE];
    if (cached->key != frame->key || !frame->key)
        *cached = (CacheEntry){frame->key, look_up_role(w->weave->interpreter, frame)};
    return cached->value;
}

/* The walk's depth if there is none. */
static size_t find_evaluator(Weaver *w, size_t from) {
    while (from < w->walk->depth && role_of(w, from) != ROLE_EVALUATOR)
        from++;
    return from;
}

/* The walk's depth if it is not within a frame whose extent is known. */
static size_t find_anchor(const Weaver *w, uint64_t anchor) {
    const Walk *walk = w->walk;
    for (size_t i = w->next; i + 1 < walk->depth; i++)
        if (anchor >= walk->frames[i].sp && anchor < walk->frames[i + 1].sp)
            return i;
    return walk->depth;
}

static void put(Weaver *w, const WalkFrame *frame) {
    if (w->depth < PROFILE_DEPTH_MAX)
        w->frames[w->depth++] = *frame;
}

static void put_native_until(Weaver *w, size_t end) {
    for (; w->next < end; w->next++)
        put(w, &w->walk->frames[w->next]);
}

static void skip_glue_until(Weaver *w, size_t end) {
    size_t i = w->next;
    while (i < end && role_of(w, i) == ROLE_GLUE)
        i++;
    if (i == end)
        w->next = end;
}

static int put_interpreted(Weaver *w, const Item *item, const WalkFrame *evaluator) {
    const Weave *weave = w->weave;
    const Code *code = codes_find(weave->codes, item->value);
    if (!code)
        return -ENOENT;
    uint64_t place = hash_pair(code->id, (uint32_t)item->number) | 1;
    CacheEntry *line = &w->lines[(place >> 1) % CACHE_SIZE];
    if (line->key != place)
        *line = (CacheEntry){
            place, weave->interpreter->find_line(weave->plan->version, code, item->number)};
    uint64_t key = INTERPRETED_KEYS | hash_pair(code->id, line->value) >> 3;
    put(w, &(WalkFrame){.key = key,
                        .address = key,
                        .sp = evaluator->sp,
                        .mapping = evaluator->mapping,
                        .code = code,
                        .line = line->value,
                        .kind = FRAME_INTERPRETED});
    return 0;
}

static int replace(Weaver *w, size_t evaluator, Group *group) {
    if (w->has_frames)
        skip_glue_until(w, evaluator);
    put_native_until(w, evaluator);
    w->next++;
    w->has_frames = true;
    Item item;
    Cursor bytes;
    for (size_t left = group->count; left > 0 && items_next(&group->items, &item, &bytes);) {
        int r =
            item.kind == ITEM_FRAME ? put_interpreted(w, &item, &w->walk->frames[evaluator]) : 0;
        if (r < 0)
            return r;
        left -= item.kind == ITEM_FRAME;
    }
    return 0;
}

/* False after the last. */
static bool next_group(Cursor *items, bool has_anchors, Group *ret) {
    Group group = {.items = *items};
    Item item;
    Cursor bytes;
    while ((has_anchors || group.count == 0) && items_next(items, &item, &bytes)) {
        group.count += item.kind == ITEM_FRAME;
        if (item.kind == ITEM_ANCHOR && group.count > 0) {
            group.anchor = item.value;
            break;
        }
    }
    *ret = group;
    return group.count > 0;
}

/* ITEM_END, ITEM_TOO_DEEP, or another kind if the chain is broken. */
static ItemKind survey(Cursor items, size_t *ret_frames) {
    Item item;
    Cursor bytes;
    ItemKind last = ITEM_FRAME;
    for (*ret_frames = 0; items_next(&items, &item, &bytes); last = item.kind)
        *ret_frames += item.kind == ITEM_FRAME;
    return last;
}

static bool is_all_interpreter(const Weaver *w, size_t from, size_t to) {
    while (from < to && is_in_interpreter(w, from))
        from++;
    return from == to;
}

/* Without anchors, frames and runs of the evaluator are paired by counting. The innermost run has
 * no frame while it starts and while it ends, which only the totals can show. */
static int pass_idle_evaluator(Weaver *w, size_t frames, bool is_whole) {
    const Walk *walk = w->walk;
    size_t innermost = find_evaluator(w, w->next), outermost = innermost, second = innermost;
    size_t count = 0;
    for (size_t i = innermost; i < walk->depth; i = find_evaluator(w, i + 1), count++) {
        second = outermost;
        outermost = i;
    }
    bool is_running = innermost == walk->kernel_depth;
    if (!is_whole)
        return is_running ? -EBADMSG : 0;
    if (count == frames)
        return 0;
    /* A greenlet leaves runs below it whose frames are in another chain. */
    if (count != frames + 1 || !is_running || !is_all_interpreter(w, second, outermost))
        return -EBADMSG;
    put_native_until(w, innermost + 1);
    return 0;
}

static int replace_all(Weaver *w, bool is_too_deep) {
    const Walk *walk = w->walk;
    bool has_anchors = w->weave->plan->has_anchors;
    Cursor items = w->weave->items;
    for (Group group; next_group(&items, has_anchors, &group);) {
        if (has_anchors && !group.anchor && !is_too_deep)
            return -EBADMSG;
        size_t at = group.anchor ? find_anchor(w, group.anchor) : find_evaluator(w, w->next);
        /* The frames that are left belong to the part of the stack that was cut off. */
        if (at == walk->depth && walk->end != STACK_COMPLETE && w->has_frames)
            return 0;
        if (at == walk->depth || !is_in_interpreter(w, at))
            return -EBADMSG;
        int r = replace(w, at, &group);
        if (r < 0)
            return r;
    }
    return 0;
}

int weaver_weave(Weaver *w, const Weave *weave, Walk *walk) {
    size_t frames;
    ItemKind last = survey(weave->items, &frames);
    if (last != ITEM_END && (last != ITEM_TOO_DEEP || frames == 0))
        return -EBADMSG;
    w->weave = weave;
    w->walk = walk;
    w->next = walk->kernel_depth;
    w->depth = 0;
    w->has_frames = false;

    bool is_too_deep = last == ITEM_TOO_DEEP;
    int r = weave->plan->has_anchors
                ? 0
                : pass_idle_evaluator(w, frames, walk->end == STACK_COMPLETE && !is_too_deep);
    if (r >= 0)
        r = replace_all(w, is_too_deep);
    if (r < 0)
        return r;
    if (!is_too_deep)
        put_native_until(w, walk->depth);

    size_t depth = MIN(w->depth, weave->frames_max - walk->kernel_depth);
    if (is_too_deep || depth < w->depth)
        walk->end = STACK_TOO_DEEP;
    memcpy(walk->frames + walk->kernel_depth, w->frames, depth * sizeof *w->frames);
    walk->depth = walk->kernel_depth + depth;
    return 0;
}
