/* The half of a runtime's driver that runs in the confined worker, and decodes what a user wrote:
 * binaries, and the memory of processes. It has no system calls but reading and allocating. */
#pragma once

#include "common/elf/builder.h"
#include "runtime/driver.h"

/* A binary that is being indexed. */
typedef struct Detection {
    const ElfFile *const *files; /* the binary and its debug file, ended by NULL */
    Builder *builder;            /* for rules and names that only the runtime's own tables have */
    void *layout;                /* of the driver's `layout_size`, and zero */
    IndexRuntime *claim;         /* for `version_text`, and for a chain's `has_anchors` */
} Detection;

/* The symbol, dynamic or static, that the binary defines. Its value is 0 if there is none. */
GElf_Sym detection_symbol(const Detection *d, const char *name);

/* What the file has from an ELF address on. */
static inline Cursor detection_bytes(const Detection *d, uint64_t address) {
    return elf_file_at(d->files[0], address).bytes;
}

/* Whether it is for x86-64 and glibc, whose records of a thread a reader can find its way in. */
bool detection_has_known_threads(const Detection *d);

/* For a chain whose evaluator has no symbol. */
void detection_set_evaluator(const Detection *d, GElf_Sym symbol);

/* Claims the binary, and says why its processes cannot be read. Returns true. */
bool detection_refuse(const Detection *d, const char *format, ...) PRINTF_LIKE(2, 3);

/* A process that is being asked about. */
typedef struct Target {
    int memory_fd, perf_map_fd; /* or -1 */
    bool wants_perf_map;        /* set it to have the map opened anew for the next batch */
    bool is_live;               /* if not, this is a recording, and nothing changes any more */
    uint64_t born_wall_ns;      /* of its program; 0 if unknown */
    uint64_t asked_ns;          /* of this batch: after its samples, and before any reading */
    uint64_t batch;             /* differs for each that the worker answers */
    uint64_t bias;
    const void *layout;
    void *state; /* the decoder's, or NULL. The worker may forget it between two batches */

    /* A decoder sets `companion_address` to get the companion of the file that is mapped there. Its
     * answer is then dropped, and the query comes again with `has_sought_companion`. */
    uint64_t companion_address;
    bool has_sought_companion;
    int companion_fd; /* for that one query; -1 if there is no such file */
} Target;

bool target_read(const Target *t, uint64_t address, void *out, size_t size);

/* 0 if it cannot be read. */
uint64_t target_word(const Target *t, uint64_t address);

/* The same through a cache that lasts for the batch, for many small reads near each other. */
bool target_peek(const Target *t, uint64_t address, void *out, size_t size);
uint64_t target_peek_word(const Target *t, uint64_t address);
void target_forget_peeks(void); /* for what must be read after something else */

/* An answer in the making. Unless they are changed, its times make it hold for the samples that
 * were taken before it was asked for, and for no later one. The decoder must know that it did hold
 * for those, or raise `since_ns`, or give the driver something to check it by. */
typedef struct Reply {
    uint64_t since_ns, until_ns;
    Buffer data;
    Buffer frames;
    uint32_t frame_count;
} Reply;

/* Innermost first. Names are cut at RUNTIME_NAME_MAX. */
void reply_add_frame(Reply *reply, const RuntimeFrame *frame);

/* For QUERY_CODE, in rising order. */
void reply_add_line(Reply *reply, uint64_t end_offset, int64_t line);

/* The payload of QUERY_CODE. Works when zeroed. */
typedef struct CodeDescription {
    Buffer name, file; /* in UTF-8 */
    Buffer lines;      /* maybe only the start */
    int32_t first_line;
} CodeDescription;

void code_description_done(CodeDescription *code);

/* Also gives the reply its frame, and makes it last. */
int code_description_read(CodeDescription *code, Cursor payload, Reply *reply);

/* The `resolve` of a driver whose reader uses named_frame.h. */
int resolve_named_frame(Target *t, const RuntimeQuery *query, Cursor payload, Reply *reply);

/* Appends characters of 1, 2 or 4 bytes each as UTF-8, or with a `width` of 0 the bytes. */
void append_text(Buffer *out, Cursor text, int32_t width);

typedef struct RuntimeDecoder {
    /* Returns whether it claims the binary. Called once for each, so one that is not its own must
     * cost next to nothing. */
    bool (*detect)(const Detection *d);

    /* Returns 0 or a negative errno. */
    int (*resolve)(Target *t, const RuntimeQuery *query, Cursor payload, Reply *reply);
    void (*free_state)(void *state);

    /* Its reader, for a thread that stands still: see reader.h. */
    void (*read)(int memory_fd, const ReaderProcess *process, const ReaderThread *thread,
                 Buffer *items);
} RuntimeDecoder;

extern const RuntimeDecoder *const runtime_decoders[RUNTIME_COUNT];

#define RUNTIME_DECLARE_DECODER(name) extern const RuntimeDecoder name##_decoder;
RUNTIME_TABLE(RUNTIME_DECLARE_DECODER)

/* Offers the builder's binary to each decoder, and leaves the claim and the layout in the builder.
 */
void runtime_detect(Builder *b, const ElfFile *const *files);
