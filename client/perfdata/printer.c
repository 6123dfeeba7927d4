#include "client/perfdata/printer.h"

#include <inttypes.h>

#include "common/base/text.h"

/* Many readers of JSON keep numbers as doubles, so larger ones are written as strings. */
#define EXACT_NUMBER_MAX (1ULL << 53)

#define TEXT_BYTES_SHOWN 256

static void begin_value(FieldPrinter *p, const char *name, const char *suffix) {
    if (p->needs_separator)
        buffer_puts(&p->line, p->json ? "," : " ");
    p->needs_separator = true;
    if (p->in_list[p->depth])
        return;
    buffer_append(&p->line, "\"", p->json);
    buffer_puts(&p->line, name);
    buffer_puts(&p->line, suffix);
    buffer_puts(&p->line, p->json ? "\":" : "=");
}

static void print_number(FieldPrinter *p, uint64_t number, bool hex) {
    const char *quote = p->json && (hex || number >= EXACT_NUMBER_MAX) ? "\"" : "";
    buffer_printf(&p->line, hex ? "%s0x%" PRIx64 "%s" : "%s%" PRIu64 "%s", quote, number, quote);
}

static void print_bytes(FieldPrinter *p, const uint8_t *data, size_t size) {
    size_t shown = p->json ? size : MIN(size, TEXT_BYTES_SHOWN);

    buffer_append(&p->line, "\"", p->json);
    char *hex = buffer_extend(&p->line, 2 * shown + 1);
    if (hex) {
        text_hex(hex, data, shown);
        p->line.size--;
    }
    buffer_append(&p->line, "\"", p->json);
    if (shown < size)
        buffer_printf(&p->line, "...(%zu bytes)", size);
}

static void print_string(FieldPrinter *p, const FieldValue *value) {
    AUTO_FREE char *text = malloc(TEXT_ESCAPED_SIZE(value->size));

    p->line.failed |= !text;
    if (!text)
        return;
    text_escape_into(text, TEXT_ESCAPED_SIZE(value->size), (const char *)value->data, value->size,
                     p->json ? NULL : "\"");
    buffer_puts(&p->line, "\"");
    for (const char *rest = text; *rest;) {
        size_t plain = strcspn(rest, p->json ? "\"\\" : "");
        buffer_append(&p->line, rest, plain);
        rest += plain;
        if (*rest)
            buffer_printf(&p->line, "\\%c", *rest++);
    }
    buffer_puts(&p->line, "\"");
}

static void print_value(FieldVisitor *v, const Field *f, const FieldValue *value) {
    FieldPrinter *p = (FieldPrinter *)v;

    /* An item of a list needs an object around it, to have a place for its padding. */
    if (value->padding && p->json && p->in_list[p->depth]) {
        const Field wrapper = {.name = "", .kind = FIELD_GROUP};
        v->open(v, &wrapper);
        print_value(v, &(Field){.name = "text", .kind = FIELD_STRING}, value);
        v->close(v, &wrapper, value);
        return;
    }
    begin_value(p, f->name, "");
    if (f->kind == FIELD_NUMBER)
        print_number(p, value->number, f->flags & FIELD_HEX);
    else if (f->kind == FIELD_BYTES)
        print_bytes(p, value->data, value->size);
    else
        print_string(p, value);

    if (value->padding && p->json) {
        begin_value(p, f->name, "_padding");
        print_bytes(p, value->padding, value->padding_size);
    }
}

static void print_open(FieldVisitor *v, const Field *f) {
    FieldPrinter *p = (FieldPrinter *)v;

    begin_value(p, f->name, "");
    buffer_puts(&p->line, f->kind == FIELD_LIST ? "[" : "{");
    p->in_list[++p->depth] = f->kind == FIELD_LIST;
    p->needs_separator = false;
}

static void print_close(FieldVisitor *v, const Field *f, const FieldValue *value) {
    FieldPrinter *p = (FieldPrinter *)v;

    (void)value;
    buffer_puts(&p->line, f->kind == FIELD_LIST ? "]" : "}");
    p->depth--;
    p->needs_separator = true;
}

void field_printer_init(FieldPrinter *p, FILE *out, bool json) {
    *p = (FieldPrinter){
        .visitor = {.value = print_value, .open = print_open, .close = print_close},
        .out = out,
        .json = json,
    };
}

void field_printer_done(FieldPrinter *p) {
    buffer_done(&p->line);
}

void field_printer_begin(FieldPrinter *p, uint64_t offset, const char *name, uint32_t type) {
    buffer_clear(&p->line);
    if (p->json)
        buffer_puts(&p->line, "{\"type\":");
    else
        buffer_printf(&p->line, "%8" PRIu64 " ", offset);
    if (name)
        buffer_printf(&p->line, p->json ? "\"%s\"" : "%s", name);
    else
        buffer_printf(&p->line, p->json ? "%u" : "UNKNOWN type=%u", type);
    p->depth = 0;
    p->needs_separator = true;
}

int field_printer_end(FieldPrinter *p) {
    buffer_puts(&p->line, p->json ? "}\n" : "\n");
    if (p->line.failed)
        return -ENOMEM;
    return fwrite_unlocked(p->line.data, p->line.size, 1, p->out) == 1 ? 0 : -errno;
}
