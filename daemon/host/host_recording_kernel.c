/* A recorded kernel's symbols, at the addresses that they had in the recording: from the recording
 * itself, from perf's build-ID cache, or from the running kernel if that is the same one. */
#include <inttypes.h>
#include <sys/utsname.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "daemon/host/host_recording.h"
#include "daemon/host/kallsyms.h"
#include "daemon/host/kernel_files.h"

#define MODULE_NAME_MAX 64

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
        return text_equal(kernel_read_build_id(KERNEL_NOTES).hex, kernel->build_id);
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

/* Fills in the start of the extent that has its name. */
static void note_module(void *userdata, const KernelExtent *module) {
    KernelExtent *wanted = userdata;
    if (text_equal(module->name, wanted->name))
        wanted->start = module->start;
}

/* Where a module of the running kernel is now, or 0. */
static uint64_t running_module_address(const char *name) {
    KernelExtent wanted = {0};
    snprintf(wanted.name, sizeof(wanted.name), "%s", name);
    kernel_read_modules(note_module, &wanted);
    return wanted.start;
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
        kernel_module_name(file->path, name, sizeof(name));
        if (!file->is_kernel || !text_equal(name, module->name))
            continue;
        uint64_t address = running_module_address(name);
        module->shift = file->start - address;
        module->is_same =
            address &&
            (file->build_id[0] ? text_equal(kernel_read_build_id(notes).hex, file->build_id)
                               : is_same_boot && module->shift == 0);
    }
}

static int open_text(Buffer *text) {
    return text->failed ? -ENOMEM : recording_host_memory_file(text->data, text->size);
}

static int relocate(const PerfInfo *info, FILE *list, uint64_t kernel_shift, bool is_live) {
    AUTO(buffer_done) Buffer out = {0};
    Module module = {0};
    char line[1024], name[MODULE_NAME_MAX];

    while (fgets_unlocked(line, sizeof(line), list)) {
        char *owner = strchr(line, '\t'), *rest = line;

        if (owner && is_live) {
            kernel_module_name(owner + 1, name, sizeof(name));
            if (!text_equal(name, module.name)) {
                memcpy(module.name, name, sizeof(name));
                match_module(info, kernel_shift == 0, &module);
            }
        }
        if (owner && !module.is_same)
            continue;
        uint64_t shift = owner ? module.shift : kernel_shift;
        if (shift != 0)
            buffer_printf(&out, "%016" PRIx64, (uint64_t)strtoull(line, &rest, 16) + shift);
        buffer_puts(&out, rest);
    }
    return open_text(&out);
}

static bool has_modules(const PerfInfo *info, const PerfFile *kernel) {
    for (size_t i = 0; i < info->file_count; i++)
        if (info->files[i]->is_kernel && info->files[i] != kernel)
            return true;
    return false;
}

/* Takes the descriptor of a list of the right kernel, from any boot. */
static int open_moved(const PerfInfo *info, const PerfFile *kernel, int fd, bool is_live) {
    AUTO_FCLOSE FILE *list = fd >= 0 ? fdopen(fd, "r") : NULL;
    if (!list) {
        close_at(&fd);
        return -ENOENT;
    }
    uint64_t anchor = find_anchor(list, kernel->anchor);
    if (anchor == 0)
        return -ENOENT;
    /* A module's symbols count only within a mapping of that module. */
    if (anchor == kernel->start && !has_modules(info, kernel))
        return file_reopen_regular(fd);
    if (fseek(list, 0, SEEK_SET) < 0)
        return -errno;
    return relocate(info, list, kernel->start - anchor, is_live);
}

/* simpleperf keeps only the symbols that were hit, so each needs its end. */
static void print_own_symbols(PerfFile *file, Buffer *out) {
    char name[MODULE_NAME_MAX], owner[MODULE_NAME_MAX + 4] = "";

    kernel_module_name(file->path, name, sizeof(name));
    if (file->kind == PERF_FILE_MODULE)
        snprintf(owner, sizeof(owner), "\t[%s]", name);
    for (size_t i = 0; i < file->symbol_count; i++) {
        const PerfSymbol *s = &file->symbols[i];
        uint64_t address = s->address;

        if (file->kind == PERF_FILE_MODULE && address - file->start >= file->size)
            address += file->start + file->base_offset - file->base_address;
        buffer_printf(out, "%016" PRIx64 " t %.*s%s\n", address, (int)strcspn(s->name, "\t\n"),
                      s->name, owner);
        if (!perf_file_find_symbol(file, s->address + s->size))
            buffer_printf(out, "%016" PRIx64 " " KALLSYMS_END " end%s\n", address + s->size, owner);
    }
}

static int open_own_symbols(const PerfInfo *info) {
    AUTO(buffer_done) Buffer out = {0};

    buffer_append(&out, info->kallsyms.data, info->kallsyms.size);
    for (size_t i = 0; i < info->file_count && info->kallsyms.size == 0; i++) {
        PerfFile *file = info->files[i];
        perf_file_find_symbol(file, 0); /* sorts them */
        if (file->kind == PERF_FILE_KERNEL || file->kind == PERF_FILE_MODULE)
            print_own_symbols(file, &out);
    }
    return out.size > 0 ? open_text(&out) : -ENOENT;
}

/* The cache is much quicker to read than the kernel's own list, but it has the modules of whichever
 * boot came first. */
static int open_symbols(RecordingHost *h, PerfInfo *info) {
    const PerfFile *kernel = perf_info_file(info, PERF_KERNEL_PATH);
    if (!kernel)
        return -ENOMEM;
    int fd = open_own_symbols(info);
    if (fd >= 0)
        return fd;

    bool running = is_running(info, kernel);
    BuildId id = kernel_read_build_id(KERNEL_NOTES);
    if (running && has_modules(info, kernel))
        fd = open_moved(info, kernel, open("/proc/kallsyms", O_RDONLY | O_CLOEXEC), true);
    if (fd < 0)
        fd = open_moved(
            info, kernel,
            recording_host_open_cached(h, running ? id.hex : kernel->build_id, "kallsyms"), false);
    if (fd < 0 && running)
        fd = open_moved(info, kernel, open("/proc/kallsyms", O_RDONLY | O_CLOEXEC), true);
    return fd;
}

int recording_host_open_kernel_symbols(Host *host) {
    RecordingHost *h = (RecordingHost *)host;

    int fd = open_symbols(h, recording_lock_info(h->recording));
    recording_unlock_info(h->recording);
    return fd;
}
