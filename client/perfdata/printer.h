/* Prints fields as they are visited: one JSON object, or one line of text, for each record. */
#pragma once

#include "common/perf/field.h"

#define PRINTER_DEPTH_MAX 16

typedef struct FieldPrinter {
    FieldVisitor visitor;
    FILE *out;
    bool json;
    bool needs_separator;
    unsigned depth;
    bool in_list[PRINTER_DEPTH_MAX];
    Buffer line;
} FieldPrinter;

void field_printer_init(FieldPrinter *p, FILE *out, bool json);
void field_printer_done(FieldPrinter *p);

/* `name` is NULL for a type that has only its number. Text also shows the position in the file. */
void field_printer_begin(FieldPrinter *p, uint64_t offset, const char *name, uint32_t type);
int field_printer_end(FieldPrinter *p);
