/* Tells the builds of PHP apart. */
#include "runtime/decoder.h"
#include "runtime/php/layout.h"
#include "runtime/reader.h"

typedef struct Version {
    const char *name;
    const char *build; /* as extensions must match it */
    PhpOffsets offsets;
} Version;

/* tests/runtimes/test_php.py compares these with the headers. */
static const Version versions[] = {
    {"7.4", "API20190902,NTS", {488, 60, 64, 136, 144, 64, 160}},
    {"8.0", "API20200930,NTS", {488, 68, 72, 144, 152, 56, 152}},
    {"8.1", "API20210902,NTS", {488, 68, 72, 144, 152, 56, 152}},
    {"8.2", "API20220829,NTS", {488, 80, 88, 152, 160, 56, 152}},
    {"8.3", "API20230831,NTS", {488, 76, 80, 144, 152, 56, 152}},
    {"8.4", "API20240924,NTS", {488, 96, 104, 168, 176, 56, 152}},
    {"8.5", "API20250925,NTS", {512, 96, 104, 168, 176, 56, 152}},
};

static bool has_bytes(Cursor all, const void *bytes, size_t size) {
    return all.size && memmem(all.data, all.size, bytes, size);
}

/* The hybrid evaluator jumps to each instruction's handler, where the others call it. */
static bool is_hybrid(const Detection *d) {
    static const uint8_t returns_hybrid[] = {0xb8, 4, 0, 0, 0}; /* mov $4, %eax */
    GElf_Sym function = detection_symbol(d, "zend_vm_kind");
    Cursor code = detection_bytes(d, function.st_value);
    return d->files[0]->arch == ARCH_X86_64 &&
           has_bytes(cursor_slice(&code, function.st_size), returns_hybrid, sizeof returns_hybrid);
}

static bool detect(const Detection *d) {
    GElf_Sym evaluator = detection_symbol(d, php_driver.chain->evaluator);
    if (!evaluator.st_value || !detection_symbol(d, "zend_execute").st_value)
        return false;
    PhpLayout *l = d->layout;
    l->globals = detection_symbol(d, "executor_globals").st_value;
    if (!l->globals)
        return detection_refuse(d, "perfd cannot read a thread-safe (ZTS) build");

    GElf_Sym fiber_start = detection_symbol(d, "make_fcontext");
    l->fiber_start = fiber_start.st_value;
    l->fiber_start_size = fiber_start.st_size;

    Cursor constants = elf_file_section(d->files[0], ".rodata").bytes;
    for (const Version *v = versions; v < versions + ARRAY_SIZE(versions); v++) {
        if (!has_bytes(constants, v->build, strlen(v->build) + 1))
            continue;
        snprintf(d->claim->version_text, sizeof d->claim->version_text, "%s", v->name);
        l->offsets = v->offsets;
        l->evaluator_body = is_hybrid(d) ? evaluator.st_value + evaluator.st_size / 2 : 0;
        return true;
    }
    return detection_refuse(d, "perfd reads only PHP 7.4 to 8.5, and no debug build");
}

READER_SIGNATURE(php_read);

const RuntimeDecoder php_decoder = {
    .detect = detect, .resolve = resolve_named_frame, .read = php_read};
