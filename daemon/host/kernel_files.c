#include "daemon/host/kernel_files.h"

#include <elf.h>

#include "common/base/cursor.h"
#include "common/base/file.h"
#include "common/base/text.h"

#define NOTES_BYTES_MAX (64 * KIB)

BuildId kernel_read_build_id(const char *notes_path) {
    AUTO(buffer_done) Buffer notes = {0};
    BuildId found = {""};

    if (file_read(AT_FDCWD, notes_path, NOTES_BYTES_MAX, &notes) < 0)
        return found;
    for (Cursor c = cursor_make(notes.data, notes.size); cursor_left(&c) > 0;) {
        uint64_t name_size = cursor_u32(&c), size = cursor_u32(&c), type = cursor_u32(&c);
        Cursor name = cursor_slice(&c, roundup(name_size, 4));
        const void *id = cursor_take(&c, roundup(size, 4));

        if (id && type == NT_GNU_BUILD_ID && text_equal(cursor_string(&name), "GNU"))
            text_hex(found.hex, id, MIN(size, PERF_BUILD_ID_MAX));
    }
    return found;
}

/* "ext4 983040 1 - Live 0xffffffffc0400000" */
void kernel_read_modules(HostExtentFound *found, void *userdata) {
    AUTO_FCLOSE FILE *modules = fopen("/proc/modules", "re");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    while (modules && getline(&line, &capacity, modules) > 0) {
        const char *address = strstr(line, " 0x");
        int length = (int)strcspn(line, " ");
        if (!address)
            continue;
        KernelExtent extent;
        memset(&extent, 0, sizeof extent);
        extent.start = strtoull(address, NULL, 16);
        extent.size = strtoull(line + length, NULL, 10);
        extent.is_module = true;
        snprintf(extent.name, sizeof extent.name, "%.*s", length, line);
        found(userdata, &extent);
    }
}

void kernel_module_name(const char *path, char *out, size_t size) {
    const char *name = path_basename(path);
    name += name[0] == '[';
    snprintf(out, size, "%.*s", (int)strcspn(name, ".]"), name);
    for (char *dash = out; (dash = strchr(dash, '-'));)
        *dash = '_';
}
