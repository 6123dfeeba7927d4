#include "daemon/unwind/namer.h"

#include "common/base/hash.h"

/* The least sizes. Each cache grows with the table that it stands before. */
#define FUNCTION_CACHE_SIZE 4096
#define FRAME_CACHE_SIZE 8192
#define PATH_CACHE_SIZE 32768
#define NODES_PER_CACHED_PATH 4
#define PREFETCHED_PATHS 12

typedef struct Cached {
    uint64_t key;
    uint32_t id;
    bool is_nameless; /* of a path: its innermost user frame */
} Cached;

typedef struct Cache {
    Cached *slots;
    size_t size; /* a power of two */
} Cache;

/* perfd wakes with cold caches, so a sample's cost is its misses that must follow each other. In
 * the tree each node's lookup needs its parent's ID. A path's key is a 64-bit hash of its frames'
 * keys, so the longest known part of a stack is found from the inner end, all misses at once. */
struct Namer {
    Profile *profile;
    Tracker *tracker;
    uint64_t generation;
    uint32_t kernel_version;
    bool leaf_is_nameless;
    uint64_t path_keys[PROFILE_DEPTH_MAX]; /* of the stack in hand, innermost first; 0 for none */
    Cache functions, frames, paths;
};

/* A frame in words, before it has IDs. */
typedef struct Description {
    FrameKind kind;
    const char *path, *build_id, *name, *file;
    const IndexInfo *info;
    uint64_t start, offset;
    uint32_t line;
} Description;

static Cached *cache_slot(const Cache *c, uint64_t key) {
    return &c->slots[hash_u64(key) & (c->size - 1)];
}

/* Without memory it stays as it is. */
static void cache_grow(Cache *c, size_t wanted) {
    if (c->size >= wanted)
        return;
    Cache larger = {.size = c->size ? 2 * c->size : wanted};
    if (!(larger.slots = calloc(larger.size, sizeof(Cached))))
        return;
    for (size_t i = 0; i < c->size; i++)
        if (c->slots[i].key)
            *cache_slot(&larger, c->slots[i].key) = c->slots[i];
    free(c->slots);
    *c = larger;
}

static void cache_clear(Cache *c) {
    memset(c->slots, 0, c->size * sizeof(Cached));
}

int namer_new(Profile *profile, Tracker *tracker, Namer **ret) {
    Namer *n = calloc(1, sizeof *n);
    if (!n)
        return -ENOMEM;
    cache_grow(&n->functions, FUNCTION_CACHE_SIZE);
    cache_grow(&n->frames, FRAME_CACHE_SIZE);
    cache_grow(&n->paths, PATH_CACHE_SIZE);
    if (!n->functions.slots || !n->frames.slots || !n->paths.slots) {
        namer_free(n);
        return -ENOMEM;
    }
    n->profile = profile;
    n->tracker = tracker;
    *ret = n;
    return 0;
}

void namer_free(Namer *n) {
    if (!n)
        return;
    free(n->functions.slots);
    free(n->frames.slots);
    free(n->paths.slots);
    free(n);
}

static int intern_function(Profile *p, const Description *d, FunctionId *ret) {
    ProfileObject object = {0};
    if (d->info) {
        object.segment_count = d->info->segment_count;
        memcpy(object.segments, d->info->segments, object.segment_count * sizeof(Segment));
    }
    ProfileFunction function = {.start = d->start, .kind = d->kind};
    int r = profile_intern_string(p, d->path, &object.path);
    if (r >= 0)
        r = profile_intern_string(p, d->build_id, &object.build_id);
    if (r >= 0)
        r = profile_intern_object(p, &object, &function.object);
    if (r >= 0)
        r = profile_intern_string(p, d->name, &function.name);
    if (r >= 0)
        r = profile_intern_string(p, d->file, &function.file);
    return r < 0 ? r : profile_intern_function(p, &function, ret);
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
    d->file = frame->file;
    d->line = frame->line;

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

static void describe_runtime_frame(const WalkFrame *frame, Description *d) {
    d->file = frame->file;
    d->path = frame->file && *frame->file ? frame->file : "[jit]";
    d->name = frame->name ?: d->name;
    d->start = d->offset = frame->first_line;
    d->line = frame->line;
}

/* Most new frames are another instruction of a function that is known. */
static int find_function(Namer *n, const WalkFrame *frame, const Description *d, FunctionId *ret) {
    bool has_key = frame->key && frame->kind == FRAME_NATIVE && !frame->file;
    uint64_t key = has_key ? frame->key - d->offset + d->start : 0;
    Cached *cached = cache_slot(&n->functions, key);
    if (!key || cached->key != key || cached->is_nameless != !*d->name) {
        FunctionId id;
        int r = intern_function(n->profile, d, &id);
        if (r < 0)
            return r;
        *cached = (Cached){.key = key, .id = id, .is_nameless = !*d->name};
    }
    *ret = cached->id;
    return 0;
}

static Cached *frame_slot(Namer *n, const WalkFrame *frame) {
    return cache_slot(&n->frames, frame->key);
}

static int name_frame(Namer *n, const WalkFrame *frame, bool is_caller, Cached *ret) {
    Cached *cached = frame_slot(n, frame);
    if (frame->key && cached->key == frame->key) {
        *ret = *cached;
        return 0;
    }

    KernelSymbol symbol;
    Description d = {.kind = frame->kind, .name = "[unknown]"};
    if (frame->kind == FRAME_KERNEL)
        describe_kernel(n, frame, is_caller, &symbol, &d);
    else if (frame->kind != FRAME_NATIVE)
        describe_runtime_frame(frame, &d);
    else if (frame->mapping)
        describe_native(n, frame, &d);

    FrameId id;
    ProfileFrame row = {.offset = d.offset, .line = d.line};
    int r = find_function(n, frame, &d, &row.function);
    if (r >= 0)
        r = profile_intern_frame(n->profile, &row, &id);
    if (r < 0)
        return r;
    bool is_nameless = frame->kind == FRAME_JIT ? !frame->name : !*d.name;
    *ret = *cached = (Cached){.key = frame->key, .id = id, .is_nameless = is_nameless};
    return 0;
}

static void drop_stale_ids(Namer *n) {
    uint32_t kernel_version = kernel_symbols_version(tracker_kernel(n->tracker));
    if (n->generation == n->profile->generation && n->kernel_version == kernel_version)
        return;
    if (n->generation) {
        cache_clear(&n->functions);
        cache_clear(&n->frames);
        cache_clear(&n->paths);
    }
    n->generation = n->profile->generation;
    n->kernel_version = kernel_version;
}

static Cached *path_slot(Namer *n, size_t i) {
    return cache_slot(&n->paths, n->path_keys[i]);
}

static void hash_paths(Namer *n, const Walk *walk, StackId callers) {
    uint64_t key = hash_u64(callers) | 1;
    for (size_t i = walk->depth; i-- > 0;) {
        uint64_t frame_key = walk->frames[i].key;
        key = key && frame_key ? hash_u64(key + hash_u64(frame_key)) | 1 : 0;
        n->path_keys[i] = key;
        if (i < PREFETCHED_PATHS)
            __builtin_prefetch(path_slot(n, i));
    }
}

int namer_intern(Namer *n, const Walk *walk, StackId callers, StackId *ret) {
    drop_stale_ids(n);
    cache_grow(&n->functions, n->profile->functions.count);
    cache_grow(&n->frames, 2 * (size_t)n->profile->frames.count);
    cache_grow(&n->paths, n->profile->nodes.count / NODES_PER_CACHED_PATH);
    hash_paths(n, walk, callers);
    size_t i = 0;
    for (; i < walk->depth && (!n->path_keys[i] || path_slot(n, i)->key != n->path_keys[i]); i++)
        __builtin_prefetch(frame_slot(n, &walk->frames[i]));

    Cached path = i < walk->depth ? *path_slot(n, i) : (Cached){.id = callers};
    while (i-- > 0) {
        Cached frame;
        int r = name_frame(n, &walk->frames[i], i > 0, &frame);
        if (r >= 0)
            r = profile_intern_node(n->profile, path.id, frame.id, &path.id);
        if (r < 0)
            return r;
        path.key = n->path_keys[i];
        if (i >= walk->kernel_depth)
            path.is_nameless = frame.is_nameless;
        *path_slot(n, i) = path;
    }
    n->leaf_is_nameless = path.is_nameless;
    *ret = path.id;
    return 0;
}

bool namer_leaf_is_nameless(const Namer *n) {
    return n->leaf_is_nameless;
}
