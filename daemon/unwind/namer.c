#include "daemon/unwind/namer.h"

#include "common/base/hash.h"
#include "daemon/unwind/interpreters/interpreter.h"

#define FRAME_CACHE_SIZE 8192
#define RECENT_STACKS 64
#define RECENT_DEPTH 192

typedef struct NamedFrame {
    uint64_t key;
    uint32_t id; /* a FrameId in the cache, a StackId in a recent stack */
    bool is_nameless;
} NamedFrame;

/* A thread's next stack mostly has the same outer frames, whose nodes need no lookup then. */
typedef struct RecentStack {
    StackId callers;
    size_t depth;
    NamedFrame frames[RECENT_DEPTH]; /* outermost first */
} RecentStack;

struct Namer {
    Profile *profile;
    Tracker *tracker;
    uint64_t generation;
    uint32_t kernel_version;
    bool leaf_is_nameless;
    RecentStack *recent[RECENT_STACKS];
    NamedFrame cache[FRAME_CACHE_SIZE];
};

/* A frame in words, before it has IDs. */
typedef struct Description {
    FrameKind kind;
    const char *path, *build_id, *name, *file;
    const IndexInfo *info;
    uint64_t start, offset;
    uint32_t line;
} Description;

int namer_new(Profile *profile, Tracker *tracker, Namer **ret) {
    Namer *n = calloc(1, sizeof *n);
    if (!n)
        return -ENOMEM;
    n->profile = profile;
    n->tracker = tracker;
    *ret = n;
    return 0;
}

static void forget_recent(Namer *n) {
    for (size_t i = 0; i < RECENT_STACKS; i++)
        free(TAKE(n->recent[i]));
}

void namer_free(Namer *n) {
    if (n)
        forget_recent(n);
    free(n);
}

static int intern_description(Profile *p, const Description *d, FrameId *ret) {
    ProfileObject object = {0};
    if (d->info) {
        object.segment_count = d->info->segment_count;
        memcpy(object.segments, d->info->segments, object.segment_count * sizeof(Segment));
    }
    ProfileFunction function = {.start = d->start, .kind = d->kind};
    ProfileFrame frame = {.offset = d->offset, .line = d->line};
    int r = profile_intern_string(p, d->path, &object.path);
    if (r >= 0)
        r = profile_intern_string(p, d->build_id, &object.build_id);
    if (r >= 0)
        r = profile_intern_object(p, &object, &function.object);
    if (r >= 0)
        r = profile_intern_string(p, d->name, &function.name);
    if (r >= 0)
        r = profile_intern_string(p, d->file, &function.file);
    if (r >= 0)
        r = profile_intern_function(p, &function, &frame.function);
    return r < 0 ? r : profile_intern_frame(p, &frame, ret);
}

static void describe_kernel(const Namer *n, const WalkFrame *frame, bool is_caller,
                            KernelSymbol *symbol, Description *d) {
    const KernelSymbols *kernel = tracker_kernel(n->tracker);
    /* A chain also has the places where interrupts struck, which follow no call. */
    kernel_symbols_find(kernel, frame->address + is_caller, symbol);
    if (is_caller && (symbol->offset != symbol->start || !*symbol->name))
        kernel_symbols_find(kernel, frame->address, symbol);
    d->path = symbol->object;
    d->build_id = symbol->build_id;
    d->name = symbol->name;
    d->start = symbol->start;
    d->offset = symbol->offset;
}

static void describe_native(const Namer *n, const WalkFrame *frame, Description *d) {
    const Mapping *m = frame->mapping;
    const Index *index = mapping_index(m);
    Host *host = tracker_lookups(n->tracker)->host;
    d->path = index ? m->file->path : m->binary->path;
    d->start = d->offset = frame->address - m->start + m->offset;
    d->name = "";

    IndexFunction function;
    if (index && index_find_function(index, d->offset, &function)) {
        d->start = function.start;
        d->name = function.name;
    }
    if (!*d->name && host->find_function)
        host->find_function(host, m->binary->path, d->offset, &d->start, &d->name);
    if (index) {
        d->info = index_info(index);
        d->build_id = d->info->build_id;
    } else if (host->find_build_id) {
        d->build_id = host->find_build_id(host, d->path);
    }
}

static void describe_interpreted(const WalkFrame *frame, Description *d) {
    d->path = d->file = frame->code->file;
    d->name = frame->code->name;
    d->start = d->offset = (uint32_t)frame->code->first_line;
    d->line = frame->line;
}

static int name_frame(Namer *n, const WalkFrame *frame, bool is_caller, NamedFrame *ret) {
    NamedFrame *cached = &n->cache[hash_u64(frame->key) % FRAME_CACHE_SIZE];
    if (frame->key && cached->key == frame->key) {
        *ret = *cached;
        return 0;
    }

    KernelSymbol symbol;
    Description d = {.kind = frame->kind, .name = "[unknown]"};
    if (frame->kind == FRAME_KERNEL)
        describe_kernel(n, frame, is_caller, &symbol, &d);
    else if (frame->kind == FRAME_JIT)
        d = (Description){.kind = FRAME_JIT, .path = "[jit]", .name = frame->name ?: d.name};
    else if (frame->kind == FRAME_INTERPRETED)
        describe_interpreted(frame, &d);
    else if (frame->mapping)
        describe_native(n, frame, &d);

    FrameId id;
    int r = intern_description(n->profile, &d, &id);
    if (r < 0)
        return r;
    bool is_nameless = frame->kind == FRAME_JIT ? !frame->name : !*d.name;
    *ret = *cached = (NamedFrame){.key = frame->key, .id = id, .is_nameless = is_nameless};
    return 0;
}

static void drop_stale_ids(Namer *n) {
    uint32_t kernel_version = kernel_symbols_version(tracker_kernel(n->tracker));
    if (n->generation == n->profile->generation && n->kernel_version == kernel_version)
        return;
    if (n->generation)
        memset(n->cache, 0, sizeof n->cache);
    forget_recent(n);
    n->generation = n->profile->generation;
    n->kernel_version = kernel_version;
}

static RecentStack *find_recent(Namer *n, const SampleContext *context, StackId callers) {
    RecentStack **slot = &n->recent[context->thread->serial % RECENT_STACKS];
    if (!*slot)
        *slot = calloc(1, sizeof **slot);
    RecentStack *recent = *slot;
    if (recent && recent->callers != callers) {
        recent->callers = callers;
        recent->depth = 0;
    }
    return recent;
}

int namer_intern(Namer *n, const Walk *walk, const SampleContext *context, StackId callers,
                 StackId *ret) {
    drop_stale_ids(n);
    RecentStack *recent = find_recent(n, context, callers);
    if (!recent)
        return -ENOMEM;

    NamedFrame node = {.id = callers};
    n->leaf_is_nameless = false;
    for (size_t level = 0; level < walk->depth; level++) {
        size_t i = walk->depth - 1 - level;
        const WalkFrame *frame = &walk->frames[i];
        if (level < recent->depth && frame->key && recent->frames[level].key == frame->key) {
            node = recent->frames[level];
        } else {
            recent->depth = MIN(recent->depth, level);
            StackId parent = node.id;
            int r = name_frame(n, frame, i > 0, &node);
            if (r >= 0)
                r = profile_intern_node(n->profile, parent, node.id, &node.id);
            if (r < 0)
                return r;
            if (level < RECENT_DEPTH)
                recent->frames[recent->depth++] = node;
        }
        if (i == walk->kernel_depth)
            n->leaf_is_nameless = node.is_nameless;
    }
    *ret = node.id;
    return 0;
}

bool namer_leaf_is_nameless(const Namer *n) {
    return n->leaf_is_nameless;
}
