/* Function names from symbol tables. */
#pragma once

#include "common/elf/builder.h"

typedef struct SymbolTable {
    Cursor symbols, names;
    unsigned word_size;
} SymbolTable;

/* The dynamic symbols, found by their section or else by PT_DYNAMIC. */
SymbolTable symbols_dynamic(const ElfFile *binary);

SymbolTable symbols_static(const ElfFile *file);

/* Finds a symbol that the file defines. */
bool symbols_find(const SymbolTable *table, const char *name, GElf_Sym *ret);

/* "" if there is no such symbol. */
const char *symbols_name(const SymbolTable *table, uint64_t number);

/* "" if it has none. */
const char *symbols_soname(const ElfFile *binary);

void symbols_add_dynamic(Builder *b);

/* Adds .symtab. `file` is the builder's binary or a debug file, and must outlive the builder. */
void symbols_add_static(Builder *b, const ElfFile *file);
