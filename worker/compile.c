#include "worker/compile.h"

#include <lzma.h>
#include <zlib.h>

#include "common/base/text.h"
#include "common/elf/symbols.h"
#include "runtime/decoder.h"
#include "worker/cfi/cfi.h"
#include "worker/infer/cfi_fixup_arm64.h"
#include "worker/infer/infer_cfi.h"
#include "worker/infer/nonlocal_exits.h"
#include "worker/infer/plt.h"
#include "worker/infer/repair.h"

#define MINI_DEBUG_INFO_MAX (128 * MIB)

static bool belongs_to(const ElfFile *debug, const ElfFile *binary) {
    if (*binary->build_id && *debug->build_id)
        return text_equal(binary->build_id, debug->build_id);
    return *binary->debug_link &&
           crc32_z(0, debug->file.data, debug->file.size) == binary->debug_link_crc;
}

/* MiniDebugInfo is an ELF file with the symbols that .dynsym lacks, in xz. */
static bool unpack_mini_debug_info(const ElfFile *binary, Buffer *out) {
    Cursor packed = elf_file_section(binary, ".gnu_debugdata").bytes;
    lzma_stream stream = {.next_in = packed.data, .avail_in = packed.size};
    if (!packed.size)
        return false;
    lzma_ret result = lzma_stream_decoder(&stream, MINI_DEBUG_INFO_MAX, 0);
    while (result == LZMA_OK && out->size < MINI_DEBUG_INFO_MAX &&
           (stream.next_out = buffer_extend(out, 64 * KIB))) {
        stream.avail_out = 64 * KIB;
        result = lzma_code(&stream, LZMA_FINISH);
        out->size -= stream.avail_out;
    }
    lzma_end(&stream);
    return result == LZMA_STREAM_END;
}

/* `files` are the binary and its debug file, ended by NULL. */
static void add_everything(Builder *b, const ElfFile *const *files) {
    bool has_rules = b->binary->arch != ARCH_UNKNOWN;
    if (has_rules)
        cfi_add_eh_frame(b);
    elf_file_release_pages(b->binary);
    runtime_detect(b, files);
    symbols_add_dynamic(b);
    for (; *files; files++) {
        if (has_rules)
            cfi_add_debug_frame(b, *files);
        symbols_add_static(b, *files);
    }
    elf_file_release_pages(b->binary);
    if (has_rules) {
        plt_add(b);
        plt_name_vdso(b);
        infer_cfi(b);
        if (b->binary->arch == ARCH_ARM64)
            cfi_fixup_arm64(b);
        else
            repair_rules(b);
        nonlocal_exits_add(b);
    }
}

int compile_index(const ElfFile *binary, const ElfFile *debug, int output_fd, Problem *problem) {
    if (debug && !belongs_to(debug, binary))
        return problem_set(problem, -ESTALE, "the debug file is from another build");
    if (binary->header.e_ident[EI_DATA] != ELFDATA2LSB)
        return problem_set(problem, -ENOEXEC, "it is a big-endian ELF file");
    AUTO(buffer_done) Buffer unpacked = {0};
    AUTO(elf_file_done) ElfFile mini = {0};
    if (!debug && unpack_mini_debug_info(binary, &unpacked) &&
        elf_file_open_memory(&mini, unpacked.data, unpacked.size, NULL) >= 0)
        debug = &mini;
    const ElfFile *files[] = {binary, debug, NULL};

    AUTO(builder_done) Builder b = {0};
    int r = builder_init(&b, binary);
    if (r >= 0) {
        add_everything(&b, files);
        r = builder_write(&b, output_fd);
    }
    if (r == -EFBIG)
        return problem_set(problem, r, "it is too large to index");
    if (r == -ENOMEM)
        return problem_set(problem, r, "it needs more memory than Limits.WorkerMemory allows");
    return r < 0 ? problem_set(problem, r, "cannot write its index: %s", strerror(-r)) : 0;
}
