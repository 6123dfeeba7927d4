#include "client/cli/grid.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <wchar.h>

#include "common/base/text.h"

#define GAP 2
#define NARROWEST 12 /* a column's least width after truncation */
/* Off a terminal nothing is cut, but a longer cell moves only its own row. */
#define ALIGNED_MAX 60

Look look_of(FILE *out) {
    Look look = {out, 0, "", "", "", "", ""};
    struct winsize size;
    if (ioctl(fileno(out), TIOCGWINSZ, &size) < 0)
        return look;
    const char *terminal = getenv("TERM"), *no_colour = getenv("NO_COLOR");
    if (terminal && !text_equal(terminal, "dumb") && !(no_colour && *no_colour))
        look = (Look){out, 0, "\033[1m", "\033[2m", "\033[31m", "\033[32m", "\033[0m"};
    look.width = size.ws_col;
    return look;
}

size_t text_fit(const char *text, unsigned *width) {
    size_t size = 0;
    unsigned used = 0;
    while (text[size]) {
        wchar_t c = L'?';
        int bytes = text[size] & 0x80 ? mbtowc(&c, text + size, 4) : 1, columns = wcwidth(c);
        columns = columns < 0 ? 1 : columns;
        if (used + columns > *width)
            break;
        used += columns;
        size += MAX(bytes, 1);
    }
    *width = used;
    return size;
}

unsigned print_name(FILE *out, const char *name, unsigned width) {
    AUTO(buffer_done) Buffer escaped = {0};
    text_escape(&escaped, name, NULL);
    const char *text = buffer_string(&escaped);
    unsigned used = width ? width : UINT_MAX / 2;
    size_t size = text_fit(text, &used);
    bool is_cut = text[size];
    if (is_cut) {
        used = width - 1;
        size = text_fit(text, &used);
    }
    if (out)
        fprintf(out, "%.*s%s", (int)size, text, is_cut ? "…" : "");
    return used + is_cut;
}

unsigned name_width(const char *name) {
    return print_name(NULL, name, 0);
}

void grid_done(Grid *g) {
    buffer_done(&g->cells);
    buffer_done(&g->styles);
    *g = (Grid){0};
}

void grid_cell(Grid *g, const char *text) {
    size_t column = g->cell_count % g->column_count;
    g->widths[column] = MAX(g->widths[column], name_width(text));
    g->is_used[column] |= *text && g->cell_count >= g->column_count;
    g->cell_count++;
    buffer_append(&g->cells, text, strlen(text) + 1);
    buffer_append(&g->styles, &(const char *){""}, sizeof(char *));
}

void grid_column(Grid *g, const char *title, Align align) {
    assert(g->column_count < GRID_COLUMNS_MAX && g->cell_count == g->column_count);
    char capitals[64] = {0};
    for (size_t i = 0; title[i] && i < sizeof capitals - 1; i++)
        capitals[i] = toupper((uint8_t)title[i]);
    g->aligns[g->column_count++] = align;
    grid_cell(g, capitals);
}

void grid_cellf(Grid *g, const char *format, ...) {
    AUTO_FREE char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0) {
        text = NULL;
        g->cells.failed = true;
    }
    va_end(arguments);
    grid_cell(g, text ? text : "");
}

void grid_style(Grid *g, const char *style) {
    if (!g->styles.failed)
        memcpy(g->styles.data + g->styles.size - sizeof style, &style, sizeof style);
}

/* Takes from the widest column of names until the table fits. */
static void shrink(Grid *g, unsigned width) {
    unsigned total = 0;
    for (size_t i = 0; i < g->column_count; i++) {
        g->widths[i] = MIN(g->widths[i], width ? width : ALIGNED_MAX);
        total += g->is_used[i] ? GAP + g->widths[i] : 0;
    }
    for (; width && total > width; total--) {
        unsigned *widest = NULL;
        for (size_t i = 0; i < g->column_count; i++)
            if (g->is_used[i] && g->aligns[i] == ALIGN_LEFT && g->widths[i] > NARROWEST &&
                (!widest || g->widths[i] > *widest))
                widest = &g->widths[i];
        if (!widest)
            return;
        --*widest;
    }
}

int grid_print(Grid *g, const Look *look) {
    if (g->cells.failed || g->styles.failed)
        return -ENOMEM;
    if (g->cell_count == g->column_count)
        return 0;
    shrink(g, look->width);
    const char *cell = (const char *)g->cells.data, **styles = (const char **)g->styles.data;
    int owed = 0; /* spaces, which are printed only if something follows */
    for (size_t i = 0; i < g->cell_count; i++, cell += strlen(cell) + 1) {
        size_t column = i % g->column_count;
        const char *style = i < g->column_count ? look->dim : styles[i];
        if (g->is_used[column]) {
            int spare = MAX((int)g->widths[column] - (int)name_width(cell), 0);
            owed += GAP + (g->aligns[column] == ALIGN_RIGHT ? spare : 0);
            if (*cell) {
                fprintf(look->out, "%*s%s", owed, "", style);
                print_name(look->out, cell, look->width ? g->widths[column] : 0);
                fputs(*style ? look->plain : "", look->out);
                owed = 0;
            }
            owed += g->aligns[column] == ALIGN_LEFT ? spare : 0;
        }
        if (column == g->column_count - 1) {
            fputc('\n', look->out);
            owed = 0;
        }
    }
    return 0;
}

ShortText format_count(uint64_t count) {
    char digits[24];
    ShortText out = {{0}};
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    for (int i = 0, size = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            out.text[size++] = ',';
        out.text[size++] = digits[i];
    }
    return out;
}

ShortText format_share(uint64_t part, uint64_t all) {
    ShortText out;
    double percent = all ? 100 * (double)part / (double)all : 0;
    /* Rounding must not turn "a few" into "none", nor "nearly all" into "all". */
    if (part < all)
        percent = MIN(percent, 99.9);
    snprintf(out.text, sizeof out.text, part && percent < 0.05 ? "<0.1%%" : "%.1f%%", percent);
    return out;
}

ShortText format_cores(double cores) {
    ShortText out;
    snprintf(out.text, sizeof out.text, cores > 0 && cores < 0.0005 ? "<0.001" : "%.3f", cores);
    return out;
}

ShortText format_value(uint64_t value, ValueUnit unit) {
    if (unit == UNIT_NANOSECONDS)
        return format_duration(value);
    return unit == UNIT_BYTES ? format_size(value) : format_count(value);
}
