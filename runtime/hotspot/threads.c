/* A thread's whole name. The tables do not say where Java objects have their fields. But the kernel
 * has the name's start, so it is the first string of the Thread that starts so. That also proves
 * that the collector has not moved it meanwhile. */
#include <ctype.h>

#include "common/base/clock.h"
#include "runtime/hotspot/vm.h"

#define THREAD_BYTES_MAX 256
#define STRING_BYTES_MAX 32
#define ARRAY_LENGTH_OFFSET_MAX 16
#define NAME_BYTES_MAX 256
#define FIELD_ALIGNMENT 4
#define FAILURE_LASTS_NS (10 * NS_PER_SEC)
#define COLOR_SHIFT 12
#define OBJECT_IN_HANDLE_VERSION 16

/* Generational ZGC shifts a pointer to just above the one that it sets of four bits. */
static uint64_t uncolor(const Vm *vm, uint64_t pointer) {
    unsigned color = pointer >> COLOR_SHIFT & 0xf;
    bool is_address = !color || vm_read(vm, pointer, &(char){0}, 1);
    return is_address ? pointer : pointer >> (COLOR_SHIFT + ffs((int)color));
}

static uint64_t read_reference(const Vm *vm, uint64_t field) {
    if (!vm->layout->has_narrow_references)
        return field % WORD ? 0 : uncolor(vm, vm_uint(vm, field, WORD));
    uint64_t narrow = vm_uint(vm, field, sizeof(uint32_t));
    return narrow ? vm_get(vm, 0, VM_NARROW_BASE) + (narrow << vm_get(vm, 0, VM_NARROW_SHIFT) % 64)
                  : 0;
}

static bool decode(Cursor text, int32_t width, const char *start, Buffer *name) {
    if (!text.size || (isascii(*start) && *text.data != (uint8_t)*start))
        return false;
    buffer_clear(name);
    append_text(name, text, width);
    return strncmp(buffer_string(name), start, strlen(start)) == 0;
}

/* Up to JDK 8 it is an array of chars; later one of bytes, in Latin-1 or UTF-16. Its elements
 * follow its length, at once or at the next word. */
static bool read_array(const Vm *vm, uint64_t array, const char *start, Buffer *name) {
    for (uint64_t offset = WORD; offset <= ARRAY_LENGTH_OFFSET_MAX; offset += FIELD_ALIGNMENT) {
        uint64_t size = vm_uint(vm, array + offset, sizeof(int32_t)) << (vm->layout->version == 8);
        uint8_t bytes[NAME_BYTES_MAX + FIELD_ALIGNMENT];
        size = MIN(size, NAME_BYTES_MAX);
        vm_read(vm, array + offset + sizeof(int32_t), bytes, size + FIELD_ALIGNMENT);
        for (size_t gap = 0; gap <= (offset % WORD ? 0 : FIELD_ALIGNMENT); gap += FIELD_ALIGNMENT)
            for (int32_t width = 1; width <= 2; width++)
                if ((!gap || !cursor_u32(&(Cursor){bytes, gap})) &&
                    decode(cursor_make(bytes + gap, size), width, start, name))
                    return true;
    }
    return false;
}

static bool read_string(const Vm *vm, uint64_t string, const char *start, Buffer *name) {
    for (uint64_t offset = WORD; offset < STRING_BYTES_MAX; offset += FIELD_ALIGNMENT) {
        uint64_t array = read_reference(vm, string + offset);
        if (array && read_array(vm, array, start, name))
            return true;
    }
    return false;
}

int thread_name_resolve(const Vm *vm, const RuntimeQuery *query, Reply *reply) {
    char start[2 * sizeof *query->words + 1] = "";
    memcpy(start, &query->words[1], sizeof start - 1);
    uint64_t thread = vm_get(vm, query->words[0], THREAD_OBJECT);
    if (vm->layout->version >= OBJECT_IN_HANDLE_VERSION)
        thread = uncolor(vm, vm_uint(vm, thread, WORD));

    AUTO(buffer_done) Buffer name = {0};
    for (uint64_t offset = WORD; thread && offset < THREAD_BYTES_MAX; offset += FIELD_ALIGNMENT) {
        uint64_t string = read_reference(vm, thread + offset);
        if (string && read_string(vm, string, start, &name)) {
            reply_add_frame(reply, &(RuntimeFrame){buffer_string(&name), .kind = FRAME_JIT});
            return 0;
        }
    }
    reply->until_ns += FAILURE_LASTS_NS;
    return -ENOENT;
}
