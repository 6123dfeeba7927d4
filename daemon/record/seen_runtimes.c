#include "daemon/record/seen_runtimes.h"

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/profile/snapshot.h"

#define RECENT_NS (7 * 24 * 60 * NS_PER_MIN)
#define SAVE_EVERY_NS NS_PER_MIN

SeenRuntimes seen_runtimes_load(const Runtimes *runtimes, const char *state_directory) {
    SeenRuntimes s = {.runtimes = runtimes};
    AUTO(buffer_done) Buffer text = {0};
    AUTO_CLOSE int directory = open(state_directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (file_read(directory, STATE_RUNTIMES, 4 * MIB, &text) >= 0)
        json_parse(buffer_string(&text), text.size, &s.earlier);
    return s;
}

void seen_runtimes_done(SeenRuntimes *s) {
    json_object_put(TAKE(s->earlier));
}

static void add_build(json_object *list, const RuntimeBuild *build) {
    json_object *json = json_append(list, json_object_new_object());
    bool has_name = *build->driver->name;
    json_set_name(json, "name", has_name ? build->driver->name : build->version);
    json_set_name(json, "version", has_name ? build->version : "");
    json_set_name(json, "path", build->path);
    json_set_name(json, "problem", *build->problem.text ? build->problem.text : NULL);
    json_set_uint(json, "samples", build->samples);
    json_set_uint(json, "with_frames", build->with_frames);
    json_set_uint(json, "over_limit", build->over_limit);
    if (build->samples)
        json_set_uint(json, "sampled_ns", build->sampled_ns + clock_wall_offset_ns());
}

json_object *seen_runtimes_of_this_run(const SeenRuntimes *s) {
    json_object *list = json_object_new_array();
    const RuntimeBuild *build;
    for (size_t i = 0; (build = runtimes_build(s->runtimes, i)); i++)
        add_build(list, build);
    return list;
}

static bool has_path(json_object *list, const char *path) {
    for (size_t i = 0; i < json_length(list); i++)
        if (text_equal(json_get_string(json_object_array_get_idx(list, i), "path"), path))
            return true;
    return false;
}

json_object *seen_runtimes_recent(const SeenRuntimes *s) {
    json_object *list = json_object_new_array();
    const RuntimeBuild *build;
    for (size_t i = 0; (build = runtimes_build(s->runtimes, i)); i++)
        if (build->samples)
            add_build(list, build);

    uint64_t now_ns = clock_now_ns() + clock_wall_offset_ns();
    for (size_t i = 0; i < json_length(s->earlier) && json_length(list) < RUNTIME_BUILDS_MAX; i++) {
        json_object *earlier = json_object_array_get_idx(s->earlier, i);
        if (json_get_uint(earlier, "sampled_ns") + RECENT_NS > now_ns &&
            !has_path(list, json_get_string(earlier, "path")))
            json_append(list, json_object_get(earlier));
    }
    return list;
}

void seen_runtimes_save(SeenRuntimes *s, Store *store, bool is_urgent) {
    uint64_t samples = 0, now_ns = clock_now_ns();
    const RuntimeBuild *build;
    for (size_t i = 0; (build = runtimes_build(s->runtimes, i)); i++)
        samples += build->samples;
    if (samples == s->saved_samples ||
        (!is_urgent && s->saved_ns && now_ns < s->saved_ns + SAVE_EVERY_NS))
        return;
    s->saved_samples = samples;
    s->saved_ns = now_ns;
    AUTO_JSON json_object *list = seen_runtimes_recent(s);
    store_set_runtimes(store, json_text(list));
}
