/* The symbols by which perfd finds its way into an interpreter. */
#pragma once

#include "worker/elf/builder.h"

/* Sets the builder's interpreter and marks, if its binary has one. `files` are the binary and its
 * debug file, ended by NULL. */
void marks_add(Builder *b, const ElfFile *const *files);
