#include "common/perf/field.h"

const Field field_extra[] = {
    {.name = "extra", .kind = FIELD_BYTES, .extent = EXTENT_REST, .flags = FIELD_OPTIONAL},
    {0},
};

typedef struct Reading {
    FieldSlots slots;
    FieldVisitor visitor_of_nothing, *visitor;
    const Field *failed;
} Reading;

static void read_field(Reading *r, Cursor *c, const Field *f);

static uint64_t read_number(Cursor *c, size_t size) {
    return size ? cursor_uint(c, size) : cursor_varint(c);
}

static bool has_tag(const Cursor *c, uint8_t tag) {
    Cursor ahead = *c;
    return cursor_u8(&ahead) == tag;
}

static bool all_zero(const uint8_t *data, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (data[i])
            return false;
    return true;
}

static uint64_t read_extent(Reading *r, Cursor *c, const Field *f) {
    Cursor ahead = *c;

    switch (f->extent) {
    case EXTENT_FIXED:
        return f->size;
    case EXTENT_PREFIX:
        return read_number(c, f->size);
    case EXTENT_SLOT:
        return r->slots.value[f->slot];
    case EXTENT_BITS:
        return __builtin_popcountll(r->slots.value[f->slot]);
    case EXTENT_INNER:
        cursor_take(&ahead, sizeof(uint64_t) - f->size);
        return cursor_uint(&ahead, f->size);
    default:
        return cursor_left(c);
    }
}

static void read_string(Reading *r, Cursor *c, const Field *f, FieldValue *ret) {
    if (f->extent == EXTENT_NATURAL) {
        const char *text = cursor_string(c);
        *ret = (FieldValue){.data = (const uint8_t *)text, .size = strlen(text)};
        return;
    }
    Cursor area = cursor_slice(c, read_extent(r, c, f));
    *ret = (FieldValue){.data = area.data, .size = area.size};
    if (f->flags & FIELD_UNTERMINATED)
        return;

    ret->size = strlen(cursor_string(&area));
    if (area.failed) {
        ret->size = area.size;
        if (f->extent != EXTENT_FIXED)
            cursor_fail(c);
        return;
    }
    size_t left = cursor_left(&area);
    const uint8_t *padding = cursor_take(&area, left);
    bool usual_size = !f->align || area.size == roundup(ret->size + 1, f->align);
    if (!usual_size || !all_zero(padding, left)) {
        ret->padding = padding;
        ret->padding_size = left;
    }
}

static void read_table(Reading *r, Cursor *c, const Field *table) {
    for (const Field *f = table; f->name && !c->failed; f++) {
        if (!field_applies(f, &r->slots) || (f->tag && !has_tag(c, f->tag)))
            continue;
        if (!(f->flags & FIELD_OPTIONAL) || cursor_left(c) > 0)
            read_field(r, c, f);
    }
}

static bool has_item(const Cursor *c, const Field *list, uint64_t index, uint64_t count) {
    if (c->failed)
        return false;
    if (list->extent == EXTENT_NATURAL)
        return has_tag(c, list->fields->tag);
    return list->extent == EXTENT_REST ? cursor_left(c) > 0 : index < count;
}

static void read_container(Reading *r, Cursor *c, const Field *f) {
    uint64_t extent = read_extent(r, c, f);
    Cursor start = *c;
    FieldValue value = {0};

    if (r->visitor->open)
        r->visitor->open(r->visitor, f);
    if (f->kind == FIELD_LIST)
        for (; has_item(c, f, value.count, extent); value.count++)
            read_field(r, c, f->fields);
    else if (f->extent == EXTENT_NATURAL)
        read_table(r, c, f->fields);
    else {
        Cursor inner = cursor_slice(c, extent);
        read_table(r, &inner, f->fields);
        read_table(r, &inner, field_extra);
        if (inner.failed)
            cursor_fail(c);
    }
    value.size = c->position - start.position;
    value.data = cursor_take(&start, value.size);
    if (r->visitor->close && !c->failed)
        r->visitor->close(r->visitor, f, &value);
}

static void read_value(Reading *r, Cursor *c, const Field *f) {
    FieldValue value = {0};

    if (f->kind == FIELD_STRING)
        read_string(r, c, f, &value);
    else if (f->kind == FIELD_BYTES) {
        value.size = read_extent(r, c, f);
        value.data = cursor_take(c, value.size);
    } else
        r->slots.value[f->slot] = value.number = read_number(c, f->size);

    if (c->failed || f->kind == FIELD_COUNT || ((f->flags & FIELD_RESERVED) && value.number == 0))
        return;
    if (r->visitor->value)
        r->visitor->value(r->visitor, f, &value);
}

static void read_field(Reading *r, Cursor *c, const Field *f) {
    if (f->tag)
        cursor_u8(c);
    if (f->kind == FIELD_LIST || f->kind == FIELD_GROUP)
        read_container(r, c, f);
    else
        read_value(r, c, f);
    /* The outermost field is the one that a person can find. */
    if (c->failed)
        r->failed = f;
}

const Field *fields_read(const Field *table, Cursor bytes, FieldSlots slots,
                         FieldVisitor *visitor) {
    Reading r = {.slots = slots};

    r.visitor = visitor ?: &r.visitor_of_nothing;
    read_table(&r, &bytes, table);
    read_table(&r, &bytes, field_extra);
    return bytes.failed ? r.failed ?: table : NULL;
}
