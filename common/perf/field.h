/* A layout is a table of fields. The same table reads bytes, for a visitor, and writes them, from a
 * source. Decoding, encoding, dumping, packing and anonymizing are visitors and sources. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/cursor.h"
#include "common/base/log.h"

typedef enum FieldKind {
    FIELD_NUMBER, /* `size` bytes; a varint if that is 0 */
    FIELD_COUNT,  /* the length of the later field of the same name, so never shown */
    FIELD_STRING,
    FIELD_BYTES,
    FIELD_LIST,  /* of `fields[0]` */
    FIELD_GROUP, /* of `fields` */
} FieldKind;

/* How long a field is: in items for a list, otherwise in bytes. */
typedef enum FieldExtent {
    EXTENT_NATURAL, /* a string ends at its NUL, a group with its fields, a list with its tags */
    EXTENT_FIXED,   /* `size` */
    EXTENT_PREFIX,  /* a number of `size` bytes comes first */
    EXTENT_REST,
    EXTENT_SLOT,  /* the value of `slot` */
    EXTENT_BITS,  /* how many bits `slot` has set */
    EXTENT_INNER, /* the number that ends at its own eighth byte, and is `size` bytes wide */
} FieldExtent;

/* Values that decide the shape of later fields. */
typedef enum FieldSlot {
    SLOT_NONE,
    SLOT_SAMPLE_TYPE,
    SLOT_READ_FORMAT,
    SLOT_BRANCH_TYPE,
    SLOT_USER_REGS,
    SLOT_INTERRUPT_REGS,
    SLOT_MISC,
    SLOT_LENGTH,
    SLOT_VARIANT,
    SLOT_COUNT,
} FieldSlot;

enum {
    FIELD_HEX = 1 << 0,
    FIELD_OPTIONAL = 1 << 1,     /* older writers end before it */
    FIELD_RESERVED = 1 << 2,     /* shown only if it is not zero */
    FIELD_UNLESS = 1 << 3,       /* the condition is that no bit of `mask` is set */
    FIELD_EQUALS = 1 << 4,       /* the condition is that the slot equals `mask` */
    FIELD_UNTERMINATED = 1 << 5, /* a string without a NUL */
};

/* What a field may give away. */
typedef enum FieldRole {
    ROLE_DEFAULT, /* a number is harmless, a string is a name, bytes are secret */
    ROLE_PUBLIC,
    ROLE_SECRET,
    ROLE_PATH,
    ROLE_ADDRESS,
} FieldRole;

typedef struct Field Field;
struct Field {
    const char *name; /* NULL ends a table */
    const Field *fields;
    uint64_t mask;
    uint8_t when; /* FieldSlot: the field is there if the slot has a bit of `mask` */
    uint8_t kind, extent, size;
    uint8_t slot;  /* a number or a count is kept there; an extent comes from there */
    uint8_t align; /* a string is padded to a multiple of this */
    uint8_t tag;   /* protobuf: the field is there if this byte comes first */
    uint8_t flags, role;
    uint8_t fact;          /* PerfFact */
    uint16_t member;       /* 1 + its offset in PerfRecord */
    uint16_t count_member; /* the same for the length of bytes or of a list */
};

typedef struct FieldValue {
    uint64_t number;
    const uint8_t *data; /* of a list or a group: its encoded bytes, which a source may leave out */
    size_t size;
    size_t count;           /* of a list's items */
    const uint8_t *padding; /* after a string's NUL, if that is not the usual zeros */
    size_t padding_size;
    void *node; /* the source's own */
} FieldValue;

typedef struct FieldSlots {
    uint64_t value[SLOT_COUNT];
} FieldSlots;

static inline bool field_applies(const Field *f, const FieldSlots *slots) {
    if (f->when == SLOT_NONE)
        return true;
    if (f->flags & FIELD_EQUALS)
        return slots->value[f->when] == f->mask;
    return !(slots->value[f->when] & f->mask) == !!(f->flags & FIELD_UNLESS);
}

/* Bytes that follow the known fields of a table whose length is known. */
extern const Field field_extra[];

/* Any of the calls may be NULL. Values point into the bytes that are read. */
typedef struct FieldVisitor FieldVisitor;
struct FieldVisitor {
    void (*value)(FieldVisitor *v, const Field *f, const FieldValue *value);
    void (*open)(FieldVisitor *v, const Field *f);
    void (*close)(FieldVisitor *v, const Field *f, const FieldValue *value);
};

/* Reads all of `bytes`, and allocates nothing. Returns NULL, or the field that runs past the end.
 * The visitor may be NULL. */
const Field *fields_read(const Field *table, Cursor bytes, FieldSlots slots, FieldVisitor *visitor);

typedef struct FieldSource FieldSource;
struct FieldSource {
    /* Gives `f` of a group, or item `index` of a list (`index` is SIZE_MAX for a group). Returns 1,
     * 0 if there is none, or an error that `problem` explains. Bytes last until the next call. */
    int (*get)(FieldSource *s, const FieldValue *parent, size_t index, const Field *f,
               FieldValue *ret, Problem *problem);
};

/* Appends the fields of `group`, without field_extra. `problem` names the field. */
int fields_write(const Field *table, const FieldValue *group, FieldSlots slots, FieldSource *source,
                 Buffer *out, Problem *problem);
