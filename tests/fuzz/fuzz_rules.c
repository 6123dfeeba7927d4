/* Compiles the input as a binary. It is also put in a well-formed one, as its code and as the
 * tables that describe that, so that no change is spent on ELF's headers. */
#include <sys/mman.h>

#include "common/index/index.h"
#include "worker/compile.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char names[] = "\0.text\0.plt\0.eh_frame\0.debug_frame\0.gopclntab";
static const unsigned name_offsets[] = {1, 7, 12, 22, 35};

typedef struct Wrapper {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    Elf64_Shdr sections[4]; /* none, the names, the code, and one of the tables */
    char names[roundup(sizeof names, 16)];
} Wrapper;

static void compile(Buffer *bytes) {
    AUTO_CLOSE int output = memfd_create("index", MFD_CLOEXEC);
    AUTO(elf_file_done) ElfFile binary = {0};
    AUTO(index_unref_at) Index *index = NULL;
    if (elf_file_open_memory(&binary, bytes->data, bytes->size, NULL) >= 0 &&
        compile_index(&binary, NULL, output, NULL) >= 0 && index_open(output, &index) < 0)
        abort();
}

static Elf64_Shdr section(unsigned name, uint64_t flags, size_t size) {
    return (Elf64_Shdr){.sh_name = name,
                        .sh_type = SHT_PROGBITS,
                        .sh_flags = flags,
                        .sh_addr = sizeof(Wrapper),
                        .sh_offset = sizeof(Wrapper),
                        .sh_size = size};
}

static void wrap(Buffer *out, uint8_t choice, size_t size) {
    Wrapper w = {
        .header = {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                   .e_machine = choice & 1 ? EM_AARCH64 : EM_X86_64,
                   .e_phoff = offsetof(Wrapper, segment),
                   .e_shoff = offsetof(Wrapper, sections),
                   .e_phentsize = sizeof w.segment,
                   .e_phnum = 1,
                   .e_shentsize = sizeof *w.sections,
                   .e_shnum = ARRAY_SIZE(w.sections),
                   .e_shstrndx = 1},
        .segment = {.p_type = PT_LOAD, .p_flags = PF_X, .p_filesz = sizeof w + size},
        .sections = {[1] = {.sh_type = SHT_STRTAB,
                            .sh_offset = offsetof(Wrapper, names),
                            .sh_size = sizeof names},
                     [2] = section(name_offsets[0], SHF_EXECINSTR, size),
                     [3] = section(name_offsets[choice / 2 % ARRAY_SIZE(name_offsets)], 0, size)},
    };
    memcpy(w.names, names, sizeof names);
    buffer_append(out, &w, sizeof w);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(buffer_done) Buffer bytes = {0};
    if (size < SELFMAG)
        return 0;
    if (memcmp(data, ELFMAG, SELFMAG) != 0)
        wrap(&bytes, data[size - 1], size);
    buffer_append(&bytes, data, size);
    compile(&bytes);
    return 0;
}
