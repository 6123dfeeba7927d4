#include "client/doctor/packages.h"

#include <spawn.h>
#include <sys/wait.h>

#include "common/base/file.h"
#include "common/base/text.h"

/* What may go into a command without quotes. */
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.+-_:~^"

static void read_variable(const char *text, const char *name, char *out, size_t size) {
    char key[32];
    size_t length = snprintf(key, sizeof key, "\n%s=", name);
    const char *value = strstr(text, key);
    value = value ? value + length : "";
    value += strspn(value, "\"'");
    snprintf(out, size, "%.*s", (int)strspn(value, PLAIN " "), value);
}

Distribution distribution_read(void) {
    Distribution d = {0};
    AUTO(buffer_done) Buffer file = {0}, text = {0};
    if (file_read(AT_FDCWD, "/etc/os-release", 64 * KIB, &file) < 0)
        file_read(AT_FDCWD, "/usr/lib/os-release", 64 * KIB, &file);
    buffer_printf(&text, "\n%s", buffer_string(&file));
    char like[64];
    read_variable(buffer_string(&text), "ID", d.id, sizeof d.id);
    read_variable(buffer_string(&text), "ID_LIKE", like, sizeof like);
    read_variable(buffer_string(&text), "UBUNTU_CODENAME", d.codename, sizeof d.codename);
    if (!*d.codename)
        read_variable(buffer_string(&text), "VERSION_CODENAME", d.codename, sizeof d.codename);
    snprintf(d.family, sizeof d.family, " %s %s ", d.id, like);
    return d;
}

void distribution_done(Distribution *d) {
    buffer_done(&d->packages);
}

static bool is_like(const Distribution *d, const char *id) {
    char word[32];
    snprintf(word, sizeof word, " %s ", id);
    return strstr(d->family, word);
}

const char *distribution_debuginfod(const Distribution *d) {
    static const char *const servers[][2] = {
        {"ubuntu", "https://debuginfod.ubuntu.com"},
        {"debian", "https://debuginfod.debian.net"},
        {"centos", "https://debuginfod.centos.org"},
        {"fedora", "https://debuginfod.fedoraproject.org"},
        {"opensuse-tumbleweed", "https://debuginfod.opensuse.org"},
        {"arch", "https://debuginfod.archlinux.org"},
    };
    /* A derivative builds its own binaries. */
    for (size_t i = 0; i < ARRAY_SIZE(servers); i++)
        if (text_equal(d->id, servers[i][0]))
            return servers[i][1];
    return NULL;
}

/* Replaces the buffer's contents with a program's output, and returns whether it succeeded. */
static bool ask(const char *const *argv, Buffer *out) {
    int ends[2];
    buffer_clear(out);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    pid_t pid;
    int error = posix_spawnp(&pid, argv[0], &actions, NULL, (char *const *)argv, environ), status;
    posix_spawn_file_actions_destroy(&actions);
    close_at(&ends[1]);
    file_read_fd(ends[0], 64 * MIB, out);
    close_at(&ends[0]);
    return !error && waitpid(pid, &status, 0) == pid && status == 0;
}

static bool apt_knows(Distribution *d, const char *name, const char *suffix) {
    if (!d->packages.size) {
        AUTO(buffer_done) Buffer names = {0};
        ask((const char *const[]){"apt-cache", "pkgnames", NULL}, &names);
        buffer_printf(&d->packages, "\n%s", buffer_string(&names));
    }
    char line[256];
    snprintf(line, sizeof line, "\n%s%s\n", name, suffix);
    return strstr(buffer_string(&d->packages), line);
}

/* Debian keeps the debug packages of each of a release's archives in one of their own. */
static void put_debug_archives(const Distribution *d, Buffer *out) {
    const char *name = *d->codename ? d->codename : "unstable";
    if (is_like(d, "ubuntu"))
        buffer_printf(
            out,
            "apt-get install ubuntu-dbgsym-keyring && printf 'deb http://ddebs.ubuntu.com "
            "%%s main universe\\n' %s %s-updates",
            name, name);
    else
        buffer_printf(out,
                      "printf 'deb http://deb.debian.org/%%s main\\n' 'debian-debug %s-debug' "
                      "'debian-security-debug %s-security-debug'",
                      name, name);
    buffer_puts(out, " >/etc/apt/sources.list.d/perfd-debug.list && apt-get update; ");
}

/* "libc6:amd64: /lib/x86_64-linux-gnu/libc.so.6". dpkg may know a file by its path from before /usr
 * was merged. */
static bool find_deb(const char *path, char *owner, size_t size) {
    AUTO(buffer_done) Buffer text = {0};
    const char *unmerged = text_after(path, "/usr") ?: path;
    if (strpbrk(path, "*?[\\") ||
        (!ask((const char *const[]){"dpkg-query", "--search", path, NULL}, &text) &&
         !ask((const char *const[]){"dpkg-query", "--search", unmerged, NULL}, &text)))
        return false;
    const char *line = buffer_string(&text);
    while (text_after(line, "diversion ") && strchr(line, '\n'))
        line = strchr(line, '\n') + 1;
    int length = strspn(line, PLAIN);
    snprintf(owner, size, "%.*s", length - (length && line[length - 1] == ':'), line);
    return *owner;
}

static bool put_apt_commands(Distribution *d, const char *path, Buffer *out) {
    AUTO(buffer_done) Buffer text = {0};
    char owner[128], name[128], source[128], version[128];
    if (!find_deb(path, owner, sizeof owner) ||
        !ask((const char *const[]){"dpkg-query", "--show", "--showformat",
                                   "${Package} ${source:Package} ${Version}", owner, NULL},
             &text) ||
        sscanf(buffer_string(&text), "%127s %127s %127s", name, source, version) != 3)
        return false;
    /* Some packages still have one in the main archive, for all that their source builds. */
    bool has_symbols = apt_knows(d, name, "-dbgsym");
    const char *older = has_symbols                    ? NULL
                        : apt_knows(d, name, "-dbg")   ? name
                        : apt_knows(d, source, "-dbg") ? source
                                                       : NULL;
    if (!has_symbols && !older)
        put_debug_archives(d, out);
    buffer_printf(out, "apt-get install %s-%s%s=%s", older ?: name, older ? "dbg" : "dbgsym",
                  strchr(owner, ':') ?: "", version);
    return true;
}

static bool put_rpm_commands(const Distribution *d, const char *path, Buffer *out) {
    AUTO(buffer_done) Buffer text = {0};
    const char *format =
        is_like(d, "suse")
            ? "zypper --plus-content debug install %{NAME}-debuginfo-%{VERSION}-%{RELEASE}\\n"
            : "dnf debuginfo-install %{NAME}-%{VERSION}-%{RELEASE}.%{ARCH}\\n";
    if (!ask((const char *const[]){"rpm", "--query", "--queryformat", format, "--file", path, NULL},
             &text))
        return false;
    buffer_printf(out, "%.*s", (int)strcspn(buffer_string(&text), "\n"), buffer_string(&text));
    return true;
}

bool distribution_install_commands(Distribution *d, const char *path, Buffer *out) {
    return is_like(d, "debian") ? put_apt_commands(d, path, out) : put_rpm_commands(d, path, out);
}
