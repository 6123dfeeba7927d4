/* A container's names, from what its runtime and the kubelet keep on disk while it lives. */
#include "daemon/host/host_live.h"

#include <glob.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/protocol/json.h"

#define RUNTIME_FILE_MAX (8 * MIB)

/* Each %s is the container's ID. */
static const char *const container_files[] = {
    "/var/lib/docker/containers/%s/config.v2.json",
    "/var/snap/docker/common/var-lib-docker/containers/%s/config.v2.json",
    "/home/*/.local/share/docker/containers/%s/config.v2.json",
    "/run/containerd/io.containerd.runtime.v2.task/*/%s/config.json",
    "/run/k3s/containerd/io.containerd.runtime.v2.task/*/%s/config.json",
    "/run/containers/storage/*-containers/%s/userdata/config.json",
};

/* podman's lists of all containers. Here %s is nothing. */
static const char *const container_lists[] = {
    "%s/var/lib/containers/storage/*-containers/*containers.json",
    "%s/home/*/.local/share/containers/storage/*-containers/*containers.json",
};

static void find_files(const char *root, const char *pattern, const char *id, glob_t *ret) {
    AUTO(buffer_done) Buffer path = {0};
    buffer_puts(&path, root);
    buffer_printf(&path, pattern, id);
    glob(buffer_string(&path), 0, NULL, ret);
}

static json_object *read_json(const char *path) {
    AUTO(buffer_done) Buffer text = {0};
    AUTO_CLOSE int fd = file_open_regular(AT_FDCWD, path);
    if (fd < 0 || file_read_fd(fd, RUNTIME_FILE_MAX, &text) < 0)
        return NULL;
    return json_tokener_parse(buffer_string(&text));
}

/* The first name found stands. */
static void take_name(json_object *value, char *out, size_t size) {
    if (*out || !json_object_is_type(value, json_type_string))
        return;
    const char *name = json_object_get_string(value);
    snprintf(out, size, "%s", name + (name[0] == '/'));
}

static void read_container_file(const char *path, ContainerNames *n) {
    AUTO_JSON json_object *file = read_json(path);
    json_object *labels = json_get(file, "annotations");
    if (!labels)
        labels = json_get(json_get(file, "Config"), "Labels");
    take_name(json_get(labels, "io.kubernetes.container.name"), n->name, sizeof n->name);
    take_name(json_get(labels, "io.kubernetes.cri.container-name"), n->name, sizeof n->name);
    take_name(json_get(labels, "nerdctl/name"), n->name, sizeof n->name);
    take_name(json_get(file, "Name"), n->name, sizeof n->name);
    take_name(json_get(labels, "io.kubernetes.pod.name"), n->pod, sizeof n->pod);
    take_name(json_get(labels, "io.kubernetes.cri.sandbox-name"), n->pod, sizeof n->pod);
    take_name(json_get(labels, "io.kubernetes.pod.namespace"), n->namespace, sizeof n->namespace);
    take_name(json_get(labels, "io.kubernetes.cri.sandbox-namespace"), n->namespace,
              sizeof n->namespace);
}

static void read_container_list(const char *path, const char *id, ContainerNames *n) {
    AUTO_JSON json_object *list = read_json(path);
    for (size_t i = 0; i < json_length(list); i++) {
        json_object *entry = json_object_array_get_idx(list, i), *names = json_get(entry, "names");
        if (text_equal(json_get_string(entry, "id"), id) && json_length(names) > 0)
            take_name(json_object_array_get_idx(names, 0), n->name, sizeof n->name);
    }
}

/* The kubelet links each log as POD_NAMESPACE_CONTAINER-ID.log, whatever the runtime. */
static void read_kubelet_link(const char *root, const char *id, ContainerNames *n) {
    AUTO(globfree) glob_t found = {0};
    find_files(root, "/var/log/containers/*_*_*-%s.log", id, &found);
    if (found.gl_pathc == 0)
        return;
    const char *pod = path_basename(found.gl_pathv[0]);
    const char *namespace = strchr(pod, '_') + 1, *name = strchr(namespace, '_') + 1;
    snprintf(n->pod, sizeof n->pod, "%.*s", (int)(namespace - pod - 1), pod);
    snprintf(n->namespace, sizeof n->namespace, "%.*s", (int)(name - namespace - 1), namespace);
    snprintf(n->name, sizeof n->name, "%.*s", (int)(strrchr(name, '-') - name), name);
}

/* A user's own files may name only a container in a user's slice. */
static bool may_name(const char *pattern, const char *cgroup) {
    return !strstr(pattern, "/home/") || path_is_within(cgroup, "/user.slice");
}

int container_names_read(const char *root, const char *id, const char *cgroup,
                         ContainerNames *ret) {
    ContainerNames names = {0};
    read_kubelet_link(root, id, &names);
    for (size_t i = 0; i < ARRAY_SIZE(container_files) && !*names.name; i++) {
        AUTO(globfree) glob_t found = {0};
        if (may_name(container_files[i], cgroup))
            find_files(root, container_files[i], id, &found);
        if (found.gl_pathc > 0)
            read_container_file(found.gl_pathv[0], &names);
    }
    for (size_t i = 0; i < ARRAY_SIZE(container_lists) && !*names.name; i++) {
        AUTO(globfree) glob_t found = {0};
        if (may_name(container_lists[i], cgroup))
            find_files(root, container_lists[i], "", &found);
        for (size_t f = 0; f < found.gl_pathc; f++)
            read_container_list(found.gl_pathv[f], id, &names);
    }
    if (!*names.name && !*names.pod)
        return -ENOENT;
    *ret = names;
    return 0;
}
