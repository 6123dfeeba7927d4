#include "daemon/track/process.h"

#include "common/base/text.h"

Process *process_new(uint32_t pid) {
    Process *p = malloc(sizeof *p);
    if (p)
        *p = (Process){.references = 1,
                       .pid = pid,
                       .parent_pid = PROFILE_UNKNOWN_ID,
                       .uid = PROFILE_UNKNOWN_ID};
    return p;
}

Process *process_ref(Process *p) {
    p->references++;
    return p;
}

void process_unref(Process *p) {
    if (!p || --p->references > 0)
        return;
    if (p->hooks)
        p->hooks->free(p);
    mappings_unref(p->mappings);
    free(p->executable);
    free(p->script);
    free(p->command_line);
    free(p);
}

void process_set_text(Process *p, char **member, const char *text) {
    free(*member);
    *member = text && *text ? strdup(text) : NULL;
    p->version++;
}

static void copy_name(char to[static TASK_NAME_SIZE], const char *name) {
    *(char *)mempcpy(to, name, strnlen(name, TASK_NAME_SIZE - 1)) = '\0';
}

void process_rename(Process *p, const char *name) {
    copy_name(p->name, name);
    p->version++;
}

void thread_unref(Thread *t) {
    if (!t || --t->references > 0)
        return;
    process_unref(t->process);
    free(t->whole_name);
    free(t);
}

void thread_set_whole_name(Thread *t, const char *name) {
    free(t->whole_name);
    t->whole_name = name ? strdup(name) : NULL;
    t->task.generation = 0;
}

void thread_rename(Thread *t, const char *name) {
    copy_name(t->name, name);
    thread_set_whole_name(t, NULL);
}

void sample_context_done(SampleContext *c) {
    thread_unref(TAKE(c->thread));
    mappings_unref(TAKE(c->mappings));
    cgroup_unref(TAKE(c->cgroup));
}

static int intern_task(const SampleContext *c, const char *thread_name, Profile *profile,
                       TaskId *ret) {
    const Process *p = c->process;
    /* The process may have been renamed while the sample waited. */
    bool is_main = c->thread->tid == p->pid && *thread_name;
    const char *text[TASK_TEXT_COUNT] = {
        [TASK_PROCESS] = *p->name && !is_main ? p->name : thread_name,
        [TASK_THREAD] = *thread_name ? thread_name : p->name,
        [TASK_EXECUTABLE] = p->executable,
        [TASK_SCRIPT] = p->script,
        [TASK_COMMAND_LINE] = p->command_line,
        [TASK_PARENT] = p->parent_name,
    };
    if (c->cgroup) {
        text[TASK_CGROUP] = c->cgroup->path;
        text[TASK_UNIT] = c->cgroup->unit;
        text[TASK_CONTAINER_ID] = c->cgroup->container_id;
    }
    if (c->cgroup && c->cgroup->container) {
        text[TASK_CONTAINER] = c->cgroup->container->name;
        text[TASK_POD] = c->cgroup->container->pod;
        text[TASK_NAMESPACE] = c->cgroup->container->namespace;
    }

    ProfileTask task = {
        .pid = p->pid, .tid = c->thread->tid, .parent_pid = p->parent_pid, .uid = p->uid};
    int r = 0;
    for (size_t i = 0; r >= 0 && i < TASK_TEXT_COUNT; i++)
        r = profile_intern_string(profile, text[i], &task.text[i]);
    return r < 0 ? r : profile_intern_task(profile, &task, ret);
}

int sample_context_intern_task(const SampleContext *c, Profile *profile, TaskId *ret) {
    Thread *t = c->thread;
    if (*c->thread_name && !text_equal(c->thread_name, t->name))
        return intern_task(c, c->thread_name, profile, ret);

    uint64_t cgroup_id = c->cgroup ? c->cgroup->id : 0;
    uint32_t cgroup_version = c->cgroup ? c->cgroup->version : 0;
    if (t->task.generation != profile->generation || t->task.cgroup_id != cgroup_id ||
        t->task.cgroup_version != cgroup_version ||
        t->task.process_version != c->process->version) {
        int r = intern_task(c, t->whole_name ?: t->name, profile, &t->task.id);
        if (r < 0)
            return r;
        t->task.generation = profile->generation;
        t->task.cgroup_id = cgroup_id;
        t->task.cgroup_version = cgroup_version;
        t->task.process_version = c->process->version;
    }
    *ret = t->task.id;
    return 0;
}
