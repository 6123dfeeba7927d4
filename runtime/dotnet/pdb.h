/* Files and lines from an assembly's portable PDB, which it embeds or has beside it. */
#pragma once

#include "common/base/map.h"
#include "runtime/dotnet/code.h"
#include "runtime/dotnet/metadata.h"

/* The PDB that has the image's ID, or NULL. `pdbs` keeps those of one process. It may set the
 * target's `companion_address`. */
const Metadata *dotnet_find_pdb(Target *t, Map *pdbs, Image image);
void dotnet_forget_pdbs(Map *pdbs);

/* If the method has a source, that replaces `file`, and the frame gets its `first_line`. It gets a
 * `line` only if all of the IL is from the same. */
void dotnet_find_line(const Metadata *pdb, uint32_t method_row, IlRange il, Buffer *file,
                      RuntimeFrame *frame);
