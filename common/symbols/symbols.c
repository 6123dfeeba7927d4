#include "common/symbols/symbols.h"

#include <inttypes.h>

#include "common/base/text.h"
#include "common/symbols/demangle.h"

void symbols_done(Symbols *s) {
    string_pool_done(&s->strings);
    table_done(&s->rows);
}

int symbols_intern(Symbols *s, const char *name, unsigned kind, const char *object, SymbolId *ret) {
    Symbol symbol = {.kind = kind, .scope = UINT32_MAX};
    int r = string_pool_intern(&s->strings, name, strlen(name), &symbol.name);
    if (r >= 0)
        r = string_pool_intern(&s->strings, object, strlen(object), &symbol.object);
    if (s->match == MATCH_BY_OBJECT)
        symbol.scope = symbol.object;
    return r < 0 ? r : table_intern(&s->rows, &symbol, ret);
}

static const char *object_name(const Profile *profile, ObjectId object) {
    const char *name =
        path_basename(profile_string(profile, profile_object(profile, object)->path));
    return *name ? name : "[unknown]";
}

const char *function_name(const Profile *profile, FunctionId function, Buffer *out) {
    const ProfileFunction *row = profile_function(profile, function);
    const char *name = profile_string(profile, row->name);
    buffer_clear(out);
    if (row->name && row->kind == FRAME_INTERPRETED)
        buffer_puts(out, name);
    else if (row->name)
        demangle(name, out);
    else if (!row->object && !row->start)
        buffer_puts(out, "[unknown]");
    else
        buffer_printf(out, "%s+0x%" PRIx64, object_name(profile, row->object),
                      object_address(profile_object(profile, row->object), row->start));
    return buffer_string(out);
}

int symbols_of_profile(Symbols *s, const Profile *profile, SymbolId **ret) {
    AUTO_FREE SymbolId *ids = calloc(profile->functions.count + 1, sizeof *ids);
    AUTO(buffer_done) Buffer name = {0};
    if (!ids)
        return -ENOMEM;
    for (FunctionId id = 0; id < profile->functions.count; id++) {
        const ProfileFunction *function = profile_function(profile, id);
        const char *object = object_name(profile, function->object);
        if (function->kind == FRAME_INTERPRETED && function->file)
            object = path_basename(profile_string(profile, function->file));
        function_name(profile, id, &name);
        if (s->match == MATCH_ACROSS_BUILDS && !function->name) {
            buffer_clear(&name);
            buffer_printf(&name, "%s+0x*", object);
        }
        /* A runtime compiles and inlines a function when it likes, which is no change. */
        unsigned kind = function->kind;
        if (s->match == MATCH_ACROSS_BUILDS && function->file &&
            function_is_of_language(profile, id) && !(s->keeps_inlining && kind == FRAME_INLINED))
            kind = FRAME_INTERPRETED;
        int r = symbols_intern(s, buffer_string(&name), kind, object, &ids[id]);
        if (r < 0 || name.failed)
            return -ENOMEM;
    }
    *ret = TAKE(ids);
    return 0;
}

const char *symbol_suffix(const Symbols *s, SymbolId id) {
    switch (symbol_row(s, id)->kind) {
    case FRAME_KERNEL:
        return "_[k]";
    case FRAME_JIT:
    case FRAME_INTERPRETED:
        return "_[j]";
    case FRAME_INLINED:
        return "_[i]";
    default:
        return "";
    }
}

bool function_is_of_language(const Profile *profile, FunctionId function) {
    const ProfileFunction *row = profile_function(profile, function);
    StringId object = profile_object(profile, row->object)->path;
    if (row->kind == FRAME_INLINED)
        return object == row->file || *profile_string(profile, object) != '/';
    return row->kind == FRAME_JIT || row->kind == FRAME_INTERPRETED;
}

const char *stack_end_mark(StackEnd end) {
    return end == STACK_COMPLETE ? NULL : end == STACK_JOINED ? "[joined]" : "[truncated]";
}

const char *task_process_name(const Profile *profile, TaskId task) {
    const char *name = profile_task_text(profile, task, TASK_PROCESS);
    return *name ? name : "[unknown]";
}
