#include "daemon/unwind/trouble.h"

#include "common/base/hash.h"
#include "daemon/index/module.h"

#define TROUBLES_MAX 256

void troubles_done(Troubles *t) {
    free(t->items);
    map_done(&t->by_path);
    *t = (Troubles){0};
}

static uint64_t path_key(const char *path) {
    return hash_bytes(path, strnlen(path, sizeof((BinaryTrouble){0}.path) - 1));
}

static BinaryTrouble *make_room(Troubles *t) {
    if (!t->items && !(t->items = calloc(TROUBLES_MAX, sizeof *t->items)))
        return NULL;
    if (t->count < TROUBLES_MAX)
        return &t->items[t->count++];
    BinaryTrouble *least = t->items;
    for (size_t i = 1; i < t->count; i++)
        if (t->items[i].total < least->total)
            least = &t->items[i];
    map_remove(&t->by_path, path_key(least->path));
    return memset(least, 0, sizeof *least);
}

static void note_problem(BinaryTrouble *trouble, const Mapping *m) {
    const Module *module = mapping_module(m);
    if (module && module->problem)
        snprintf(trouble->problem, sizeof trouble->problem, "%s", module->problem);
    else if (!m->file && m->binary->error == -ESTALE)
        snprintf(trouble->problem, sizeof trouble->problem, "it was replaced before it was read");
    else if (!m->file && m->binary->error)
        snprintf(trouble->problem, sizeof trouble->problem, "it could not be opened: %s",
                 strerror(-m->binary->error));
}

static BinaryTrouble *find(Troubles *t, const Mapping *m, const char *program) {
    const char *path = m && m->binary ? m->binary->path : *program ? program : "[unknown]";
    uint64_t key = path_key(path);
    BinaryTrouble *trouble = map_get(&t->by_path, key);
    if (!trouble) {
        trouble = make_room(t);
        if (!trouble)
            return NULL;
        snprintf(trouble->path, sizeof trouble->path, "%s", path);
        map_put(&t->by_path, key, trouble);
    }
    if (m && m->binary && !*trouble->problem)
        note_problem(trouble, m);
    trouble->total++;
    return trouble;
}

void troubles_count_cut(Troubles *t, const Mapping *mapping, const char *program, StackEnd end) {
    BinaryTrouble *trouble = find(t, mapping, program);
    if (trouble)
        trouble->cut[end]++;
}

void troubles_count_nameless(Troubles *t, const Mapping *mapping, const char *program,
                             bool is_generated) {
    BinaryTrouble *trouble = find(t, mapping, program);
    if (!trouble)
        return;
    const Index *index = mapping ? mapping_index(mapping) : NULL;
    if (index && strcmp(trouble->build_id, index_info(index)->build_id) != 0)
        snprintf(trouble->build_id, sizeof trouble->build_id, "%.*s",
                 (int)sizeof trouble->build_id - 1, index_info(index)->build_id);
    trouble->nameless++;
    trouble->nameless_generated += is_generated;
}
