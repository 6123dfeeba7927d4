#include "client/top/screen.h"

#include <curses.h>

#include "client/formats/text.h"
#include "common/base/text.h"

#define HEADING_ROWS 4
#define BAR_WIDTH 10
#define OBJECT_WIDTH 20

static SCREEN *terminal;

int screen_open(void) {
    terminal = newterm(NULL, stdout, stdin);
    if (!terminal)
        return log_error(-ENOTTY, "This terminal's type is unknown; set TERM, as in TERM=xterm");
    cbreak();
    noecho();
    nodelay(stdscr, true);
    keypad(stdscr, true);
    set_escdelay(25);
    curs_set(0);
    return 0;
}

void screen_close(void) {
    if (terminal) {
        endwin();
        delscreen(TAKE(terminal));
    }
}

Key screen_key(void) {
    static const struct {
        Key key;
        int codes[5];
    } bindings[] = {
        {PRESS_UP, {KEY_UP, 'k'}},
        {PRESS_DOWN, {KEY_DOWN, 'j'}},
        {PRESS_PAGE_UP, {KEY_PPAGE}},
        {PRESS_PAGE_DOWN, {KEY_NPAGE}},
        {PRESS_ENTER, {KEY_RIGHT, KEY_ENTER, '\n', '\r', 'l'}},
        {PRESS_BACK, {KEY_LEFT, KEY_BACKSPACE, '\033', '\177', 'h'}},
        {PRESS_PAUSE, {' ', 'p'}},
        {PRESS_SUM, {'s'}},
        {PRESS_QUIT, {'q', 'Q'}},
    };
    int code = getch();
    for (size_t i = 0; code > 0 && i < ARRAY_SIZE(bindings); i++)
        for (size_t k = 0; k < ARRAY_SIZE(bindings[i].codes); k++)
            if (bindings[i].codes[k] == code)
                return bindings[i].key;
    return code == ERR ? PRESS_NOTHING : PRESS_OTHER;
}

size_t screen_page_rows(void) {
    return MAX(LINES - HEADING_ROWS - 1, 1);
}

/* The text is escaped here, and cut at the screen's edge. */
static void put_line(int y, attr_t attributes, Buffer *raw) {
    AUTO(buffer_done) Buffer text = {0};
    text_escape(&text, buffer_string(raw), NULL);
    unsigned width = COLS;
    const char *line = buffer_string(&text);
    mvaddnstr(y, 0, line, text_fit(line, &width));
    mvchgat(y, 0, -1, attributes, 0, NULL);
    buffer_clear(raw);
}

static void describe_window(const Drill *d, const char *mode, Buffer *line) {
    const View *v = &d->report.views[SIDE_AFTER];
    const Result *result = v->result;
    uint64_t covered_ns = result_covered_ns(result, result->window);
    if (!covered_ns) {
        buffer_puts(line, "Waiting for the first samples");
        return;
    }
    buffer_printf(line, "%s  %s  %s %s in the last %s, %s samples", result->origin.host,
                  format_time_as(result->window.until, "%T").text, text_value(v, d->all.value).text,
                  text_value_title(v), format_duration(covered_ns / NS_PER_MS * NS_PER_MS).text,
                  format_count(d->all.count).text);
    if (result_lost_samples(result))
        buffer_printf(line, ", %s LOST", format_count(result_lost_samples(result)).text);
    buffer_printf(line, *mode ? "  [%s]" : "%s", mode);
}

static void describe_path(const Drill *d, Buffer *line) {
    static const char *const levels[] = {"Units", "Processes of ", "Functions of ", "Callers in "};
    buffer_puts(line, levels[drill_level(d)]);
    for (size_t i = 0; i < d->depth; i++) {
        const Choice *c = &d->path[i];
        const char *joint = i == 0 ? "" : i <= LEVEL_FUNCTIONS ? " > " : " < ";
        if (i > LEVEL_FUNCTIONS && i + 2 < d->depth)
            buffer_puts(line, i == LEVEL_CALLERS ? " < …" : "");
        else
            buffer_printf(line, "%s%s", joint, *c->name ? c->name : "(none)");
        if (i == LEVEL_PROCESSES && !c->is_all)
            buffer_printf(line, " (%s)", c->detail);
    }
}

static void append_bar(Buffer *line, double share) {
    static const char *const eighths[] = {" ", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
    int filled = (int)(share * BAR_WIDTH * 8 + 0.5);
    for (int i = 0; i < BAR_WIDTH; i++)
        buffer_puts(line, eighths[MIN(MAX(filled - 8 * i, 0), 8)]);
}

static void append_names(const Drill *d, const char *detail, const char *name, Buffer *line) {
    if (drill_level(d) == LEVEL_PROCESSES)
        buffer_printf(line, "%8s  ", detail);
    else if (drill_level(d) != LEVEL_UNITS)
        buffer_printf(line, "%-*.*s  ", OBJECT_WIDTH, OBJECT_WIDTH, detail);
    buffer_puts(line, *name ? name : "(none)");
}

static int describe_row(const Drill *d, size_t index, Buffer *line) {
    const TallyRow *row = drill_row(d, index);
    AUTO(choice_done) Choice names = {0};
    if (drill_describe_row(d, index, &names) < 0)
        return -ENOMEM;
    uint64_t self = row ? row->self[SIDE_AFTER].value : d->chosen.value;
    buffer_printf(line, "%8s %7s ", text_value(&d->report.views[SIDE_AFTER], self).text,
                  format_share(self, d->chosen.value).text);
    if (row && drill_level(d) == LEVEL_FUNCTIONS)
        buffer_printf(line, "%7s ",
                      format_share(row->total[SIDE_AFTER].value, d->chosen.value).text);
    append_bar(line, (double)self / MAX((double)d->chosen.value, 1));
    buffer_puts(line, " ");
    bool is_end = drill_level(d) == LEVEL_CALLERS && tally_symbol(&d->tally, row) == UINT32_MAX;
    append_names(d, names.detail, is_end ? "(the stack ends or was cut here)" : names.name, line);
    return 0;
}

static void describe_columns(const Drill *d, Buffer *line) {
    static const char *const names[] = {"UNIT", "PROCESS", "FUNCTION", "CALLER"};
    DrillLevel level = drill_level(d);
    buffer_printf(line, "%8s %s %*s ",
                  view_has_cores(&d->report.views[SIDE_AFTER]) ? "CORES" : "VALUE",
                  level == LEVEL_FUNCTIONS ? "   SELF   TOTAL" : "  SHARE", BAR_WIDTH, "");
    append_names(d, level == LEVEL_PROCESSES ? "PID" : "OBJECT", names[level], line);
}

int screen_draw(const Drill *d, size_t cursor, const char *mode) {
    AUTO(buffer_done) Buffer line = {0};
    erase();
    describe_window(d, mode, &line);
    put_line(0, A_NORMAL, &line);
    describe_path(d, &line);
    put_line(1, A_BOLD, &line);
    describe_columns(d, &line);
    put_line(HEADING_ROWS - 1, A_UNDERLINE, &line);

    size_t first = cursor - cursor % screen_page_rows();
    for (size_t i = first; i < MIN(drill_row_count(d), first + screen_page_rows()); i++) {
        if (describe_row(d, i, &line) < 0)
            return -ENOMEM;
        put_line(HEADING_ROWS + i - first, i == cursor ? A_REVERSE : A_NORMAL, &line);
    }
    buffer_puts(&line, "↑↓ choose   →/Enter open   ← back   Space pause   s sum up   q quit");
    put_line(LINES - 1, A_DIM, &line);
    refresh();
    return 0;
}
