/* A recorded kernel's symbols, at the addresses that they had in the recording: from the recording
 * itself, from perf's build-ID cache, or from the running kernel if that is the same one. */
#include <elf.h>
#include <inttypes.h>
#include <sys/utsname.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "daemon/track/host_recording.h"
#include "daemon/track/kallsyms.h"

#define KALLSYMS_BYTES_MAX (256 * MIB)
#define NOTES_BYTES_MAX (64 * KIB)
#define MODULE_NAME_MAX 64

/* "/lib/modules/.../snd-pcm.ko.xz" and "[snd_pcm]" are both snd_pcm. */
static void module_name(const char *path, char out[MODULE_NAME_MAX]) {
    const char *name = path_basename(path) + (path[0] == '[');

    snprintf(out, MODULE_NAME_MAX, "%.*s", (int)strcspn(name, ".]"), name);
    for (char *dash = out; (dash = strchr(dash, '-'));)
        *dash = '_';
}

static bool notes_have_build_id(const char *path, const char *build_id) {
    AUTO(buffer_done) Buffer notes = {0};

    if (file_read(AT_FDCWD, path, NOTES_BYTES_MAX, &notes) < 0)
        return false;
    for (Cursor c = cursor_make(notes.data, notes.size); cursor_left(&c) > 0;) {
        uint64_t name_size = cursor_u32(&c), size = cursor_u32(&c), type = cursor_u32(&c);
        Cursor name = cursor_slice(&c, roundup(name_size, 4));
        const void *id = cursor_take(&c, roundup(size, 4));
        char hex[2 * PERF_BUILD_ID_MAX + 1];

        if (id && type == NT_GNU_BUILD_ID && text_equal(cursor_string(&name), "GNU")) {
            text_hex(hex, id, MIN(size, PERF_BUILD_ID_MAX));
            return text_equal(hex, build_id);
        }
    }
    return false;
}

/* 0 if it is not there, or addresses are hidden. */
static uint64_t find_anchor(FILE *kallsyms, const char *anchor) {
    char line[1024];
    uint64_t found = 0;

    while (anchor[0] && fgets(line, sizeof(line), kallsyms)) {
        const char *name = strrchr(line, ' ');
        const char *rest = name ? text_after(name + 1, anchor) : NULL;
        if (rest && *rest == '\n') {
            found = strtoull(line, NULL, 16);
            break;
        }
    }
    return found;
}

/* Without a build ID: the same release on the same host, at the same randomized address. */
static bool is_running(const PerfInfo *info, const PerfFile *kernel) {
    struct utsname here;

    if (kernel->build_id[0])
        return notes_have_build_id("/sys/kernel/notes", kernel->build_id);
    uname(&here);
    if ((info->host[0] && !text_equal(info->host, here.nodename)) ||
        (info->release[0] && !text_equal(info->release, here.release)) || !kernel->anchor[0])
        return false;
    AUTO_FCLOSE FILE *kallsyms = fopen("/proc/kallsyms", "re");
    return kallsyms && find_anchor(kallsyms, kernel->anchor) == kernel->start;
}

bool recording_host_has_kernel(RecordingHost *h) {
    PerfInfo *info = recording_lock_info(h->recording);
    const PerfFile *kernel = perf_info_file(info, PERF_KERNEL_PATH);
    bool has = kernel && is_running(info, kernel);

    recording_unlock_info(h->recording);
    return has;
}

/* Where a module of the running kernel is now, or 0. */
static uint64_t running_module_address(const char *name) {
    AUTO_FCLOSE FILE *modules = fopen("/proc/modules", "re");
    char line[4096];

    while (modules && fgets(line, sizeof(line), modules)) {
        const char *rest = text_after(line, name), *address = strstr(line, " 0x");
        if (rest && *rest == ' ' && address)
            return strtoull(address, NULL, 16);
    }
    return 0;
}

/* How a module's symbols move from the running kernel's list to the recording. */
typedef struct Module {
    char name[MODULE_NAME_MAX];
    bool is_same;
    uint64_t shift;
} Module;

static void match_module(const PerfInfo *info, bool is_same_boot, Module *module) {
    char name[MODULE_NAME_MAX], notes[128];

    snprintf(notes, sizeof(notes), "/sys/module/%s/notes/.note.gnu.build-id", module->name);
    module->is_same = false;
    for (size_t i = 0; i < info->file_count; i++) {
        const PerfFile *file = info->files[i];
        module_name(file->path, name);
        if (!file->is_kernel || !text_equal(name, module->name))
            continue;
        uint64_t address = running_module_address(name);
        module->shift = file->start - address;
        module->is_same = address && (file->build_id[0] ? notes_have_build_id(notes, file->build_id)
                                                        : is_same_boot && module->shift == 0);
    }
}

/* The cache keeps the list of whichever boot came first, so only its kernel proper is of use. */
static int relocate(const PerfInfo *info, const PerfFile *kernel, int fd, bool running,
                    Buffer *out) {
    AUTO(buffer_done) Buffer text = {0};
    Module module = {0};

    int r = file_read_fd(fd, KALLSYMS_BYTES_MAX, &text);
    if (r < 0)
        return r;
    char *rest = (char *)buffer_string(&text);
    AUTO_FCLOSE FILE *stream = text.size && !text.failed ? fmemopen(rest, text.size, "r") : NULL;
    uint64_t anchor = stream ? find_anchor(stream, kernel->anchor) : 0;
    if (anchor == 0)
        return -ENOENT;

    for (char *line; (line = strsep(&rest, "\n"));) {
        const char *owner = strchr(line, '\t');
        char name[MODULE_NAME_MAX];

        if (owner && running && (module_name(owner + 1, name), !text_equal(name, module.name))) {
            memcpy(module.name, name, sizeof(name));
            match_module(info, anchor == kernel->start, &module);
        }
        if (!*line || (owner && !module.is_same))
            continue;
        uint64_t shift = owner ? module.shift : kernel->start - anchor;
        if (shift != 0)
            buffer_printf(out, "%016" PRIx64, (uint64_t)strtoull(line, &line, 16) + shift);
        buffer_puts(out, line);
        buffer_puts(out, "\n");
    }
    return 0;
}

/* simpleperf keeps only the symbols that were hit, so each needs its end. */
static void print_own_symbols(const PerfFile *file, Buffer *out) {
    char name[MODULE_NAME_MAX], owner[MODULE_NAME_MAX + 4] = "";

    module_name(file->path, name);
    if (file->kind == PERF_FILE_MODULE)
        snprintf(owner, sizeof(owner), "\t[%s]", name);
    for (size_t i = 0; i < file->symbol_count; i++) {
        const PerfSymbol *s = &file->symbols[i];
        uint64_t address = s->address;

        if (file->kind == PERF_FILE_MODULE && address - file->start >= file->size)
            address += file->start + file->base_offset - file->base_address;
        buffer_printf(out, "%016" PRIx64 " t %.*s%s\n", address, (int)strcspn(s->name, "\t\n"),
                      s->name, owner);
        if (!perf_file_find_symbol((PerfFile *)file, s->address + s->size))
            buffer_printf(out, "%016" PRIx64 " " KALLSYMS_END " end%s\n", address + s->size, owner);
    }
}

static int print_symbols(RecordingHost *h, PerfInfo *info, Buffer *out) {
    const PerfFile *kernel = perf_info_file(info, PERF_KERNEL_PATH);
    if (!kernel)
        return -ENOMEM;

    buffer_append(out, info->kallsyms.data, info->kallsyms.size);
    for (size_t i = 0; i < info->file_count && info->kallsyms.size == 0; i++) {
        PerfFile *file = info->files[i];
        perf_file_find_symbol(file, 0); /* sorts them */
        if (file->kind == PERF_FILE_KERNEL || file->kind == PERF_FILE_MODULE)
            print_own_symbols(file, out);
    }
    if (out->size > 0)
        return 0;

    AUTO_CLOSE int running =
        is_running(info, kernel) ? open("/proc/kallsyms", O_RDONLY | O_CLOEXEC) : -1;
    if (running >= 0 && relocate(info, kernel, running, true, out) >= 0)
        return 0;
    AUTO_CLOSE int cached = recording_host_open_cached(h, kernel->build_id, "kallsyms");
    return cached < 0 ? cached : relocate(info, kernel, cached, false, out);
}

int recording_host_open_kernel_symbols(Host *host) {
    RecordingHost *h = (RecordingHost *)host;
    AUTO(buffer_done) Buffer text = {0};

    int r = print_symbols(h, recording_lock_info(h->recording), &text);
    recording_unlock_info(h->recording);
    if (r < 0)
        return r;
    return text.failed ? -ENOMEM : recording_host_memory_file(text.data, text.size);
}
