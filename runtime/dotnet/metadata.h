/* ECMA-335 metadata: that of an assembly, as it lies in a process's memory, and that of a PDB. */
#pragma once

#include "runtime/decoder.h"

typedef struct Image {
    uint64_t base;
    bool is_mapped; /* by its sections; otherwise it is a copy of the file */
} Image;

typedef enum PeDirectory {
    PE_DIRECTORY_DEBUG = 6,
    PE_DIRECTORY_CLR = 14,
} PeDirectory;

uint64_t dotnet_image_address(const Target *t, Image image, uint32_t rva);
uint64_t dotnet_find_directory(const Target *t, Image image, PeDirectory which, uint32_t *ret_size);

/* Of 1 to 4 bytes; 0 if they cannot be read. */
uint32_t dotnet_peek_uint(const Target *t, uint64_t address, size_t size);

/* Appends "Namespace.Outer+Inner.Method", and the module's file name. False unless the method is
 * one of that type's. */
bool dotnet_name_method(const Target *t, Image image, uint32_t type_row, uint32_t method_row,
                        Buffer *name, Buffer *file);

/* Appends a string that is ended by NUL, cut at RUNTIME_NAME_MAX. Returns its length. */
size_t dotnet_append_string(const Target *t, uint64_t address, Buffer *out);

typedef struct Metadata Metadata;

typedef struct PdbId {
    uint8_t guid[16];
    uint32_t stamp;
} PdbId;

/* NULL unless the file is a portable PDB with that ID. The caller frees it, and keeps the file. */
Metadata *dotnet_open_pdb(Cursor file, PdbId id);

/* These give a PDB's blobs, which are empty if they are not there. */
Cursor dotnet_blob(const Metadata *pdb, uint32_t offset);
Cursor dotnet_document_name(const Metadata *pdb, uint32_t document);
Cursor dotnet_sequence_points(const Metadata *pdb, uint32_t method_row, uint32_t *ret_document);

/* A compressed integer, as blobs have them. */
uint32_t dotnet_take_number(Cursor *c);
