#include "worker/lines/debug_file.h"

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/elf/symbols.h"
#include "worker/lines/lines.h"

#define QUESTION_BYTES_MAX (256 * MIB)

enum {
    FD_OUTPUT,
    FD_QUESTION,
    FD_FILE,
    FD_COMPANION,
};

/* A debug file has the binary's addresses, but may have lost its file offsets. Linkers put each
 * segment at the first offset after the one before that suits its address. */
static void restore_segments(ElfFile *file) {
    uint64_t end = 0;
    GElf_Phdr p;
    file->segment_count = 0;
    for (int i = 0; file->segment_count < PROFILE_SEGMENTS_MAX && gelf_getphdr(file->elf, i, &p);
         i++) {
        if (p.p_type != PT_LOAD)
            continue;
        bool is_whole = p.p_filesz == p.p_memsz;
        uint64_t offset = is_whole ? p.p_offset : end + (p.p_vaddr - end) % MAX(p.p_align, 1);
        end = offset + p.p_memsz;
        if ((p.p_flags & PF_X) && p.p_memsz && end > offset && p.p_vaddr + p.p_memsz > p.p_vaddr)
            file->segments[file->segment_count++] = (Segment){offset, p.p_vaddr, p.p_memsz};
    }
}

static int write_names(ElfFile *file, int output_fd) {
    if (!symbols_static(file).symbols.size || *file->debug_link)
        return -ENODATA;
    restore_segments(file);
    AUTO(builder_done) Builder b = {0};
    int r = builder_init(&b, file);
    if (r < 0)
        return r;
    symbols_add_static(&b, file);
    return builder_write(&b, output_fd);
}

static int write_lines(const ElfFile *file, int companion_fd, Cursor addresses, int output_fd,
                       Problem *problem) {
    AUTO(buffer_done) Buffer out = {0};
    int r = lines_find(file, companion_fd, addresses, &out, problem);
    return r < 0 ? r : out.failed ? -ENOMEM : file_write_all(output_fd, out.data, out.size);
}

int debug_file_answer(WorkerTask task, const int *fds, size_t fd_count, Problem *problem) {
    AUTO(buffer_done) Buffer question = {0};
    AUTO(elf_file_done) ElfFile file = {0};
    int r = elf_file_open(&file, fds[FD_FILE], problem);
    if (r < 0)
        return r;
    lseek(fds[FD_QUESTION], 0, SEEK_SET);
    r = file_read_fd(fds[FD_QUESTION], QUESTION_BYTES_MAX, &question);
    if (r < 0)
        return problem_set(problem, r, "%s", strerror(-r));
    Cursor c = cursor_make(question.data, question.size);
    if (elf_file_is_cut(&file))
        return problem_set(problem, -EBADMSG, "its debug file is cut short");
    if (!text_equal(cursor_string(&c), file.build_id))
        return problem_set(problem, -ESTALE, "it is from another build");

    r = task == WORKER_NAMES ? write_names(&file, fds[FD_OUTPUT])
                             : write_lines(&file, fd_count > FD_COMPANION ? fds[FD_COMPANION] : -1,
                                           c, fds[FD_OUTPUT], problem);
    if (r < 0 && !*problem->text)
        problem_format(problem, "%s", r == -ENODATA ? file.debug_link : strerror(-r));
    return r;
}
