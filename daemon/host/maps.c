/* A running process's executable mappings, with text that it moved onto huge pages traced back to
 * its file. */
#include "daemon/host/host_live.h"

#include <sys/mman.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "daemon/host/procfs.h"

#define COMPARED_BYTES 1024
#define SEGMENT_GAP_MAX (4 * MIB)

typedef struct Neighbour {
    PerfMmap mmap;
    Buffer path;
} Neighbour;

typedef struct MapsReader {
    uint32_t pid;
    HostMappingFound *found;
    void *userdata;
    Neighbour file;      /* the last mapping of a file */
    Neighbour anonymous; /* executable, and not yet passed on; its size is 0 if there is none */
} MapsReader;

bool path_is_anonymous_memory(const char *path) {
    static const char *const prefixes[] = {
        "//anon", "[anon", "[heap]", "[stack", "/dev/zero", "/anon_hugepage", "/SYSV",
    };
    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
        if (text_after(path, prefixes[i]))
            return true;
    return !*path;
}

static void remember(Neighbour *n, const PerfMmap *mmap) {
    buffer_clear(&n->path);
    buffer_puts(&n->path, mmap->path);
    n->mmap = *mmap;
    n->mmap.path = buffer_string(&n->path);
}

static bool same_bytes(int memory, uint64_t address, int file, uint64_t offset) {
    static const uint8_t zeros[COMPARED_BYTES];
    uint8_t a[COMPARED_BYTES], b[COMPARED_BYTES];
    return pread(memory, a, sizeof a, (off_t)address) == sizeof a &&
           pread(file, b, sizeof b, (off_t)offset) == sizeof b && memcmp(a, b, sizeof a) == 0 &&
           memcmp(a, zeros, sizeof a) != 0;
}

/* Passes the anonymous range on as part of its neighbour's file, if that has the same bytes. Each
 * segment may be shifted against the previous one by a step of the linker's alignment. */
static bool trace_to_file(const MapsReader *m, const PerfMmap *neighbour) {
    static const uint64_t shifts[] = {0, 4 * KIB, 8 * KIB, 64 * KIB, 2 * MIB};
    const PerfMmap *text = &m->anonymous.mmap;
    bool is_before = neighbour->start < text->start;
    uint64_t gap = is_before ? text->start - neighbour->start - neighbour->size
                             : neighbour->start - text->start - text->size;
    if (!neighbour->size || gap > SEGMENT_GAP_MAX)
        return false;
    AUTO_CLOSE int path_fd = proc_open_map_file(m->pid, neighbour);
    AUTO_CLOSE int file = path_fd < 0 ? -1 : file_reopen_regular(path_fd);
    AUTO_CLOSE int memory = proc_open(m->pid, "mem", O_RDONLY);

    for (size_t i = 0; file >= 0 && memory >= 0 && i < ARRAY_SIZE(shifts); i++) {
        PerfMmap traced = *neighbour;
        traced.start = text->start;
        traced.size = text->size;
        traced.prot = text->prot;
        traced.offset += text->start - neighbour->start + (is_before ? -shifts[i] : shifts[i]);
        /* The first page may be shared with another segment, and the last may be padding. */
        uint64_t middle = text->size / 2;
        if (same_bytes(memory, text->start, file, traced.offset) ||
            same_bytes(memory, text->start + middle, file, traced.offset + middle)) {
            m->found(m->userdata, &traced);
            return true;
        }
    }
    return false;
}

static void flush_anonymous(MapsReader *m, const PerfMmap *next_file) {
    if (m->anonymous.mmap.size && !trace_to_file(m, &m->file.mmap) &&
        !(next_file && trace_to_file(m, next_file)))
        m->found(m->userdata, &m->anonymous.mmap);
    m->anonymous.mmap.size = 0;
}

static void add_line(void *userdata, const PerfMmap *mmap) {
    MapsReader *m = userdata;
    bool is_anonymous = path_is_anonymous_memory(mmap->path);
    bool is_file = !is_anonymous && mmap->inode;
    if (is_file || (mmap->prot & PROT_EXEC))
        flush_anonymous(m, is_file ? mmap : NULL);
    if (is_file)
        remember(&m->file, mmap);
    if (!(mmap->prot & PROT_EXEC))
        return;
    if (is_anonymous)
        remember(&m->anonymous, mmap);
    else
        m->found(m->userdata, mmap);
}

int live_read_mappings(Host *h, uint32_t pid, HostMappingFound *found, void *userdata) {
    (void)h;
    MapsReader m = {.pid = proc_living_thread(pid), .found = found, .userdata = userdata};
    int r = proc_read_maps(m.pid, add_line, &m);
    flush_anonymous(&m, NULL);
    buffer_done(&m.file.path);
    buffer_done(&m.anonymous.path);
    return r;
}
