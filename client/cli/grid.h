/* Tables and numbers for people. Cells are escaped here, so names can be passed as they are. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/units.h"
#include "common/profile/profile.h"

#define GRID_COLUMNS_MAX 32

/* How a stream can be written to. */
typedef struct Look {
    FILE *out;
    unsigned width;                               /* of the terminal; 0 for anything else */
    const char *bold, *dim, *red, *green, *plain; /* all "" without colour */
} Look;

Look look_of(FILE *out);

/* How many bytes of the escaped `text` fit into *width columns, which become those used. */
size_t text_fit(const char *text, unsigned *width);

/* Prints the escaped text, cut to `width` columns unless that is 0. Returns the columns used. */
unsigned print_name(FILE *out, const char *name, unsigned width);

/* The columns that print_name would use. */
unsigned name_width(const char *name);

typedef enum Align {
    ALIGN_LEFT,
    ALIGN_RIGHT,
} Align;

/* Declare the columns, then add cells row by row. A failed allocation shows when it is printed.
 * Works when zeroed. */
typedef struct Grid {
    size_t column_count, cell_count;
    Align aligns[GRID_COLUMNS_MAX];
    unsigned widths[GRID_COLUMNS_MAX];
    bool is_used[GRID_COLUMNS_MAX];
    Buffer cells;  /* each ended by a NUL */
    Buffer styles; /* a pointer for each cell */
} Grid;

void grid_done(Grid *g);

/* The title is shown in capitals. A column with nothing under its title is left out. */
void grid_column(Grid *g, const char *title, Align align);
void grid_cell(Grid *g, const char *text);
void grid_cellf(Grid *g, const char *format, ...) PRINTF_LIKE(2, 3);

/* Gives the last cell one of a Look's styles. */
void grid_style(Grid *g, const char *style);

/* On a terminal, long names are cut to fit. */
int grid_print(Grid *g, const Look *look);

ShortText format_count(uint64_t count);              /* "1,234,567" */
ShortText format_share(uint64_t part, uint64_t all); /* "12.3%" */
ShortText format_cores(double cores);                /* "1.840" */
ShortText format_value(uint64_t value, ValueUnit unit);
