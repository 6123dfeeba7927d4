#include "common/index/index.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/file.h"
#include "common/index/index_format.h"

#define COPIED_BYTES_MAX (256 * KIB)
#define ROOM_OF_DESCRIPTOR 4
#define BYTES_PER_ROOM (8 * KIB)
#define PAGE_MASK ((1U << INDEX_PAGE_BITS) - 1)

struct Index {
    uint64_t base;
    Cursor parts[INDEX_PART_COUNT];
    atomic_uint references;
    int fd;
    void *data;
    size_t size;
    bool is_in_memory;
    uint64_t eh_frame_address;
    IndexInfo info;
};

static int read_header(Index *index) {
    IndexHeader header;
    Cursor file = cursor_make(index->data, index->size);
    /* Through the descriptor, so that an index that no sample needs has no resident page. */
    if (pread(index->fd, &header, sizeof header, 0) != sizeof header || header.magic != INDEX_MAGIC)
        return -EBADMSG;
    if (header.version != INDEX_VERSION)
        return -EPROTO;
    if (header.arch >= ARCH_COUNT || header.segment_count > PROFILE_SEGMENTS_MAX)
        return -EBADMSG;
    for (unsigned i = 0; i < INDEX_PART_COUNT; i++) {
        cursor_seek(&file, header.parts[i].offset);
        index->parts[i] = cursor_slice(&file, header.parts[i].size);
    }
    IndexInfo *info = &index->info;
    memcpy(info->build_id, header.build_id, sizeof info->build_id - 1);
    memcpy(info->debug_link, header.debug_link, sizeof info->debug_link - 1);
    if (file.failed || info->build_id[strspn(info->build_id, "0123456789abcdef")])
        return -EBADMSG;
    info->arch = header.arch;
    info->runtime = header.runtime;
    info->runtime.version_text[sizeof info->runtime.version_text - 1] = '\0';
    info->runtime.problem[sizeof info->runtime.problem - 1] = '\0';
    info->segment_count = header.segment_count;
    memcpy(info->segments, header.segments, header.segment_count * sizeof(Segment));
    index->base = header.base;
    index->eh_frame_address = header.eh_frame_address;
    return 0;
}

int index_open(int fd, Index **ret) {
    struct stat st;
    if (fstat(fd, &st) < 0)
        return -errno;
    if ((size_t)st.st_size < sizeof(IndexHeader) || (size_t)st.st_size > INDEX_BYTES_MAX)
        return -EBADMSG;
    AUTO(index_unref_at) Index *index = malloc(sizeof *index);
    if (!index)
        return -ENOMEM;
    *index = (Index){.references = 1, .size = st.st_size, .data = MAP_FAILED};
    index->is_in_memory = st.st_nlink == 0;
    index->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (index->fd < 0)
        return -errno;
    index->data = mmap(NULL, index->size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (index->data == MAP_FAILED)
        return -errno;
    int r = read_header(index);
    if (r < 0)
        return r;
    *ret = TAKE(index);
    return 0;
}

Index *index_ref(Index *index) {
    index->references++;
    return index;
}

void index_unref(Index *index) {
    if (!index || --index->references > 0)
        return;
    if (index->data != MAP_FAILED)
        munmap(index->data, index->size);
    close_at(&index->fd);
    free(index);
}

const IndexInfo *index_info(const Index *index) {
    return &index->info;
}

Cursor index_runtime_layout(const Index *index) {
    return index->parts[INDEX_RUNTIME_LAYOUT];
}

uint64_t index_room(const Index *index) {
    return (index->fd < 0 ? 1 : ROOM_OF_DESCRIPTOR) +
           (index->is_in_memory ? index->size / BYTES_PER_ROOM : 0);
}

void index_spare_fd(Index *index) {
    if (index->size <= COPIED_BYTES_MAX)
        close_at(&index->fd);
}

static int sealed_copy(const Index *index) {
    AUTO_CLOSE int fd = memfd_create("perfd-index", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -errno;
    int r = file_write_all(fd, index->data, index->size);
    if (r < 0)
        return r;
    int seals = F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL;
    return fcntl(fd, F_ADD_SEALS, seals) < 0 ? -errno : take_fd(&fd);
}

int index_fd(Index *index) {
    if (index->fd < 0)
        index->fd = sealed_copy(index);
    return index->fd;
}

void index_release_pages(const Index *index) {
    madvise(index->data, index->size, MADV_DONTNEED);
}

static inline bool read_item(const Index *index, IndexPart part, uint64_t number, void *out,
                             size_t size) {
    Cursor c = index->parts[part];
    cursor_seek(&c, number * size);
    cursor_read(&c, out, size);
    return !c.failed;
}

/* Among items `low` to `high`, which start with a key, finds the last whose key is at most `key`.
 * If there is none, that is the item before `low`. */
static inline bool find_item(const Index *index, IndexPart part, uint32_t low, uint32_t high,
                             uint64_t key, size_t key_size, void *out, size_t size) {
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        Cursor c = index->parts[part];
        cursor_seek(&c, (uint64_t)middle * size);
        if (cursor_uint(&c, key_size) <= key)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 && read_item(index, part, low - 1, out, size);
}

static inline bool read_page(const Index *index, IndexPart part, uint64_t position,
                             uint32_t bounds[2]) {
    Cursor c = index->parts[part];
    cursor_seek(&c, (position >> INDEX_PAGE_BITS) * sizeof(uint32_t));
    cursor_read(&c, bounds, 2 * sizeof(uint32_t));
    return !c.failed;
}

UnwindRule index_find_rule(const Index *index, uint64_t offset) {
    uint64_t position = offset - index->base;
    uint32_t page[2];
    IndexRow row;
    UnwindRule rule = {0};
    if (read_page(index, INDEX_ROW_PAGES, position, page) &&
        find_item(index, INDEX_ROWS, page[0], page[1], position & PAGE_MASK, sizeof row.start, &row,
                  sizeof row))
        read_item(index, INDEX_RULES, row.rule, &rule, sizeof rule);
    return rule;
}

bool index_find_function(const Index *index, uint64_t offset, IndexFunction *ret) {
    uint64_t position = offset - index->base;
    uint32_t page[2];
    IndexFunctionRow row;
    if (!read_page(index, INDEX_FUNCTION_PAGES, position, page) ||
        !find_item(index, INDEX_FUNCTIONS, page[0], page[1], position, sizeof row.position, &row,
                   sizeof row) ||
        position - row.position >= row.size)
        return false;
    Cursor names = index->parts[INDEX_NAMES];
    cursor_seek(&names, row.name);
    Cursor name = cursor_slice(&names, MIN(cursor_left(&names), PROFILE_STRING_MAX + 1));
    *ret = (IndexFunction){.start = index->base + row.position, .name = cursor_string(&name)};
    return true;
}

bool index_find_frame_entry(const Index *index, uint64_t offset, IndexFrameEntry *ret) {
    IndexFrameRow row;
    if (!find_item(index, INDEX_FRAME_ENTRIES, 0,
                   index->parts[INDEX_FRAME_ENTRIES].size / sizeof row, offset - index->base,
                   sizeof row.position, &row, sizeof row))
        return false;
    *ret = (IndexFrameEntry){.eh_frame = index->parts[INDEX_EH_FRAME],
                             .eh_frame_address = index->eh_frame_address,
                             .start = index->base + row.position,
                             .position = row.fde};
    return true;
}
