/* The indexer with a real worker: names, debug files, the cache, and files that are no good. */
#include <fcntl.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "daemon/index/indexer.h"
#include "tests/unit/indexes.h"
#include "tests/unit/unit.h"

#define STRANGER "54321"

static const char source[] =
    "#include <stdio.h>\n"
    "__attribute__((noinline)) int exported(int n) { return puts(\"a\") + n; }\n"
    "int __an_alias(int) __attribute__((alias(\"exported\")));\n"
    "__attribute__((noinline)) static int hidden(int n) { return exported(n) * 3; }\n"
    "int main(int n, char **v) { return hidden(n) + 1; }\n";

static char top[] = "/tmp/perfd-test-XXXXXX";
static IndexerSettings settings;
static const char *cache_directory;
static uint64_t cache_bytes;
static FileStamp stamp;
static IndexerStats stats;
static char problem[512];

static void on_done(void *userdata, Index *index, const char *text) {
    *(Index **)userdata = index;
    snprintf(problem, sizeof problem, "%s", text ?: "");
}

/* With an indexer of its own, as after a restart. */
static Index *index_in_root(int fd, const char *root, const char *path) {
    AUTO(sd_event_unrefp) sd_event *loop = NULL;
    Indexer *x = NULL;
    IndexRequest *request;
    Index *index = NULL;
    assert_ok(sd_event_new(&loop));
    assert_ok(index_cache_open(cache_directory, &settings.cache));
    index_cache_limit(settings.cache, cache_bytes);
    assert_ok(indexer_new(loop, &settings, &x));
    index_cache_unref(settings.cache);
    assert_ok(indexer_submit(x, fd, root ? open(root, O_PATH | O_CLOEXEC) : -1, path, 1, &stamp,
                             false, on_done, &index, &request));
    while ((stats = indexer_stats(x)).pending)
        assert_ok(sd_event_run(loop, UINT64_MAX));
    indexer_free(x);
    return index;
}

/* The test's directory is the root. */
static Index *index_of(const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/%s", name);
    return index_in_root(open(name, O_RDONLY | O_CLOEXEC), ".", path);
}

static uint64_t offset_of(const Index *index, uint64_t address) {
    return address - index_info(index)->segments[0].address + index_info(index)->segments[0].offset;
}

/* The name that a file's index has within what nm calls `symbol` in the whole program. */
static const char *name_in(const char *file, const char *symbol) {
    static char name[256];
    AUTO(index_unref_at) Index *index = index_of(file);
    assert_non_null(index);
    uint64_t start =
        offset_of(index, strtoull(shell("nm ../whole | grep ' %s$'", symbol), NULL, 16));
    IndexFunction function;
    assert_true(index_find_function(index, start + 4, &function));
    assert_int_equal(function.start, start);
    snprintf(name, sizeof name, "%s", function.name);
    return name;
}

static int build_programs(void **state) {
    (void)state;
    umask(022);
    assert_non_null(mkdtemp(top));
    assert_ok(chdir(top));
    AUTO_CLOSE int fd = open("program.c", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    assert_ok(file_write_all(fd, source, strlen(source)));
    shell("chmod 755 . && gcc -O1 -g -rdynamic -Wl,--build-id -o whole program.c && "
          "objcopy --only-keep-debug whole program.debug && chmod 644 program.debug && "
          "strip -o stripped whole && objcopy --add-gnu-debuglink=program.debug stripped linked");
    return 0;
}

static int remove_programs(void **state) {
    (void)state;
    shell("rm -rf %s", top);
    return 0;
}

static int enter_fresh_directory(void **state) {
    (void)state;
    assert_ok(chdir(top));
    shell("rm -rf case && mkdir case && cp stripped linked case");
    assert_ok(chdir("case"));
    cache_directory = "cache";
    cache_bytes = 64 * MIB;
    stamp = (FileStamp){0};
    settings = (IndexerSettings){
        .worker_memory_bytes = 256 * MIB, .worker_time_ns = NS_PER_MIN, .debug_root = "host"};
    return 0;
}

static void install_by_build_id(const char *root) {
    shell("id=$(readelf -n stripped | sed -n 's/.*Build ID: \\(..\\)/\\1\\//p') && "
          "install -D -m 644 ../program.debug %s/usr/lib/debug/.build-id/$id.debug",
          root);
}

static void a_stripped_function_has_its_start_and_no_name(void **state) {
    (void)state;
    assert_string_equal(name_in("stripped", "hidden"), "");
    assert_string_equal(name_in("stripped", "__an_alias"), "exported");
}

static void section_headers_are_not_needed(void **state) {
    (void)state;
    shell("head -c 8 /dev/zero | dd of=stripped bs=1 seek=40 conv=notrunc status=none && "
          "head -c 4 /dev/zero | dd of=stripped bs=1 seek=60 conv=notrunc status=none");
    assert_string_equal(name_in("stripped", "hidden"), "");
    assert_string_equal(name_in("stripped", "exported"), "exported");
}

static void debug_files_are_found_where_gdb_looks(void **state) {
    (void)state;
    static const char *const places[] = {".", ".debug", "usr/lib/debug", "host/usr/lib/debug"};
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        assert_string_equal(name_in("linked", "hidden"), "");
        shell("install -D -m 644 ../program.debug %s/program.debug", places[i]);
        assert_string_equal(name_in("linked", "hidden"), "hidden");
        shell("rm %s/program.debug", places[i]);
    }
    install_by_build_id("host");
    assert_string_equal(name_in("stripped", "hidden"), "hidden");
}

static void a_debug_file_of_another_build_is_passed_over(void **state) {
    (void)state;
    shell("gcc -O0 -g -Dhidden=wrong -Wl,--build-id -o program.debug ../program.c");
    assert_string_equal(name_in("linked", "hidden"), "");
    shell("install -D -m 644 ../program.debug .debug/program.debug");
    assert_string_equal(name_in("linked", "hidden"), "hidden");
}

static void without_a_build_id_the_checksum_decides(void **state) {
    (void)state;
    shell("cp ../program.debug . && objcopy -R .note.gnu.build-id linked");
    assert_string_equal(name_in("linked", "hidden"), "hidden");
    shell("echo >> program.debug");
    assert_string_equal(name_in("linked", "hidden"), "");
}

static void a_link_cannot_leave_the_root(void **state) {
    (void)state;
    shell(
        "ln -s %s/program.debug program.debug && mkdir .debug && ln -s ../../program.debug .debug",
        top);
    assert_string_equal(name_in("linked", "hidden"), "");
    shell("rm program.debug && mkfifo program.debug");
    assert_string_equal(name_in("linked", "hidden"), "");
}

static void another_user_cannot_supply_or_borrow_names(void **state) {
    (void)state;
    if (geteuid() != 0)
        skip();
    shell("install -m 644 -o " STRANGER " ../program.debug .");
    assert_string_equal(name_in("linked", "hidden"), "");
    shell("chown 0 program.debug && chmod 666 program.debug");
    assert_string_equal(name_in("linked", "hidden"), "");

    shell("chown " STRANGER " linked && chmod 600 program.debug");
    assert_string_equal(name_in("linked", "hidden"), "");
    shell("chmod 644 program.debug && mkdir -m 700 .debug && mv program.debug .debug");
    assert_string_equal(name_in("linked", "hidden"), "");
    shell("chmod 755 .debug");
    assert_string_equal(name_in("linked", "hidden"), "hidden");
}

static void mini_debug_info_gives_names(void **state) {
    (void)state;
    shell("objcopy -S -K hidden ../program.debug mini && xz mini && "
          "objcopy --add-section .gnu_debugdata=mini.xz stripped");
    assert_string_equal(name_in("stripped", "hidden"), "hidden");
}

static void debug_frame_gives_rules(void **state) {
    (void)state;
    shell("gcc -O1 -g -fno-asynchronous-unwind-tables -fno-unwind-tables -o plain ../program.c");
    AUTO(index_unref_at) Index *index = index_of("plain");
    uint64_t address = strtoull(shell("nm plain | grep ' hidden$'"), NULL, 16);
    UnwindRule rule = index_find_rule(index, offset_of(index, address + 8));
    assert_int_equal(rule.kind, RULE_PLAIN);
    assert_int_equal(rule.flags, 0);
    assert_int_equal(rule.cfa_offset, 16);
}

static void stubs_have_objdumps_names_and_a_rule(void **state) {
    (void)state;
    static const char *const flags[] = {
        "",
        "-fuse-ld=lld",
#ifdef __x86_64__
        "-fcf-protection -Wl,-z,ibtplt",
        "-m32",
        "-m32 -no-pie -fno-pie -fuse-ld=lld",
#else
        "-mbranch-protection=standard",
#endif
    };
    for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
        shell("gcc -O1 -s %s -o stubs ../program.c", flags[i]);
        AUTO(index_unref_at) Index *index = index_of("stubs");
        uint64_t address = strtoull(shell("objdump -d stubs | grep '<puts@plt>:'"), NULL, 16);
        IndexFunction function;
        assert_true(index_find_function(index, offset_of(index, address + 4), &function));
        assert_string_equal(function.name, "puts@plt");
        assert_int_not_equal(index_find_rule(index, offset_of(index, address)).kind, RULE_NONE);
    }
}

static void the_vdso_is_indexed_from_memory(void **state) {
    (void)state;
    const Elf64_Ehdr *image = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR); /* NOLINT */
    int fd = memfd_create("vdso", MFD_CLOEXEC);
    assert_ok(file_write_all(fd, image, image->e_shoff + image->e_shnum * sizeof(Elf64_Shdr)));
    AUTO(index_unref_at) Index *index = index_in_root(fd, NULL, "[vdso]");
    size_t named = 0;
    IndexFunction function;
    for (uint64_t offset = 0; offset < image->e_shoff; offset++)
        named += index_find_function(index, offset, &function) &&
                 text_ends_with(function.name, "clock_gettime");
    /* More than a jump to a function without a name. */
    assert_true(named > 16);
    assert_int_equal(stats.cache_bytes, 0);
}

static void an_index_is_built_once_for_each_state_of_a_file(void **state) {
    (void)state;
    name_in("stripped", "hidden");
    assert_int_equal(stats.built, 1);
    name_in("stripped", "hidden");
    assert_int_equal(stats.cached, 1);
    shell("cp -p stripped old && cat ../whole > stripped && touch -r old stripped");
    assert_string_equal(name_in("stripped", "hidden"), "hidden");
}

static void a_damaged_entry_is_built_again(void **state) {
    (void)state;
    static const char *const harms[] = {
        "truncate -s -100 $f", "truncate -s 0 $f",
        "printf harm | dd of=$f bs=1 seek=700 conv=notrunc status=none"};
    name_in("stripped", "exported");
    for (size_t i = 0; i < ARRAY_SIZE(harms); i++) {
        shell("f=$(echo cache/*.index) && %s", harms[i]);
        assert_string_equal(name_in("stripped", "exported"), "exported");
        assert_int_equal(stats.built, 1);
    }
    name_in("stripped", "exported");
    assert_int_equal(stats.cached, 1);
}

static void the_cache_keeps_to_its_size(void **state) {
    (void)state;
    cache_bytes = 16 * KIB;
    for (int i = 0; i < 10; i++) {
        shell("cp stripped copy%d && ln -sf copy%d copy", i, i);
        name_in("copy", "hidden");
        assert_in_range(strtol(shell("ls cache/*.index | wc -l"), NULL, 10), 1, 4);
    }
    name_in("copy", "hidden");
    assert_int_equal(stats.cached, 1);
}

static void an_index_needs_no_disk(void **state) {
    (void)state;
    cache_bytes = 1;
    assert_string_equal(name_in("stripped", "exported"), "exported");
    cache_directory = "linked/cache";
    AUTO(index_unref_at) Index *index = index_of("stripped");
    assert_true(pwrite(index_fd(index), "x", 1, 0) < 0 && ftruncate(index_fd(index), 0) < 0);
}

static void a_full_or_read_only_disk_costs_no_names(void **state) {
    (void)state;
    if (geteuid() != 0)
        skip();
    assert_ok(unshare(CLONE_NEWNS));
    shell("mount --make-rprivate / && mkdir cache && mount -t tmpfs -o size=4k none cache");
    assert_string_equal(name_in("stripped", "exported"), "exported");
    shell("mount -o remount,size=1g,ro cache");
    assert_string_equal(name_in("stripped", "exported"), "exported");
    assert_string_equal(shell("ls cache | grep -v key; umount -l cache"), "");
}

static void a_failure_says_why(void **state) {
    (void)state;
    assert_null(index_of("../program.c"));
    assert_non_null(strstr(problem, "not an ELF file"));
    assert_int_equal(stats.failed, 1);

    char large[PATH_MAX];
    snprintf(large, sizeof large, "%s", compiler_file("cc1plus"));
    settings.worker_memory_bytes = 2 * MIB;
    assert_null(index_in_root(open(large, O_RDONLY | O_CLOEXEC), NULL, large));
    assert_true(strstr(problem, "WorkerMemory") || strstr(problem, "limit"));
    settings.worker_memory_bytes = GIB;
    settings.worker_time_ns = NS_PER_US;
    assert_null(index_in_root(open(large, O_RDONLY | O_CLOEXEC), NULL, large));
    assert_non_null(strstr(problem, "took more than"));
}

static void a_huge_sparse_file_costs_only_what_is_in_it(void **state) {
    (void)state;
    shell("truncate -s 64G stripped");
    assert_string_equal(name_in("stripped", "exported"), "exported");
}

static void a_name_that_many_symbols_share_is_refused(void **state) {
    (void)state;
    shell("{ echo .text; seq -f 'f%%.0f' 80000 | sed 's/.*/.type &,@function; &: nop; .size &,1/'; "
          "echo \".globl $(printf 'n%%.0s' $(seq 4000))\"; } | gcc -x assembler -shared -nostdlib "
          "-o bomb -");
    AUTO_CLOSE int fd = open("bomb", O_RDWR | O_CLOEXEC);
    AUTO(elf_file_done) ElfFile binary = {0};
    assert_ok(elf_file_open(&binary, fd, NULL));
    Cursor symbols = elf_file_section(&binary, ".symtab").bytes;
    Cursor names = elf_file_section(&binary, ".strtab").bytes;
    uint32_t name = (const uint8_t *)memmem(names.data, names.size, "nnnn", 4) - names.data;
    for (size_t at = 0; at < symbols.size; at += sizeof(Elf64_Sym))
        assert_ok(pwrite(fd, &name, sizeof name, symbols.data - binary.file.data + at));
    assert_null(index_of("bomb"));
    assert_string_equal(problem, "it is too large to index");
}

static void a_binary_that_is_rewritten_while_it_waits_gets_no_index(void **state) {
    (void)state;
    shell("cp stripped same; touch -d @1000 stripped; sleep 0.02");
    struct stat st;
    assert_ok(stat("stripped", &st));
    stamp = (FileStamp){.size = st.st_size,
                        .modified_wall_ns = timespec_ns(st.st_mtim),
                        .changed_wall_ns = timespec_ns(st.st_ctim)};
    AUTO(index_unref_at) Index *index = index_of("stripped");
    assert_non_null(index);
    shell("cat same > stripped; touch -d @1000 stripped");
    assert_null(index_of("stripped"));
    shell("cat same > stripped");
    assert_null(index_of("stripped"));
    assert_string_equal(problem, "it was rewritten before it was read");
}

#define TEST(name) cmocka_unit_test_setup(name, enter_fresh_directory)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_stripped_function_has_its_start_and_no_name),
        TEST(section_headers_are_not_needed),
        TEST(debug_files_are_found_where_gdb_looks),
        TEST(a_debug_file_of_another_build_is_passed_over),
        TEST(without_a_build_id_the_checksum_decides),
        TEST(a_link_cannot_leave_the_root),
        TEST(another_user_cannot_supply_or_borrow_names),
        TEST(mini_debug_info_gives_names),
        TEST(debug_frame_gives_rules),
        TEST(stubs_have_objdumps_names_and_a_rule),
        TEST(the_vdso_is_indexed_from_memory),
        TEST(an_index_is_built_once_for_each_state_of_a_file),
        TEST(a_binary_that_is_rewritten_while_it_waits_gets_no_index),
        TEST(a_damaged_entry_is_built_again),
        TEST(the_cache_keeps_to_its_size),
        TEST(an_index_needs_no_disk),
        TEST(a_full_or_read_only_disk_costs_no_names),
        TEST(a_failure_says_why),
        TEST(a_name_that_many_symbols_share_is_refused),
        TEST(a_huge_sparse_file_costs_only_what_is_in_it),
    };
    return cmocka_run_group_tests(tests, build_programs, remove_programs);
}
