#include "worker/containers.h"

#include <json-c/linkhash.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/protocol/container_names.h"
#include "common/protocol/json.h"

#define FILE_BYTES_MAX (8 * MIB)

/* The first name found stands. */
static void take_name(json_object *value, char *out, size_t size) {
    if (*out || !json_object_is_type(value, json_type_string))
        return;
    const char *name = json_object_get_string(value);
    snprintf(out, size, "%s", name + (name[0] == '/'));
}

/* Docker's config.v2.json, or an OCI config.json. */
static void read_config(json_object *file, ContainerNames *n) {
    json_object *labels =
        json_get(file, "annotations") ?: json_get(json_get(file, "Config"), "Labels");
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

/* Docker's OCI config.json has no name, but mounts DATA_ROOT/containers/ID/hostname and the like.
 */
static void find_data_root(json_object *mounts, const char *id, char out[static PATH_MAX]) {
    char middle[CONTAINER_ID_LENGTH + sizeof "/containers//"];
    snprintf(middle, sizeof middle, "/containers/%s/", id);
    for (size_t i = 0; i < json_length(mounts) && !*out; i++) {
        const char *source = json_get_string(json_object_array_get_idx(mounts, i), "source");
        const char *end = source[0] == '/' ? strstr(source, middle) : NULL;
        if (end)
            snprintf(out, PATH_MAX, "%.*s", (int)(end - source), source);
    }
}

/* podman's list of all its containers. */
static void read_list(json_object *list, const char *id, ContainerNames *n) {
    for (size_t i = 0; i < json_length(list); i++) {
        json_object *entry = json_object_array_get_idx(list, i), *names = json_get(entry, "names");
        if (text_equal(json_get_string(entry, "id"), id) && json_length(names) > 0)
            take_name(json_object_array_get_idx(names, 0), n->name, sizeof n->name);
    }
}

int containers_decode(int id_fd, const int *file_fds, size_t file_count, int output_fd) {
    char id[CONTAINER_ID_LENGTH + 1] = "";
    if (pread(id_fd, id, CONTAINER_ID_LENGTH, 0) != CONTAINER_ID_LENGTH)
        return -EPROTO;
    /* The default hash wants a random seed, which the sandbox does not give. */
    json_global_set_string_hash(JSON_C_STR_HASH_PERLLIKE);

    ContainerReply reply = {0};
    for (size_t i = 0; i < file_count && !*reply.names.name; i++) {
        AUTO(buffer_done) Buffer text = {0};
        if (file_read_fd(file_fds[i], FILE_BYTES_MAX, &text) < 0)
            continue;
        AUTO_JSON json_object *file = json_tokener_parse(buffer_string(&text));
        if (json_object_is_type(file, json_type_array))
            read_list(file, id, &reply.names);
        else
            read_config(file, &reply.names);
        find_data_root(json_get(file, "mounts"), id, reply.data_root);
    }
    return file_write_all(output_fd, &reply, sizeof reply);
}
