/* A flame graph with no script, so that it shows wherever an image does. Its root is at the top,
 * or one deep stack would push all the rest off the first screen. */
#include <math.h>
#include <zlib.h>

#include "client/cli/grid.h"
#include "client/formats/caption.h"
#include "client/formats/formats.h"
#include "client/report/caveats.h"
#include "client/report/tree.h"
#include "common/base/text.h"

#define WIDTH 1200
#define MARGIN 10
#define ROW_HEIGHT 16
#define CHARACTER_WIDTH 6.7 /* of the monospace font, at 11 px */
#define FRAME_WIDTH_MIN 0.3
#define CAPTION_CHARACTERS 175

typedef struct Box {
    double x, width;
    double next_x; /* of its next child */
    unsigned depth;
} Box;

typedef struct Picture {
    FILE *out;
    Report *report;
    Tree tree;
    Box *boxes; /* by node; one that is not drawn has no width */
    unsigned depth;
    Buffer caption; /* lines */
    Buffer escaped;
} Picture;

static void picture_done(Picture *p) {
    tree_done(&p->tree);
    free(p->boxes);
    buffer_done(&p->caption);
    buffer_done(&p->escaped);
}

static size_t count_characters(const char *text) {
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

/* At most `limit` characters of it, as XML text. */
static void print_text(Picture *p, const char *name, size_t limit) {
    p->escaped.size = 0;
    text_escape(&p->escaped, name, NULL);
    const char *text = buffer_string(&p->escaped);
    bool is_cut = count_characters(text) > limit;
    for (size_t count = is_cut; *text; text++) {
        count += (*text & 0xc0) != 0x80;
        if (count > limit)
            break;
        if (strchr("<>&", *text))
            fputs(*text == '<' ? "&lt;" : *text == '>' ? "&gt;" : "&amp;", p->out);
        else
            fputc(*text, p->out);
    }
    fputs(is_cut ? "…" : "", p->out);
}

/* In a diff it is both sides together, so that what has gone still shows. */
static double size_of(const Picture *p, uint32_t id) {
    const TreeNode *node = tree_node(&p->tree, id);
    if (!p->report->is_diff)
        return (double)node->total[SIDE_AFTER].value;
    Change change = report_change(p->report, node->total);
    return change.before + change.after;
}

static void lay_out(Picture *p) {
    double all = size_of(p, 0);
    p->boxes[0] = (Box){MARGIN, all > 0 ? WIDTH - 2 * MARGIN : 0, MARGIN, 0};
    for (uint32_t id = all > 0 ? tree_next(&p->tree, 0, true) : 0; id;) {
        Box *parent = &p->boxes[tree_node(&p->tree, id)->parent];
        double width = size_of(p, id) / all * p->boxes[0].width;
        if (width >= FRAME_WIDTH_MIN) {
            p->boxes[id] = (Box){parent->next_x, width, parent->next_x, parent->depth + 1};
            p->depth = MAX(p->depth, parent->depth + 1);
        }
        parent->next_x += width;
        id = tree_next(&p->tree, id, width >= FRAME_WIDTH_MIN);
    }
}

/* Of a name, and the same in every run. */
static unsigned shade(const char *name, unsigned count) {
    return crc32(0, (const uint8_t *)name, strlen(name)) % count;
}

static void print_fill(Picture *p, const TreeNode *node, bool is_root) {
    static const unsigned hues[] = {
        [FRAME_KERNEL] = 208, [FRAME_JIT] = 140, [FRAME_INTERPRETED] = 110};
    const Symbols *symbols = &p->report->symbols;
    unsigned kind = is_root ? SYMBOL_PROCESS : symbol_row(symbols, node->symbol)->kind;
    if (kind == SYMBOL_MARK) {
        fputs("url(#mark)", p->out);
    } else if (p->report->is_diff) {
        Change c = report_change(p->report, node->total);
        double strength = c.is_noise ? 0 : fabs(c.after - c.before) / MAX(c.after, c.before);
        fprintf(p->out, "hsl(%u,%u%%,%.0f%%)", c.after > c.before ? 6 : 212, c.is_noise ? 0 : 85,
                88 - 22 * strength);
    } else if (kind == SYMBOL_PROCESS) {
        fputs("#d5d9e0", p->out);
    } else {
        bool is_native = kind == FRAME_NATIVE || kind == FRAME_INLINED;
        fprintf(p->out, "hsl(%u,%u%%,%u%%)",
                is_native ? 8 + 6 * shade(symbol_object(symbols, node->symbol), 8) : hues[kind],
                is_native ? 88 : 58,
                (kind == FRAME_INLINED ? 80 : 67) + shade(symbol_name(symbols, node->symbol), 9));
    }
}

static void print_figures(Picture *p, const TreeNode *node) {
    const View *v = &p->report->views[SIDE_AFTER];
    if (!p->report->is_diff) {
        Amount total = node->total[SIDE_AFTER];
        fprintf(p->out, " (%s samples, ", format_count(total.count).text);
        print_text(p, format_value(total.value, view_unit(v)).text, SIZE_MAX);
        fprintf(p->out, ", %.2f%%)", 100 * (double)total.value / (double)view_total(v).value);
        return;
    }
    Change c = report_change(p->report, node->total);
    bool shares = p->report->options->shares;
    const char *unit = shares                       ? "%"
                       : view_has_cores(v)          ? " cores"
                       : view_unit(v) == UNIT_BYTES ? " bytes a second"
                       : view_unit(v) == UNIT_COUNT ? " a second"
                                                    : " seconds a second";
    fprintf(p->out, " (%.3f to %.3f%s%s)", c.before * (shares ? 100 : 1),
            c.after * (shares ? 100 : 1), unit, c.is_noise ? ", within noise" : "");
}

static void print_frame(Picture *p, uint32_t id, unsigned top) {
    const TreeNode *node = tree_node(&p->tree, id);
    const Box *box = &p->boxes[id];
    const char *name = id ? symbol_name(&p->report->symbols, node->symbol) : "all";
    unsigned y = top + box->depth * ROW_HEIGHT;
    fputs("<g><title>", p->out);
    print_text(p, name, SIZE_MAX);
    print_figures(p, node);
    fprintf(p->out, "</title><rect x=\"%.2f\" y=\"%u\" width=\"%.2f\" height=\"%u\" fill=\"",
            box->x, y, box->width - (box->width > 2 ? 0.5 : 0), ROW_HEIGHT - 1);
    print_fill(p, node, id == 0);
    fputs("\"/>", p->out);
    if (box->width >= 3 * CHARACTER_WIDTH + 5) {
        fprintf(p->out, "<text x=\"%.2f\" y=\"%u\">", box->x + 3, y + ROW_HEIGHT - 5);
        print_text(p, name, (box->width - 5) / CHARACTER_WIDTH);
        fputs("</text>", p->out);
    }
    fputs("</g>\n", p->out);
}

/* Lines end with a NUL, because a name in one may hold a newline. */
static void end_line(Picture *p) {
    buffer_append(&p->caption, "", 1);
}

static void describe_side(Picture *p, size_t side, const char *prefix) {
    const View *v = &p->report->views[side];
    buffer_puts(&p->caption, prefix);
    caption_title(p->report, v, &p->caption);
    buffer_printf(&p->caption, ": %s samples", format_count(view_total(v).count).text);
    if (view_has_cores(v))
        buffer_printf(&p->caption, ", %s cores",
                      format_cores(view_rate(v, view_total(v).value)).text);
    end_line(p);
    size_t start = p->caption.size;
    describe_losses(v->result, &p->caption);
    for (size_t i = start; i < p->caption.size; i++)
        if (p->caption.data[i] == '\n')
            p->caption.data[i] = '\0';
}

static void write_caption(Picture *p) {
    caption_measure(&p->report->views[SIDE_AFTER], &p->caption);
    if (p->report->is_diff)
        buffer_puts(&p->caption, ": red grew, blue shrank, grey is within sampling noise");
    end_line(p);
    if (p->report->is_diff)
        describe_side(p, SIDE_BEFORE, "Before: ");
    describe_side(p, SIDE_AFTER, p->report->is_diff ? "After: " : "");
    if (p->report->why_empty) {
        buffer_puts(&p->caption, p->report->why_empty);
        end_line(p);
    }
}

int format_svg(FILE *out, Report *report) {
    AUTO(picture_done) Picture p = {.out = out, .report = report};
    int r = tree_build(&p.tree, report, (TreeShape){.by_process = true, .by_name = true});
    p.boxes = calloc(p.tree.nodes.count + 1, sizeof *p.boxes);
    write_caption(&p);
    if (r < 0 || !p.boxes || p.caption.failed)
        return -ENOMEM;
    lay_out(&p);

    const char *first = (const char *)p.caption.data, *end = first + p.caption.size;
    unsigned bottom = (p.depth + 2) * ROW_HEIGHT + MARGIN;
    for (const char *line = first; line < end; line += strlen(line) + 1)
        bottom += ROW_HEIGHT;
    fprintf(out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%u\" "
            "viewBox=\"0 0 %d %u\" font-family=\"monospace\" font-size=\"11\" fill=\"#1c1f26\">\n"
            "<defs><pattern id=\"mark\" width=\"6\" height=\"6\" patternUnits=\"userSpaceOnUse\" "
            "patternTransform=\"rotate(45)\"><path d=\"M0 0h6v6H0z\" fill=\"#f3e6f7\"/>"
            "<path d=\"M0 0h2v6H0z\" fill=\"#d3a4e0\"/></pattern></defs>\n"
            "<path d=\"M0 0h%dv%uH0z\" fill=\"#fff\"/>\n",
            WIDTH, bottom + MARGIN, WIDTH, bottom + MARGIN, WIDTH, bottom + MARGIN);
    unsigned y = MARGIN;
    for (const char *line = first; line < end; line += strlen(line) + 1) {
        fprintf(out, "<text x=\"%d\" y=\"%u\"%s>", MARGIN, y += ROW_HEIGHT,
                line == first ? " font-size=\"14\" font-weight=\"bold\"" : "");
        print_text(&p, line, CAPTION_CHARACTERS);
        fputs("</text>\n", out);
    }
    for (uint32_t id = 0; id < p.tree.nodes.count; id++)
        if (p.boxes[id].width > 0)
            print_frame(&p, id, y + ROW_HEIGHT);
    fputs("</svg>\n", out);
    return p.escaped.failed ? -ENOMEM : 0;
}
