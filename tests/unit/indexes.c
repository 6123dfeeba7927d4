#include "tests/unit/indexes.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "tests/unit/unit.h"
#include "worker/compile.h"

Index *index_of_binary(const ElfFile *binary) {
    AUTO_CLOSE int output = memfd_create("index", MFD_CLOEXEC);
    Index *index = NULL;
    if (compile_index(binary, NULL, output, NULL) >= 0)
        assert_ok(index_open(output, &index));
    return index;
}

Index *index_of_path(const char *path) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO(elf_file_done) ElfFile binary = {0};
    assert_ok(elf_file_open(&binary, fd, NULL));
    Index *index = index_of_binary(&binary);
    assert_non_null(index);
    return index;
}

const char *shell(const char *format, ...) {
    static char line[PATH_MAX];
    char command[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    FILE *output = popen(command, "re");
    assert_non_null(output);
    if (!fgets(line, sizeof line, output))
        line[0] = '\0';
    line[strcspn(line, "\n")] = '\0';
    while (fgetc(output) != EOF)
        continue;
    assert_int_equal(pclose(output), 0);
    return line;
}

const char *compiler_file(const char *name) {
    return shell("g++ -print-file-name=%s", name);
}
