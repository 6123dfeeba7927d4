/* Reads the input as an index that a hostile worker wrote, and steps by its rules. */
#include <sys/mman.h>

#include "common/base/file.h"
#include "common/index/index.h"
#include "common/index/index_format.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_CLOSE int fd = memfd_create("index", MFD_CLOEXEC);
    AUTO(index_unref_at) Index *index = NULL;
    IndexHeader header;
    if (size < sizeof header)
        return 0;
    /* So that the corpus outlasts a version. */
    memcpy(&header, data, sizeof header);
    header.magic = INDEX_MAGIC;
    header.version = INDEX_VERSION;
    if (file_write_all(fd, &header, sizeof header) < 0 ||
        file_write_all(fd, data + sizeof header, size - sizeof header) < 0 ||
        index_open(fd, &index) < 0)
        return 0;
    for (uint64_t position = 0; position < 3 << INDEX_PAGE_BITS; position += 61) {
        uint64_t offset = header.base + position;
        UnwindRule rule = index_find_rule(index, offset);
        Registers r = {.arch = index_info(index)->arch, .known = ~position, .pc = offset};
        rule_step(&rule, &(StackCopy){0, data, size}, &r);
        IndexFunction function;
        if (index_find_function(index, offset, &function) &&
            strlen(function.name) > PROFILE_STRING_MAX)
            abort();
        index_find_frame_entry(index, offset, &(IndexFrameEntry){0});
    }
    return 0;
}
