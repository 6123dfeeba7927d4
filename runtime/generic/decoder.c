/* Reads a process's perf map, and follows its machine code. */
#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "runtime/decoder.h"
#include "runtime/follow_code.h"
#include "runtime/generic/perf_map.h"
#include "runtime/generic/queries.h"
#include "runtime/x86.h"

#define MAP_BYTES_MAX (8 * MIB)
#define MAP_BYTES_MIN (256 * KIB) /* what a process still gets when its user's maps are full */
#define ALL_MAPS_BYTES_MAX (24 * MIB)
#define NO_MAP_TRUST_NS (100 * NS_PER_MS)
#define MAP_TRUST_NS (5 * NS_PER_SEC)
#define GENERATED_CODE_TRUST_NS (5 * NS_PER_SEC) /* then other code may be in its place */
#define FILE_CODE_TRUST_NS NS_PER_MIN
#define EARLIER_MAPS 16
#define INJECTED_BYTES_MAX (32 * KIB)

typedef struct State {
    PerfMap map;
    PerfMapPosition position;
    uint64_t read_ns;
} State;

static size_t all_maps_bytes;

/* How far the maps of the latest programs were read. After an exec the next one may append to it.
 */
static struct EarlierMap {
    uint64_t born_wall_ns;
    PerfMapPosition position;
} earlier_maps[EARLIER_MAPS];

static void free_state(void *state) {
    State *s = state;
    all_maps_bytes -= perf_map_bytes(&s->map);
    perf_map_done(&s->map);
    free(s);
}

static void read_map(Target *t, State *s) {
    struct stat st;
    if (fstat(t->perf_map_fd, &st) < 0)
        return;
    t->wants_perf_map = st.st_nlink == 0;
    struct EarlierMap *earlier = &earlier_maps[st.st_ino % EARLIER_MAPS];
    if (!s->position.inode && earlier->position.inode == st.st_ino &&
        earlier->born_wall_ns < t->born_wall_ns)
        s->position = earlier->position;

    all_maps_bytes -= perf_map_bytes(&s->map);
    size_t room = ALL_MAPS_BYTES_MAX - MIN(all_maps_bytes, ALL_MAPS_BYTES_MAX - MAP_BYTES_MIN);
    PerfMapReading reading = {t->perf_map_fd, t->born_wall_ns, t->is_live ? t->asked_ns : 0,
                              MIN(room, MAP_BYTES_MAX)};
    if (perf_map_read(&s->map, &reading, &s->position) < 0)
        perf_map_done(&s->map);
    all_maps_bytes += perf_map_bytes(&s->map);
    if (pread(t->memory_fd, &(char){0}, 1, 0) != 0) /* it is still the same program */
        *earlier = (struct EarlierMap){t->born_wall_ns, s->position};
}

static int resolve_name(Target *t, uint64_t address, Reply *reply) {
    if (!t->state && !(t->state = calloc(1, sizeof(State))))
        return -ENOMEM;
    State *s = t->state;
    if (s->read_ns != t->asked_ns)
        read_map(t, s);
    s->read_ns = t->asked_ns;

    PerfMapEntry *entry = perf_map_find(&s->map, address);
    if (!entry)
        return -ENOENT;
    entry->is_used = true;
    reply->since_ns = entry->since_ns;
    reply_add_frame(reply, &(RuntimeFrame){perf_map_name(&s->map, entry), .kind = FRAME_JIT});
    return 0;
}

static size_t read_code(void *target, uint64_t address, void *out, size_t size) {
    ssize_t got = pread(((const Target *)target)->memory_fd, out, size, (off_t)address);
    return MAX(got, 0);
}

static int resolve(Target *t, const RuntimeQuery *query, Cursor payload, Reply *reply) {
    (void)payload;
    if (query->kind == QUERY_NAME)
        return resolve_name(t, query->words[0], reply);
    if (query->kind == QUERY_HAS_MAP) {
        t->wants_perf_map |= t->perf_map_fd < 0;
        if (t->is_live)
            reply->until_ns += t->perf_map_fd < 0 ? NO_MAP_TRUST_NS : MAP_TRUST_NS;
        return t->perf_map_fd < 0 ? -ENOENT : 0;
    }

    CodePoint point = {query->words[0], query->words[1], query->words[2]};
    UnwindRule rule = follow_code(point, read_code, t);
    buffer_append(&reply->data, &rule, sizeof rule);
    if (t->is_live)
        reply->until_ns += point.is_generated ? GENERATED_CODE_TRUST_NS : FILE_CODE_TRUST_NS;
    return rule.kind == RULE_NONE ? -ENOENT : 0;
}

static size_t read_file_code(void *file, uint64_t address, void *out, size_t size) {
    Cursor code = elf_file_at(file, address).bytes;
    size = MIN(size, cursor_left(&code));
    cursor_read(&code, out, size);
    return size;
}

/* perf inject --jit makes a library of each function, with no dynamic section. Its unwind
 * information is missing or made up. */
static void add_rules_of_injected_code(Builder *b) {
    const ElfFile *file = b->binary;
    const Segment *text = file->segments;
    if (file->header.e_type != ET_DYN || file->header.e_phnum != 1 || file->segment_count != 1 ||
        !builder_begin_span(b, SOURCE_RUNTIME, text->address, text->size))
        return;
    bool can_follow = file->arch == ARCH_X86_64 && text->size <= INJECTED_BYTES_MAX;
    uint64_t address = text->address;
    for (X86Instruction i; can_follow && x86_decode(elf_file_at(file, address).bytes, &i);
         address += i.size) {
        UnwindRule rule =
            follow_code((CodePoint){address, .is_generated = true}, read_file_code, (void *)file);
        rule.flags = rule.kind == RULE_NONE ? RULE_BUILT_IN : 0;
        builder_add_rule(b, address, &rule);
    }
    builder_add_rule(b, address, &(UnwindRule){.kind = RULE_NONE, .flags = RULE_BUILT_IN});
}

static bool detect(const Detection *d) {
    add_rules_of_injected_code(d->builder);
    /* V8 embeds a megabyte of generated code, whose conventions are not C's. */
    d->builder->built_in_code_sign = "_ZN2v87Isolate";
    return false;
}

const RuntimeDecoder generic_decoder = {
    .detect = detect, .resolve = resolve, .free_state = free_state};
