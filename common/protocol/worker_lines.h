/* The tasks that read a binary's debug file for perfctl.
 *
 * Descriptors: the output, the question, and the file to read. The question starts with the
 * binary's build ID. Strings end with NUL; numbers are varints. The worker fails with -ESTALE if
 * the file has another build ID, and with -ENODATA if it is stripped. The text of that problem is
 * the name in its .gnu_debuglink, or "".
 *
 * WORKER_NAMES gives an index with the file's function symbols and no rules.
 *
 * WORKER_LINES finds the source lines and inlined calls at ELF addresses. They are the rest of the
 * question, as 64-bit integers, ascending. The output is a LinesAnswer and what that says. A fourth
 * descriptor has what an earlier answer asked for: the file in which dwz keeps what debug files
 * share, a .dwp file, or .dwo files, each after its size as a 64-bit integer, and padded to 8
 * bytes. */
#pragma once

typedef enum LinesAnswer {
    /* The paths of the .dwo files that it lacks, and "". Then for each address a count of frames,
     * and those from the innermost: name, file, line. All but the last are inlined. */
    LINES_FOUND,
    LINES_NEED_SUPPLEMENT, /* of dwz: its build ID and its path */
} LinesAnswer;

#define LINES_FRAMES_MAX 64
