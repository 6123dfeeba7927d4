#include "tests/unit/unit.h"

#include <ftw.h>
#include <libgen.h>
#include <pwd.h>
#include <sys/resource.h>

#include "common/base/file.h"
#include "daemon/host/host_live.h"
#include "daemon/track/cgroups.h"

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static void cgroup_paths_give_units_and_container_ids(void **state) {
    (void)state;
    static const struct {
        const char *path, *unit, *id;
    } cases[] = {
        {"/", "", ""},
        {"/system.slice/nginx.service/workers", "nginx.service", ""},
        {"/user.slice/user-1000.slice/user@1000.service/app.slice/sync.service", "sync.service",
         ""},
        {"/system.slice/_cpu.service", "cpu.service", ""},
        {"/docker/" ID, "", ID},
        {"/system.slice/docker-" ID ".scope/init.scope", "docker-" ID ".scope", ID},
        {"/kubepods/burstable/pod1234/" ID, "", ID},
        {"/kubepods.slice/a.slice/cri-containerd-" ID ".scope", "cri-containerd-" ID ".scope", ID},
        {"/system.slice/containerd.service/a.slice:cri-containerd:" ID, "containerd.service", ID},
        {"/kubepods.slice/crio-" ID ".scope/container", "crio-" ID ".scope", ID},
        {"/machine.slice/libpod-conmon-" ID ".scope", "libpod-conmon-" ID ".scope", ""},
        {"/docker/f" ID, "", ""},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        char unit[256], id[CONTAINER_ID_LENGTH + 1];
        cgroup_path_unit(cases[i].path, unit, sizeof unit);
        cgroup_path_container_id(cases[i].path, id);
        assert_string_equal(unit, cases[i].unit);
        assert_string_equal(id, cases[i].id);
    }
}

static int remove_entry(const char *path, const struct stat *st, int kind, struct FTW *where) {
    (void)st, (void)kind, (void)where;
    return remove(path);
}

static void write_file(const char *root, const char *file, const char *text) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, file);
    AUTO_FREE char *directory = strdup(path);
    assert_ok(directory_create(dirname(directory), 0700));
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT, 0600);
    assert_ok(file_write_all(fd, text, strlen(text)));
}

/* "namespace/pod/name" from a machine that has only this file. */
static void assert_names_in(const char *cgroup, const char *file, const char *text,
                            const char *expected) {
    char root[] = "/tmp/perfd-test-XXXXXX", found[1024];
    assert_non_null(mkdtemp(root));
    write_file(root, file, text);

    ContainerNames names = {0};
    container_names_read(root, ID, cgroup, &names);
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    snprintf(found, sizeof found, "%s/%s/%s", names.namespace, names.pod, names.name);
    assert_string_equal(found, expected);
}

static void assert_names(const char *file, const char *text, const char *expected) {
    assert_names_in("/machine.slice", file, text, expected);
}

/* The file is in one user's home, and the container in another's slice. We own the file. */
static void assert_rootless_names(uid_t home, uid_t slice, const char *file, const char *text,
                                  const char *expected) {
    char cgroup[256], path[PATH_MAX];
    snprintf(cgroup, sizeof cgroup, "/user.slice/user-%u.slice/libpod-" ID ".scope", slice);
    snprintf(path, sizeof path, "%s/.local/share/%s", getpwuid(home)->pw_dir, file);
    assert_names_in(cgroup, path, text, expected);
}

static void each_runtime_s_files_give_the_names(void **state) {
    (void)state;
    assert_names("/var/lib/docker/containers/" ID "/config.v2.json",
                 "{\"Name\":\"/web\",\"Config\":{\"Labels\":null}}", "//web");
    assert_names("/run/containerd/io.containerd.runtime.v2.task/k8s.io/" ID "/config.json",
                 "{\"annotations\":{\"io.kubernetes.cri.container-name\":\"api\","
                 "\"io.kubernetes.cri.sandbox-name\":\"api-1\","
                 "\"io.kubernetes.cri.sandbox-namespace\":\"shop\"}}",
                 "shop/api-1/api");
    assert_names("/run/containers/storage/overlay-containers/" ID "/userdata/config.json",
                 "{\"annotations\":{\"io.kubernetes.container.name\":\"db\","
                 "\"io.kubernetes.pod.name\":\"db-0\",\"io.kubernetes.pod.namespace\":\"data\"}}",
                 "data/db-0/db");
    assert_names("/var/lib/containers/storage/overlay-containers/containers.json",
                 "[7,{\"id\":\"other\",\"names\":[\"no\"]},{\"id\":\"" ID
                 "\",\"names\":[\"yes\"]}]",
                 "//yes");
    assert_names("/var/log/containers/api-1_shop_side-car-" ID ".log", "", "shop/api-1/side-car");
}

static void a_moved_data_root_is_found_through_the_bundle(void **state) {
    (void)state;
    char root[] = "/tmp/perfd-test-XXXXXX";
    assert_non_null(mkdtemp(root));
    write_file(root, "/run/containerd/io.containerd.runtime.v2.task/moby/" ID "/config.json",
               "{\"mounts\":[{\"source\":\"proc\"},{\"source\":\"/srv/containers/x/data\"},"
               "{\"source\":\"/srv/[a]{b,c}/containers/" ID "/hostname\"}]}");
    write_file(root, "/srv/[a]{b,c}/containers/" ID "/config.v2.json", "{\"Name\":\"/web\"}");
    ContainerNames names = {0};
    container_names_read(root, ID, "/system.slice", &names);
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    assert_string_equal(names.name, "web");
}

static void damaged_files_name_nothing(void **state) {
    (void)state;
    assert_names("/var/lib/docker/containers/" ID "/config.v2.json", "{\"Name\":", "//");
    assert_names("/var/lib/docker/containers/" ID "/config.v2.json", "{\"Name\":[1]}", "//");
}

#define PODMAN_LIST "containers/storage/overlay-containers/containers.json"
#define ENTRY "{\"id\":\"" ID "\",\"names\":[\"web\"]}"

static void a_user_s_files_name_only_that_user_s_containers(void **state) {
    (void)state;
    static const char *const stores[][2] = {
        {PODMAN_LIST, "[" ENTRY "]"},
        {"containers/storage/vfs-containers/volatile-containers.json", "[" ENTRY "]"},
        {"docker/containers/" ID "/config.v2.json", "{\"Name\":\"/web\"}"},
    };
    uid_t me = geteuid(), other = getpwnam("daemon")->pw_uid;
    for (size_t i = 0; i < ARRAY_SIZE(stores); i++) {
        assert_rootless_names(me, me, stores[i][0], stores[i][1], "//web");
        assert_rootless_names(me, other, stores[i][0], stores[i][1], "//");
        assert_rootless_names(other, other, stores[i][0], stores[i][1], "//");
    }
}

static long peak_memory_kib(int who) {
    struct rusage usage;
    assert_ok(getrusage(who, &usage));
    return usage.ru_maxrss;
}

static void assert_names_after_padding(size_t bytes, const char *expected) {
    AUTO(buffer_done) Buffer list = {0};
    buffer_puts(&list, "[");
    while (list.size < bytes)
        buffer_puts(&list, "{},");
    buffer_puts(&list, ENTRY "]");
    assert_rootless_names(geteuid(), geteuid(), PODMAN_LIST, buffer_string(&list), expected);
}

/* json-c takes some 250 times the size of such a list. */
static void a_list_of_empty_objects_costs_only_a_bounded_worker(void **state) {
    (void)state;
    long before_kib = peak_memory_kib(RUSAGE_SELF);
    assert_names_after_padding(128 * KIB, "//web");
    assert_in_range(peak_memory_kib(RUSAGE_SELF) - before_kib, 0, 4 * 1024);
#ifndef __SANITIZE_ADDRESS__ /* under which a worker has no limit on memory */
    assert_names_after_padding(MIB, "//");
    assert_in_range(peak_memory_kib(RUSAGE_CHILDREN), 0, 80 * 1024);
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cgroup_paths_give_units_and_container_ids),
        cmocka_unit_test(each_runtime_s_files_give_the_names),
        cmocka_unit_test(a_moved_data_root_is_found_through_the_bundle),
        cmocka_unit_test(damaged_files_name_nothing),
        cmocka_unit_test(a_user_s_files_name_only_that_user_s_containers),
        cmocka_unit_test(a_list_of_empty_objects_costs_only_a_bounded_worker),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
