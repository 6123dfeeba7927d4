/* WORKER_LINES: finds the source lines and inlined calls at some addresses of one binary.
 *
 * Descriptors: the output, the question, the file to read, and maybe its supplement (the file in
 * which dwz keeps what several debug files share). Strings end with NUL; numbers are varints.
 *
 * The question is the binary's build ID, then its ELF addresses as 64-bit integers, ascending.
 * The worker fails with -ESTALE if the file has another build ID. The output is a LinesAnswer and
 * what that says. */
#pragma once

typedef enum LinesAnswer {
    /* For each address a count of frames, then those from the innermost: name, file, line. All but
     * the last are inlined. */
    LINES_FOUND,
    LINES_STRIPPED,        /* the name in the file's .gnu_debuglink, or "" */
    LINES_NEED_SUPPLEMENT, /* its build ID and its path */
} LinesAnswer;

#define LINES_FRAMES_MAX 64
