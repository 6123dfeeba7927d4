#include "common/export/anonymizer.h"

typedef void Cleaner(const Anonymizer *a, const char *text, size_t length, Buffer *out);

/* Component by component, so that what was below a cgroup still is. */
static void clean_cgroup(const Anonymizer *a, const char *path, size_t length, Buffer *out) {
    for (const char *end = path + length; path < end; path++) {
        size_t part = strcspn(path, "/");
        anonymize_name(a, path, part, out);
        path += part;
        buffer_append(out, "/", path < end);
    }
}

/* "key=value\n" for each. The keys stay, since queries are written against them. */
static void clean_labels(const Anonymizer *a, const char *labels, size_t length, Buffer *out) {
    for (const char *end = labels + length; labels < end; labels++) {
        size_t line = strcspn(labels, "\n"), key = MIN(strcspn(labels, "=") + 1, line);
        buffer_append(out, labels, key);
        anonymize_name(a, labels + key, line - key, out);
        buffer_puts(out, "\n");
        labels += line;
    }
}

/* Runtimes put the script after the function: "JS:*run /srv/app.js:3:9", "py::run:/srv/app.py". */
static void clean_generated_name(const Anonymizer *a, const char *name, size_t length,
                                 Buffer *out) {
    const char *slash = strchr(name, '/');
    size_t kept = slash ? (size_t)(slash - name) : length;

    while (slash && kept > 0 && name[kept - 1] != ' ' && name[kept - 1] != ':')
        kept--;
    buffer_append(out, name, kept);
    anonymize_name(a, name + kept, length - kept, out);
}

static void clean_subject(const Anonymizer *a, const char *text, size_t length, Buffer *out) {
    (text[0] == '/' ? clean_cgroup : anonymize_name)(a, text, length, out);
}

/* `*id` is in `from` before, and in `to` afterwards. */
static int clean_string(const Anonymizer *a, const Profile *from, Profile *to, Cleaner *clean,
                        StringId *id) {
    AUTO(buffer_done) Buffer out = {0};
    const char *text = profile_string(from, *id);

    if (*id == 0)
        return 0;
    clean(a, text, strlen(text), &out);
    const char *cleaned = buffer_string(&out);
    return out.failed ? -ENOMEM : profile_intern_string(to, cleaned, id);
}

typedef struct Cleaning {
    const Anonymizer *anonymizer;
    FunctionId *functions; /* the new ID + 1, by the old one */
} Cleaning;

static int clean_object(const Anonymizer *a, Copier *c, ObjectId *id) {
    if (*id == 0)
        return 0;
    ProfileObject object = *profile_object(c->from, *id);
    int r = clean_string(a, c->from, c->to, anonymize_path, &object.path);
    if (r >= 0)
        r = copier_string(c, object.build_id, &object.build_id);
    return r < 0 ? r : profile_intern_object(c->to, &object, id);
}

/* Outside a file an offset can only be an address of the process. */
static bool has_file_offsets(const ProfileFunction *f) {
    return f->object != 0 && f->kind != FRAME_JIT;
}

static int clean_function(const Anonymizer *a, Copier *c, FunctionId id, FunctionId *ret) {
    ProfileFunction f = *profile_function(c->from, id);

    if (!has_file_offsets(&f))
        f.start = 0;
    int r = f.kind == FRAME_JIT || f.kind == FRAME_INTERPRETED
                ? clean_string(a, c->from, c->to, clean_generated_name, &f.name)
                : copier_string(c, f.name, &f.name);
    if (r >= 0)
        r = clean_string(a, c->from, c->to, anonymize_path, &f.file);
    if (r >= 0)
        r = clean_object(a, c, &f.object);
    return r < 0 ? r : profile_intern_function(c->to, &f, ret);
}

static int clean_node(void *userdata, Copier *c, StackId callers, FrameId id, StackId *ret) {
    Cleaning *cleaning = userdata;
    ProfileFrame frame = *profile_frame(c->from, id);
    FunctionId *memo = &cleaning->functions[frame.function];

    if (!has_file_offsets(profile_function(c->from, frame.function)))
        frame.offset = 0;
    if (*memo == 0) {
        int r = clean_function(cleaning->anonymizer, c, frame.function, memo);
        if (r < 0)
            return r;
        ++*memo;
    }
    frame.function = *memo - 1;
    int r = profile_intern_frame(c->to, &frame, &id);
    return r < 0 ? r : profile_intern_node(c->to, callers, id, ret);
}

static int clean_task(void *userdata, Copier *c, TaskId id, TaskId *ret) {
    static Cleaner *const cleaners[TASK_TEXT_COUNT] = {
        [TASK_EXECUTABLE] = anonymize_path,
        [TASK_CGROUP] = clean_cgroup,
        [TASK_LABELS] = clean_labels,
    };
    const Anonymizer *a = ((Cleaning *)userdata)->anonymizer;
    ProfileTask task = *profile_task(c->from, id);
    int r = 0;

    for (size_t i = 0; r >= 0 && i < TASK_TEXT_COUNT; i++)
        r = clean_string(a, c->from, c->to, cleaners[i] ?: anonymize_name, &task.text[i]);
    return r < 0 ? r : profile_intern_task(c->to, &task, ret);
}

static int clean_event(void *userdata, Copier *c, EventId id, EventId *ret) {
    const Anonymizer *a = ((Cleaning *)userdata)->anonymizer;
    ProfileEvent event = *profile_event(c->from, id);

    int r = clean_string(a, c->from, c->to, anonymize_event, &event.name);
    for (size_t i = 0; r >= 0 && i < event.column_count; i++)
        r = clean_string(a, c->from, c->to, anonymize_event, &event.columns[i].name);
    return r < 0 ? r : profile_intern_event(c->to, &event, ret);
}

static int clean_text(void *userdata, Copier *c, StringId text, StringId *ret) {
    *ret = text;
    return clean_string(((Cleaning *)userdata)->anonymizer, c->from, c->to, clean_subject, ret);
}

static void clean_in_place(const Anonymizer *a, Cleaner *clean, char *text, size_t size) {
    AUTO(buffer_done) Buffer out = {0};

    clean(a, text, strlen(text), &out);
    memset(text, 0, size);
    snprintf(text, size, "%s", buffer_string(&out));
}

static int clean_hosts(const Anonymizer *a, Result *result) {
    AUTO(string_pool_done) StringPool hosts = result->hosts;
    char host[sizeof(result->origin.host)];
    uint32_t id;
    int r = 0;

    result->hosts = (StringPool){0};
    for (uint32_t i = 0; r >= 0 && i < hosts.entries.count; i++) {
        snprintf(host, sizeof(host), "%s", string_pool_get(&hosts, i));
        clean_in_place(a, anonymize_name, host, sizeof(host));
        r = string_pool_intern(&result->hosts, host, strlen(host), &id);
    }
    return r;
}

int anonymize_result(const Anonymizer *a, Result *result) {
    AUTO_FREE FunctionId *functions =
        calloc(result->profile->functions.count + 1, sizeof(*functions));
    Cleaning cleaning = {.anonymizer = a, .functions = functions};
    Rewriter rewriter = {
        .node = clean_node,
        .task = clean_task,
        .event = clean_event,
        .text = clean_text,
        .userdata = &cleaning,
    };
    Origin *origin = &result->origin;

    int r = functions ? result_rewrite(result, &rewriter) : -ENOMEM;
    if (r < 0)
        return r;
    clean_in_place(a, anonymize_name, origin->host, sizeof(origin->host));
    clean_in_place(a, anonymize_name, origin->boot_id, sizeof(origin->boot_id));
    clean_in_place(a, clean_cgroup, origin->scope, sizeof(origin->scope));
    clean_in_place(a, clean_labels, origin->labels, sizeof(origin->labels));
    return clean_hosts(a, result);
}
