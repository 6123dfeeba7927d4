#include "daemon/track/cgroups.h"

#include "common/base/clock.h"
#include "common/base/text.h"

#define CGROUPS_MAX 65536

typedef struct CgroupJob {
    Job job;
    const Lookups *lookups;
    Cgroup *cgroup;
    Host *host;
    uint64_t id;
    uint32_t tid;
    Buffer path;
    ContainerNames names;
    bool has_names;
} CgroupJob;

/* "ID", "docker-ID.scope", "cri-containerd-ID.scope", "crio-ID", "libpod-ID.scope", or
 * "x.slice:cri-containerd:ID". The monitor that podman and CRI-O put beside one is not in it. */
static const char *container_id_in(const char *name, size_t length) {
    if (length > 6 && strncmp(name + length - 6, ".scope", 6) == 0)
        length -= 6;
    if (length < CONTAINER_ID_LENGTH || memmem(name, length, "conmon-", 7))
        return NULL;
    const char *id = name + length - CONTAINER_ID_LENGTH;
    if (strspn(id, "0123456789abcdef") != CONTAINER_ID_LENGTH)
        return NULL;
    return id == name || id[-1] == '-' || id[-1] == ':' ? id : NULL;
}

static bool next_component(const char **name, size_t *length) {
    *name += *length;
    *name += strspn(*name, "/");
    *length = strcspn(*name, "/");
    return *length > 0;
}

void cgroup_path_container_id(const char *path, char out[static CONTAINER_ID_LENGTH + 1]) {
    out[0] = '\0';
    for (size_t length = 0; next_component(&path, &length);) {
        const char *id = container_id_in(path, length);
        if (id)
            snprintf(out, CONTAINER_ID_LENGTH + 1, "%.*s", CONTAINER_ID_LENGTH, id);
    }
}

void cgroup_path_unit(const char *path, char *out, size_t size) {
    static const char *const kinds[] = {".service", ".scope", ".socket", ".mount", ".swap"};
    out[0] = '\0';
    for (size_t length = 0; next_component(&path, &length);) {
        char name[256];
        /* systemd puts an underscore before a name that could be taken for a cgroup file. */
        int skip = path[0] == '_';
        snprintf(name, sizeof name, "%.*s", (int)length - skip, path + skip);
        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
            if (text_ends_with(name, kinds[i]))
                snprintf(out, size, "%s", name);
        if (container_id_in(path, length))
            return;
    }
}

void cgroup_unref(Cgroup *cgroup) {
    if (!cgroup || --cgroup->references > 0)
        return;
    free(cgroup->path);
    free(cgroup->container);
    free(cgroup);
}

static void set_path(Cgroup *cgroup, const char *path) {
    if (cgroup->path || !*path)
        return;
    char unit[256];
    cgroup_path_unit(path, unit, sizeof unit);
    size_t path_size = strlen(path) + 1, unit_size = strlen(unit) + 1;
    if (!(cgroup->path = malloc(path_size + unit_size)))
        return;
    memcpy(cgroup->path, path, path_size);
    cgroup->unit = memcpy(cgroup->path + path_size, unit, unit_size);
    cgroup_path_container_id(path, cgroup->container_id);
    cgroup->version++;
}

static bool lacks_names(const Cgroup *cgroup) {
    return !cgroup->path || (*cgroup->container_id && !cgroup->container);
}

static void read_run(Job *job) {
    CgroupJob *j = (CgroupJob *)job;
    if (!j->path.size && j->host->read_cgroup(j->host, j->id, j->tid, &j->path) < 0)
        buffer_clear(&j->path);
    char id[CONTAINER_ID_LENGTH + 1];
    cgroup_path_container_id(buffer_string(&j->path), id);
    j->has_names = *id && j->host->read_container &&
                   j->host->read_container(j->host, id, buffer_string(&j->path), &j->names) >= 0;
}

static void read_done(Job *job, int result) {
    CgroupJob *j = (CgroupJob *)job;
    Cgroup *cgroup = j->cgroup;
    cgroup->reading = NULL;
    if (result >= 0)
        set_path(cgroup, buffer_string(&j->path));
    if (result >= 0 && j->has_names && (cgroup->container = malloc(sizeof j->names))) {
        *cgroup->container = j->names;
        cgroup->version++;
    }
    if (lacks_names(cgroup))
        backoff_fail(&cgroup->backoff);
    cgroup_unref(cgroup);
    lookups_answered(j->lookups, result);
}

static void read_release(Job *job) {
    buffer_done(&((CgroupJob *)job)->path);
    free(job);
}

static void ask_host(Cgroups *c, Cgroup *cgroup, uint32_t tid, uint64_t time_ns) {
    if (!lacks_names(cgroup) || cgroup->reading || !c->lookups->host->read_cgroup ||
        !backoff_is_over(&cgroup->backoff, time_ns))
        return;
    CgroupJob *j = malloc(sizeof *j);
    if (!j)
        return;
    *j = (CgroupJob){
        .job = {.run = read_run,
                .done = read_done,
                .release = read_release,
                .owner = lookups_owner(c->lookups, tid, 0, 0)},
        .lookups = c->lookups,
        .cgroup = cgroup,
        .host = c->lookups->host,
        .id = cgroup->id,
        .tid = tid,
    };
    if (cgroup->path)
        buffer_puts(&j->path, cgroup->path);
    if (job_pool_submit(c->lookups->pool, &j->job) < 0) {
        read_release(&j->job);
        backoff_fail(&cgroup->backoff);
        return;
    }
    job_pool_hurry(c->lookups->pool, &j->job);
    cgroup->references++;
    cgroup->reading = &j->job;
}

static bool drop_cgroup(void *value, void *userdata) {
    Cgroup *cgroup = value;
    if (cgroup->used_ns >= *(const uint64_t *)userdata)
        return false;
    cgroup_unref(cgroup);
    return true;
}

/* Forgets those that were last used before the average one. */
static void make_room(Cgroups *c) {
    uint64_t mean_ns = 0;
    size_t position = 0;
    for (const Cgroup *cgroup; (cgroup = map_next(&c->by_id, &position));)
        mean_ns += cgroup->used_ns / c->by_id.count + 1;
    map_drop_if(&c->by_id, drop_cgroup, &mean_ns);
}

static Cgroup *find_or_add(Cgroups *c, uint64_t id, uint64_t time_ns) {
    if (c->by_id.count >= CGROUPS_MAX)
        make_room(c);
    Cgroup *cgroup = map_ensure(&c->by_id, id, sizeof *cgroup);
    if (!cgroup)
        return NULL;
    cgroup->references = MAX(cgroup->references, 1); /* the map's */
    cgroup->id = id;
    cgroup->used_ns = time_ns;
    return cgroup;
}

void cgroups_add(Cgroups *c, uint64_t id, const char *path, uint64_t time_ns) {
    Cgroup *cgroup = find_or_add(c, id, time_ns);
    if (cgroup)
        set_path(cgroup, path);
}

Cgroup *cgroups_get(Cgroups *c, uint64_t id, uint32_t tid, uint64_t time_ns) {
    Cgroup *cgroup = find_or_add(c, id, time_ns);
    if (!cgroup)
        return NULL;
    ask_host(c, cgroup, tid, time_ns);
    cgroup->references++;
    return cgroup;
}

void cgroups_sweep(Cgroups *c, uint64_t before_ns) {
    /* A recording names a cgroup only once. */
    if (c->lookups->host->read_cgroup || before_ns == UINT64_MAX)
        map_drop_if(&c->by_id, drop_cgroup, &before_ns);
}

void cgroups_done(Cgroups *c) {
    cgroups_sweep(c, UINT64_MAX);
    map_done(&c->by_id);
}
