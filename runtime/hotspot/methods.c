/* A method's name, file and lines. */
#include "common/base/hash.h"
#include "common/base/text.h"
#include "runtime/hotspot/vm.h"

#define HAS_LINES 1
#define LINES_MAX 4096
#define LONG_LINE_PAIR 0xff
#define NAME_PART_BYTES (RUNTIME_NAME_MAX / 2)

static const char *read_symbol(const Vm *vm, uint64_t symbol, char out[NAME_PART_BYTES]) {
    size_t length = MIN(vm_get(vm, symbol, SYMBOL_LENGTH), NAME_PART_BYTES - 1);
    return vm_string(vm, symbol + vm_place(vm, SYMBOL_BODY), out, length + 1);
}

static const char *read_constant(const Vm *vm, uint64_t pool, uint64_t index,
                                 char out[NAME_PART_BYTES]) {
    bool is_there = index > 0 && index < vm_get(vm, pool, POOL_LENGTH);
    uint64_t entry = pool + vm_place(vm, POOL_SIZEOF) + index * WORD;
    return is_there ? read_symbol(vm, vm_uint(vm, entry, WORD), out) : "";
}

/* A hidden class has its address appended, and a lambda's a serial number before that. */
static void spell_class(char *name) {
    static const char lambda[] = "$$Lambda";
    char *end = strstr(name, "+0x");
    if (end)
        *end = '\0';
    end = strstr(name, lambda);
    if (end && !end[strlen(lambda) + strspn(end + strlen(lambda), "$0123456789")])
        end[strlen(lambda)] = '\0';
    for (char *slash = name; (slash = strchr(slash, '/'));)
        *slash = '.';
}

static uint32_t take_signed(const Vm *vm, uint64_t *address) {
    uint32_t number = vm_take_number(vm, address);
    return number >> 1 ^ -(number & 1);
}

static int compare_ends(const void *a, const void *b) {
    uint32_t x = ((const LineRange *)a)->end, y = ((const LineRange *)b)->end;
    return (x > y) - (x < y);
}

/* The table follows the bytecodes. It says where lines start, in any order. */
static size_t read_lines(const Vm *vm, uint64_t table, uint32_t code_size, LineRange *lines) {
    size_t count = 0;
    LineRange row = {0};
    for (uint8_t pair; count < LINES_MAX && (pair = vm_uint(vm, table++, 1));) {
        row.end += pair == LONG_LINE_PAIR ? take_signed(vm, &table) : (uint32_t)pair >> 3;
        row.line += pair == LONG_LINE_PAIR ? take_signed(vm, &table) : pair & 7U;
        lines[count++] = row;
    }
    if (count == LINES_MAX)
        return 0;
    qsort(lines, count, sizeof *lines, compare_ends);
    for (size_t i = 0; i < count; i++)
        lines[i].end = i + 1 < count ? lines[i + 1].end : code_size;
    return count;
}

static Method *method_read(const Vm *vm, uint64_t address) {
    uint64_t body = vm_get(vm, address, METHOD_BODY), pool = vm_get(vm, body, BODY_POOL);
    uint64_t class = vm_get(vm, pool, POOL_CLASS);
    char class_name[NAME_PART_BYTES], text[NAME_PART_BYTES];
    const char *own_name = read_constant(vm, pool, vm_get(vm, body, BODY_NAME), text);
    if (!*read_symbol(vm, vm_get(vm, class, CLASS_NAME), class_name) || !*own_name)
        return NULL;

    char name[RUNTIME_NAME_MAX], file[RUNTIME_NAME_MAX] = "", file_text[NAME_PART_BYTES];
    const char *file_name = read_constant(
        vm, pool, vm_get(vm, pool, POOL_FILE) ?: vm_get(vm, class, CLASS_FILE), file_text);
    if (*file_name)
        snprintf(file, sizeof file, "%.*s%s", (int)(path_basename(class_name) - class_name),
                 class_name, file_name);
    spell_class(class_name);
    snprintf(name, sizeof name, "%s.%s", class_name, own_name);

    static LineRange lines[LINES_MAX];
    uint64_t bytecodes = body + vm_place(vm, BODY_SIZEOF);
    uint32_t code_size = vm_get(vm, body, BODY_CODE_SIZE);
    size_t count = vm_get(vm, body, BODY_FLAGS) & HAS_LINES
                       ? read_lines(vm, bytecodes + code_size, code_size, lines)
                       : 0;

    size_t name_size = strlen(name) + 1, file_size = strlen(file) + 1;
    size_t bytes = sizeof(Method) + count * sizeof *lines + name_size + file_size;
    Method *m = malloc(bytes);
    if (!m)
        return NULL;
    char *texts = (char *)(m->lines + count);
    *m = (Method){.epoch = reuse_lasting_epoch(vm, &vm->methods),
                  .asked_ns = vm->target->asked_ns,
                  .identity = hash_pair(hash_bytes(name, name_size), body),
                  .bytecodes = bytecodes,
                  .bytes = bytes,
                  .frame = {texts, texts + name_size, count ? lines[0].line : 0},
                  .line_count = count};
    memcpy(m->lines, lines, count * sizeof *lines);
    memcpy(mempcpy(texts, name, name_size), file, file_size);
    return m;
}

const Method *method_find(Vm *vm, uint64_t address) {
    Method *known = map_get(&vm->known_methods, address);
    if (known && (known->epoch == vm->methods.epoch || known->asked_ns == vm->target->asked_ns))
        return known;
    AUTO_FREE Method *m = method_read(vm, address);
    if (!m || map_put(&vm->known_methods, address, m) < 0)
        return NULL;
    vm->bytes += m->bytes - (known ? known->bytes : 0);
    free(known);
    return TAKE(m);
}

int method_resolve(Vm *vm, uint64_t address, Reply *reply) {
    const Method *m = method_find(vm, address);
    if (!m)
        return -ENOENT;
    RuntimeFrame frame = m->frame;
    frame.kind = FRAME_INTERPRETED;
    reply_add_frame(reply, &frame);
    buffer_append(&reply->data, &(MethodRecord){m->epoch, m->bytecodes}, sizeof(MethodRecord));
    buffer_append(&reply->data, m->lines, m->line_count * sizeof *m->lines);
    reply->since_ns = reuse_since_ns(vm, &vm->methods, address, m->identity);
    reply->until_ns = UINT64_MAX;
    return 0;
}
