#include "client/report/lines.h"

#include "client/report/lines_lookup.h"
#include "common/base/text.h"
#include "common/protocol/worker_lines.h"

#define NAMED_IN_WARNING 5

typedef struct Wanted {
    ObjectId object;
    FrameId frame;
    uint64_t address;
} Wanted;

/* Binaries, each with its reason. */
typedef struct Shortfall {
    Buffer text;
    size_t count;
} Shortfall;

typedef struct Lines {
    const Profile *profile;
    DebugPlaces debug_places;
    Buffer *answers; /* by ObjectId */
    Cursor *places;  /* by FrameId: at the frame's part of its object's answer, or empty */
    Shortfall no_lines, no_inlining;
    Table depths; /* of uint32_t, by StackId of the new profile */
} Lines;

typedef struct SourceFrame {
    const char *name, *file;
    uint32_t line;
} SourceFrame;

static size_t read_place(Cursor *c, SourceFrame frames[LINES_FRAMES_MAX]) {
    uint64_t count = cursor_varint(c);
    if (count > LINES_FRAMES_MAX)
        cursor_fail(c);
    for (size_t i = 0; i < count && !c->failed; i++) {
        frames[i].name = cursor_string(c);
        frames[i].file = cursor_string(c);
        frames[i].line = cursor_varint(c);
    }
    return c->failed ? 0 : count;
}

static void note_shortfall(Shortfall *s, const char *path, const Problem *problem) {
    if (*path == '/' && s->count++ < NAMED_IN_WARNING)
        buffer_printf(&s->text, "%s%s (%s)", s->text.size ? ", " : "", path_basename(path),
                      problem->text);
}

static int look_up_object(Lines *l, const Wanted *wanted, size_t count) {
    AUTO_FREE uint64_t *addresses = calloc(count, sizeof *addresses);
    if (!addresses)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        addresses[i] = wanted[i].address;
    const ProfileObject *object = profile_object(l->profile, wanted->object);
    const char *path = profile_string(l->profile, object->path);
    Cursor answer = {0};
    Problem problem;
    int r = lines_lookup(&l->debug_places, path, profile_string(l->profile, object->build_id),
                         addresses, count, &l->answers[wanted->object], &answer, &problem);
    if (r != 0)
        note_shortfall(r < 0 ? &l->no_lines : &l->no_inlining, path, &problem);
    for (size_t i = 0; i < count; i++) {
        SourceFrame frames[LINES_FRAMES_MAX];
        l->places[wanted[i].frame] = answer;
        read_place(&answer, frames);
    }
    return 0;
}

static int compare_wanted(const void *left, const void *right) {
    const Wanted *a = left, *b = right;
    if (a->object != b->object)
        return a->object < b->object ? -1 : 1;
    return (a->address > b->address) - (a->address < b->address);
}

static int look_up_all(Lines *l) {
    const Profile *p = l->profile;
    AUTO_FREE Wanted *wanted = calloc(p->frames.count + 1, sizeof *wanted);
    if (!wanted)
        return -ENOMEM;
    size_t count = 0;
    for (FrameId id = 0; id < p->frames.count; id++) {
        const ProfileFrame *frame = profile_frame(p, id);
        const ProfileFunction *function = profile_function(p, frame->function);
        const ProfileObject *object = profile_object(p, function->object);
        /* Skips frames that have a source file already, and objects whose segments are unknown. */
        if (function->kind == FRAME_NATIVE && !function->file && object->segment_count)
            wanted[count++] = (Wanted){function->object, id, object_address(object, frame->offset)};
    }
    qsort(wanted, count, sizeof *wanted, compare_wanted);
    int r = 0;
    for (size_t start = 0, end = 0; start < count && r >= 0; start = end) {
        while (end < count && wanted[end].object == wanted[start].object)
            end++;
        r = look_up_object(l, wanted + start, end - start);
    }
    return r;
}

/* Inlined calls can take a stack past the greatest depth; it then loses its innermost frames. */
static int push_frame(Lines *l, Profile *p, FrameId frame, StackId *stack) {
    uint32_t depth =
        *stack < STACK_ROOTS ? 0 : *(uint32_t *)table_row(&l->depths, *stack - STACK_ROOTS);
    if (depth == PROFILE_DEPTH_MAX)
        return 0;
    int r = profile_intern_node(p, *stack, frame, stack);
    return r > 0 ? table_append(&l->depths, &(uint32_t){depth + 1}) : r;
}

static int intern_frame(Copier *copier, FrameId original, const SourceFrame *source,
                        bool is_inlined, FrameId *ret) {
    ProfileFrame frame = {.offset = profile_frame(copier->from, original)->offset,
                          .line = source->line};
    const ProfileFunction *outer =
        profile_function(copier->from, profile_frame(copier->from, original)->function);
    /* An inlined function has no start, so that its copies add up. */
    ProfileFunction function = {.start = is_inlined ? 0 : outer->start,
                                .kind = is_inlined ? FRAME_INLINED : FRAME_NATIVE};
    const char *name =
        is_inlined || !outer->name ? source->name : profile_string(copier->from, outer->name);
    int r = copier_object(copier, outer->object, &function.object);
    if (r >= 0)
        r = profile_intern_string(copier->to, name, &function.name);
    if (r >= 0)
        r = profile_intern_string(copier->to, source->file, &function.file);
    if (r >= 0)
        r = profile_intern_function(copier->to, &function, &frame.function);
    return r < 0 ? r : profile_intern_frame(copier->to, &frame, ret);
}

static int rewrite_node(void *userdata, Copier *copier, StackId callers, FrameId frame,
                        StackId *ret) {
    Lines *l = userdata;
    SourceFrame sources[LINES_FRAMES_MAX];
    Cursor place = l->places[frame];
    size_t count = read_place(&place, sources);
    int r = 0;
    for (size_t i = MAX(count, 1); i-- > 0 && r >= 0;) {
        FrameId id = 0;
        r = count ? intern_frame(copier, frame, &sources[i], i + 1 < count, &id)
                  : copier_frame(copier, frame, &id);
        if (r >= 0)
            r = push_frame(l, copier->to, id, &callers);
    }
    *ret = callers;
    return r;
}

static void warn(Shortfall *s, const char *what, const char *advice) {
    if (s->count > NAMED_IN_WARNING)
        buffer_printf(&s->text, " and %zu more", s->count - NAMED_IN_WARNING);
    if (s->count)
        log_warning("No %s for %s. %s.", what, buffer_string(&s->text), advice);
}

static void warn_once(Lines *l) {
    static bool has_warned; /* a run can have several results, of the same binaries */
    if (has_warned)
        return;
    has_warned = l->no_lines.count || l->no_inlining.count;
    warn(&l->no_lines, "lines", "Install debug packages, or give --debug-dir or $DEBUGINFOD_URLS");
    warn(&l->no_inlining, "inlined calls",
         "Put the .dwo files, or the .dwp file, beside the binary or in a --debug-dir");
}

int lines_apply(const Options *o, Result *result) {
    size_t object_count = result->profile->objects.count;
    AUTO_FREE Buffer *answers = calloc(object_count, sizeof *answers);
    AUTO_FREE Cursor *places = calloc(result->profile->frames.count + 1, sizeof *places);
    Lines l = {.profile = result->profile,
               .debug_places = debug_places(o, true),
               .answers = answers,
               .places = places,
               .depths = TABLE_OF(uint32_t)};
    int r = answers && places ? look_up_all(&l) : -ENOMEM;
    if (r >= 0)
        r = result_rewrite(result, &(Rewriter){.node = rewrite_node, .userdata = &l});
    warn_once(&l);
    for (size_t i = 0; answers && i < object_count; i++)
        buffer_done(&answers[i]);
    buffer_done(&l.no_lines.text);
    buffer_done(&l.no_inlining.text);
    table_done(&l.depths);
    return r < 0 ? log_errno(r, "Cannot add source lines") : 0;
}

bool lines_are_wanted(const Options *o) {
    return o->lines;
}
