/* Binaries and indexes with bytes changed at random. Under ASan this finds reads out of bounds. */
#include <sys/mman.h>

#include "common/base/file.h"
#include "tests/unit/indexes.h"
#include "tests/unit/unit.h"

#define ROUNDS 1500

static Buffer program;

static int build_program(void **state) {
    (void)state;
    char path[] = "/tmp/perfd-test-XXXXXX";
    AUTO_CLOSE int fd = mkstemp(path);
    shell("echo 'int puts(char *); int main(int n, char **v) { return puts(v[n]) + 1; }' | "
          "gcc -w -O1 -g -fuse-ld=lld -x c -o %s -",
          path);
    assert_ok(file_read(AT_FDCWD, path, MIB, &program));
    return unlink(path);
}

static void damage(const Buffer *original, Buffer *out, unsigned *seed) {
    static const uint8_t extremes[] = {0, 1, 0x7f, 0x80, 0xff};
    buffer_done(out);
    buffer_append(out, original->data, original->size);
    for (int count = 1 + rand_r(seed) % 30; count > 0; count--)
        out->data[rand_r(seed) % out->size] =
            rand_r(seed) % 2 ? rand_r(seed) : extremes[rand_r(seed) % sizeof extremes];
    if (rand_r(seed) % 10 == 0)
        out->size = rand_r(seed) % out->size;
}

/* Returns how many offsets have a rule. */
static size_t look_everywhere(const Index *index) {
    static const uint8_t bytes[256];
    size_t count = 0;
    for (uint64_t offset = 0; offset < program.size; offset += 3) {
        UnwindRule rule = index_find_rule(index, offset);
        Registers r = {.arch = index_info(index)->arch, .known = UINT32_MAX};
        rule_step(&rule, &(StackCopy){0, bytes, sizeof bytes}, &r);
        count += rule.kind != RULE_NONE;
        IndexFunction function;
        if (index_find_function(index, offset, &function))
            assert_true(strlen(function.name) <= PROFILE_STRING_MAX);
        index_find_frame_entry(index, offset, &(IndexFrameEntry){0});
    }
    return count;
}

static Index *index_of_bytes(Buffer *bytes) {
    AUTO(elf_file_done) ElfFile binary = {0};
    return elf_file_open_memory(&binary, bytes->data, bytes->size, NULL) < 0
               ? NULL
               : index_of_binary(&binary);
}

static void a_damaged_binary_mostly_keeps_its_rules(void **state) {
    (void)state;
    AUTO(buffer_done) Buffer damaged = {0};
    unsigned seed = 1, with_rules = 0;
    for (int round = 0; round < ROUNDS; round++) {
        damage(&program, &damaged, &seed);
        AUTO(index_unref_at) Index *index = index_of_bytes(&damaged);
        with_rules += index && look_everywhere(index);
    }
    assert_in_range(with_rules, ROUNDS / 2, ROUNDS - 1);
}

static void a_damaged_index_is_refused_or_harmless(void **state) {
    (void)state;
    AUTO(index_unref_at) Index *whole = index_of_bytes(&program);
    AUTO(buffer_done) Buffer original = {0};
    AUTO(buffer_done) Buffer damaged = {0};
    lseek(index_fd(whole), 0, SEEK_SET);
    assert_ok(file_read_fd(index_fd(whole), MIB, &original));
    unsigned seed = 1, opened = 0;
    for (int round = 0; round < ROUNDS; round++) {
        damage(&original, &damaged, &seed);
        AUTO_CLOSE int fd = memfd_create("index", MFD_CLOEXEC);
        assert_ok(file_write_all(fd, damaged.data, damaged.size));
        AUTO(index_unref_at) Index *index = NULL;
        if (index_open(fd, &index) >= 0) {
            look_everywhere(index);
            opened++;
        }
    }
    assert_in_range(opened, ROUNDS / 10, ROUNDS - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_damaged_binary_mostly_keeps_its_rules),
        cmocka_unit_test(a_damaged_index_is_refused_or_harmless),
    };
    return cmocka_run_group_tests(tests, build_program, NULL);
}
