#include "tests/unit/synthetic.h"

#include <xxhash.h>

#include "common/base/clock.h"

uint64_t synthetic_random(uint64_t *seed) {
    ++*seed;
    return XXH3_64bits(seed, sizeof *seed);
}

static int intern_numbered(Profile *p, const char *prefix, uint64_t number, StringId *ret) {
    char text[64];
    snprintf(text, sizeof text, "%s\xff%u", prefix, (unsigned)number);
    return profile_intern_string(p, number ? text : "", ret);
}

static int make_frame(Profile *p, uint64_t number, uint64_t site, FrameId *ret) {
    ProfileObject object = {.segment_count = number % 3};
    for (size_t i = 0; i < object.segment_count; i++)
        object.segments[i] = (Segment){4096 * i, UINT64_MAX - i, 100 + i};
    ProfileFunction function = {.start = number % 7 ? number * 4112 : ~number,
                                .kind = number % FRAME_KIND_COUNT};
    ProfileFrame frame = {.offset = function.start + site * 37 - 1, .line = site % 3 * 1000};
    if (intern_numbered(p, "/lib/", number % 3, &object.path) < 0 ||
        intern_numbered(p, "id", number % 3, &object.build_id) < 0 ||
        profile_intern_object(p, &object, &function.object) < 0 ||
        intern_numbered(p, "function", number % 250, &function.name) < 0 ||
        intern_numbered(p, "file", number % 4, &function.file) < 0 ||
        profile_intern_function(p, &function, &frame.function) < 0)
        return -ENOMEM;
    return profile_intern_frame(p, &frame, ret);
}

static int make_stack(Profile *p, uint64_t *seed, StackId *ret) {
    *ret = synthetic_random(seed) % 4 ? STACK_COMPLETE : synthetic_random(seed) % STACK_END_COUNT;
    for (uint64_t depth = synthetic_random(seed) % 8; depth > 0; depth--) {
        uint64_t dice = synthetic_random(seed);
        FrameId frame;
        if (make_frame(p, (dice >> 8) % (dice & 3 ? 3 : 400), (dice >> 32) % (dice & 28 ? 1 : 60),
                       &frame) < 0 ||
            profile_intern_node(p, *ret, frame, ret) < 0)
            return -ENOMEM;
    }
    return 0;
}

int synthetic_sample(Profile *p, uint64_t *seed, uint64_t time_ns, Sample *ret) {
    static const EventType wide = {"wide",
                                   {{"a", UNIT_BYTES},
                                    {"b", UNIT_COUNT},
                                    {"c", UNIT_NANOSECONDS},
                                    {"d", UNIT_COUNT},
                                    {"e", UNIT_BYTES}}};
    uint64_t dice = synthetic_random(seed), who = dice % 300;
    bool is_wide = (dice >> 20) % 5 == 0;
    ProfileTask task = {who / 3, who * 77, who % 2 ? PROFILE_UNKNOWN_ID : 1, who % 4 - 1, {0}};
    for (size_t i = 0; i < TASK_HOST; i++)
        if (intern_numbered(p, "text", who % (i + 2), &task.text[i]) < 0)
            return -ENOMEM;
    Sample s = {.time_ns = time_ns,
                .cpu = (dice >> 30) % 4 - 1,
                .count = is_wide ? 1 + dice % 3 : 1,
                .values = {is_wide ? dice : 10101010, 7, dice >> 40, 0, UINT64_MAX}};
    EventId event;
    if (profile_intern_event_type(p, is_wide ? &wide : &event_type_cpu_clock, &event) < 0 ||
        profile_intern_task(p, &task, &s.task) < 0 || make_stack(p, seed, &s.stack) < 0)
        return -ENOMEM;
    s.event = event;
    *ret = s;
    return 0;
}

static void mix(uint64_t *digest, uint64_t value) {
    *digest = XXH3_64bits_withSeed(&value, sizeof value, *digest);
}

static void mix_string(uint64_t *digest, const Profile *p, StringId id) {
    const char *text = profile_string(p, id);
    mix(digest, XXH3_64bits(text, strlen(text)));
}

static void mix_frame(uint64_t *digest, const Profile *p, const ProfileFrame *frame) {
    const ProfileFunction *function = profile_function(p, frame->function);
    const ProfileObject *object = profile_object(p, function->object);
    mix(digest, frame->offset);
    mix(digest, frame->line);
    mix(digest, function->start);
    mix_string(digest, p, function->name);
    mix_string(digest, p, function->file);
    mix(digest, strlen(frame_kind_names[function->kind]) << 8 | function->kind);
    mix_string(digest, p, object->path);
    mix_string(digest, p, object->build_id);
    mix(digest, XXH3_64bits(object->segments, object->segment_count * sizeof(Segment)));
}

uint64_t sample_digest(const Profile *p, const Sample *s, int64_t wall_offset_ns) {
    uint64_t digest = (s->time_ns + wall_offset_ns) / NS_PER_MS;
    mix(&digest, (uint64_t)s->cpu << 32 | s->count);
    const ProfileEvent *event = profile_event(p, s->event);
    mix_string(&digest, p, event->name);
    for (size_t i = 0; i < event->column_count; i++) {
        mix_string(&digest, p, event->columns[i].name);
        mix(&digest, event->columns[i].unit);
        mix(&digest, s->values[i]);
    }
    const ProfileTask *task = profile_task(p, s->task);
    mix(&digest, XXH3_64bits(task, offsetof(ProfileTask, text)));
    for (size_t i = 0; i < TASK_HOST; i++)
        mix_string(&digest, p, task->text[i]);
    StackId id = s->stack;
    for (; id >= STACK_ROOTS; id = profile_node(p, id)->parent)
        mix_frame(&digest, p, profile_frame(p, profile_node(p, id)->frame));
    mix(&digest, strlen(stack_end_names[id]) << 8 | id);
    return digest;
}

int contents_add(Contents *c, int fd) {
    AUTO(snapshot_reader_free_at) SnapshotReader *reader = NULL;
    ChunkInfo info;
    int r = snapshot_reader_new(fd, 0, &reader, NULL);
    while (r >= 0 && (r = snapshot_reader_next(reader, &info, NULL)) > 0) {
        const Profile *profile;
        const Batch *batch;
        r = snapshot_reader_load(reader, &profile, &batch, NULL);
        if (r < 0)
            break;
        c->chunks++;
        c->samples += batch->sample_count;
        for (size_t i = 0; i < batch->sample_count; i++)
            c->digest += sample_digest(profile, &batch->samples[i], batch->wall_offset_ns);
        for (size_t i = 0; i < batch->counter_count; i++)
            c->counters[batch->counters[i].kind] += batch->counters[i].value;
    }
    return r;
}
