#include <inttypes.h>

#include "common/base/text.h"
#include "common/perf/field.h"

typedef struct Writing {
    FieldSlots slots;
    FieldSource *source;
    Problem *problem;
} Writing;

static int write_field(Writing *w, const Field *f, const FieldValue *value, Buffer *out);

static int get(Writing *w, const FieldValue *parent, size_t index, const Field *f,
               FieldValue *ret) {
    *ret = (FieldValue){0};
    return w->source->get(w->source, parent, index, f, ret, w->problem);
}

static int write_number(Writing *w, const Field *f, uint64_t number, Buffer *out) {
    if (f->size > 0 && f->size < sizeof(number) && number >> (8 * f->size))
        return problem_set(w->problem, -ERANGE, "field \"%s\": %" PRIu64 " does not fit in %d bits",
                           f->name, number, 8 * f->size);
    if (f->size > 0)
        buffer_uint(out, number, f->size);
    else
        buffer_varint(out, number);
    return 0;
}

/* Writes a length that comes first, and checks one that was decided elsewhere. */
static int write_extent(Writing *w, const Field *f, uint64_t length, Buffer *out) {
    uint64_t wanted = length;

    if (f->extent == EXTENT_PREFIX)
        return write_number(w, f, length, out);
    if (f->extent == EXTENT_FIXED)
        wanted = f->size;
    else if (f->extent == EXTENT_SLOT)
        wanted = w->slots.value[f->slot];
    else if (f->extent == EXTENT_BITS)
        wanted = __builtin_popcountll(w->slots.value[f->slot]);
    if (length != wanted)
        return problem_set(w->problem, -EINVAL,
                           "field \"%s\" has %" PRIu64 " %s, and must have %" PRIu64, f->name,
                           length, f->kind == FIELD_LIST ? "items" : "bytes", wanted);
    return 0;
}

/* The old padding of a string that was edited may no longer fit. */
static bool padding_fits(const Field *f, const FieldValue *value) {
    size_t total = value->size + 1 + value->padding_size;

    if (!value->padding)
        return false;
    if (f->extent == EXTENT_FIXED)
        return total == f->size;
    return total % (f->align == sizeof(uint64_t) ? sizeof(uint64_t) : sizeof(uint32_t)) == 0;
}

static int write_string(Writing *w, const Field *f, const FieldValue *value, Buffer *out) {
    bool keep_padding = padding_fits(f, value);
    size_t total = roundup(value->size + 1, f->align ?: 1);

    if (value->size > 0 && memchr(value->data, 0, value->size))
        return problem_set(w->problem, -EINVAL, "field \"%s\" cannot hold a NUL", f->name);
    if (keep_padding)
        total = value->size + 1 + value->padding_size;
    else if (f->extent == EXTENT_FIXED)
        total = MAX(f->size, value->size);
    int r = write_extent(w, f, total, out);
    if (r < 0)
        return r;

    buffer_append(out, value->data, value->size);
    for (size_t i = value->size; i < total; i++)
        buffer_uint(out, keep_padding && i > value->size ? value->padding[i - value->size - 1] : 0,
                    1);
    return 0;
}

static int write_list(Writing *w, const Field *f, const FieldValue *list, Buffer *out) {
    int r = write_extent(w, f, list->count, out);

    if (list->data) {
        buffer_append(out, list->data, list->size);
        return r;
    }
    for (size_t i = 0; r >= 0 && i < list->count; i++) {
        Field named = *f->fields;
        FieldValue item;
        named.name = f->name;
        r = get(w, list, i, &named, &item);
        if (r >= 0)
            r = write_field(w, &named, &item, out);
    }
    return r;
}

static const Field *counted_by(const Field *count) {
    const Field *f = count + 1;
    while (!text_equal(f->name, count->name))
        f++;
    return f;
}

static int write_table(Writing *w, const Field *table, const FieldValue *group, Buffer *out) {
    for (const Field *f = table; f->name; f++) {
        const Field *asked = f->kind == FIELD_COUNT ? counted_by(f) : f;
        FieldValue value;

        if (!field_applies(f, &w->slots))
            continue;
        int r = get(w, group, SIZE_MAX, asked, &value);
        if (r == 0 && (f->tag || (f->flags & FIELD_OPTIONAL)))
            continue;
        if (r == 0 && !(f->flags & FIELD_RESERVED))
            return problem_set(w->problem, -EINVAL, "field \"%s\" is missing", f->name);
        if (f->kind == FIELD_COUNT)
            value.number = asked->kind == FIELD_LIST ? value.count : value.size;
        if (r >= 0)
            r = write_field(w, f, &value, out);
        if (r < 0)
            return r;
    }
    return 0;
}

static int write_group(Writing *w, const Field *f, const FieldValue *group, Buffer *out) {
    AUTO(buffer_done) Buffer inner = {0};
    int r = 0;

    if (group->data)
        buffer_append(&inner, group->data, group->size);
    else {
        r = write_table(w, f->fields, group, &inner);
        if (r >= 0 && f->extent != EXTENT_NATURAL)
            r = write_table(w, field_extra, group, &inner);
    }
    if (r >= 0)
        r = write_extent(w, f, inner.size, out);
    if (r < 0)
        return r;
    if (inner.failed)
        return problem_set(w->problem, -ENOMEM, "out of memory");
    if (f->extent != EXTENT_INNER) {
        buffer_append(out, inner.data, inner.size);
        return 0;
    }
    buffer_append(out, inner.data, sizeof(uint64_t) - f->size);
    r = write_number(w, f, inner.size, out);
    buffer_append(out, inner.data + sizeof(uint64_t), inner.size - sizeof(uint64_t));
    return r;
}

static int write_field(Writing *w, const Field *f, const FieldValue *value, Buffer *out) {
    if (f->tag)
        buffer_uint(out, f->tag, 1);
    if (f->kind == FIELD_NUMBER || f->kind == FIELD_COUNT) {
        w->slots.value[f->slot] = value->number;
        return write_number(w, f, value->number, out);
    }
    if (f->kind == FIELD_LIST)
        return write_list(w, f, value, out);
    if (f->kind == FIELD_GROUP)
        return write_group(w, f, value, out);
    if (f->kind == FIELD_STRING && !(f->flags & FIELD_UNTERMINATED))
        return write_string(w, f, value, out);

    int r = write_extent(w, f, value->size, out);
    buffer_append(out, value->data, value->size);
    return r;
}

int fields_write(const Field *table, const FieldValue *group, FieldSlots slots, FieldSource *source,
                 Buffer *out, Problem *problem) {
    Writing w = {.slots = slots, .source = source, .problem = problem};

    int r = write_table(&w, table, group, out);
    if (r >= 0 && out->failed)
        return problem_set(problem, -ENOMEM, "out of memory");
    return r;
}
