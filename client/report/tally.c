#include "client/report/tally.h"

#include <math.h>

#include "common/base/text.h"

#define NONE UINT32_MAX

/* What a frame gives. The texts are in the report's symbols. */
typedef struct Item {
    uint32_t symbol, line; /* NONE where no key asks for it */
    uint32_t object;
    uint32_t last_row; /* spares a lookup while the group stays the same */
} Item;

void tally_done(Tally *t) {
    string_pool_done(&t->groups);
    table_done(&t->items);
    table_done(&t->rows);
}

static void append_number(Buffer *out, uint32_t number, uint32_t unknown) {
    if (number != unknown)
        buffer_printf(out, "%u", number);
}

static void append_task_cell(const SortKey *key, const Profile *profile, const Sum *sum,
                             Buffer *out) {
    const ProfileTask *task = profile_task(profile, sum->task);
    const char *text = profile_string(profile, task->text[key->text]);
    if (key->kind == SORT_PID || key->kind == SORT_TID) {
        append_number(out, key->kind == SORT_PID ? task->pid : task->tid, PROFILE_UNKNOWN_ID);
    } else if (key->kind == SORT_CPU) {
        append_number(out, sum->cpu, SAMPLE_NO_CPU);
    } else if (key->kind == SORT_LABEL) {
        const char *value = labels_find(text, key->name, strlen(key->name));
        buffer_append(out, value ? value : "", value ? strcspn(value, "\n") : 0);
    } else if (key->kind == SORT_TEXT && key->text == TASK_LABELS) {
        for (; *text && !text_equal(text, "\n"); text++)
            buffer_append(out, *text == '\n' ? "," : text, 1);
    } else if (key->kind == SORT_TEXT && key->text == TASK_CONTAINER && !*text) {
        buffer_printf(out, "%.12s", profile_string(profile, task->text[TASK_CONTAINER_ID]));
    } else if (key->kind == SORT_TEXT) {
        buffer_puts(out, text);
    }
}

/* The state of one side's pass. */
typedef struct Counting {
    Tally *tally;
    size_t side;
    const View *view;
    uint32_t *items; /* by FrameId */
    Table groups;    /* of KnownGroup */
    Buffer cell, cells;
} Counting;

typedef struct KnownGroup {
    TaskId task;
    uint32_t cpu;
    uint32_t group;
} KnownGroup;

static void counting_done(Counting *c) {
    free(c->items);
    table_done(&c->groups);
    buffer_done(&c->cell);
    buffer_done(&c->cells);
}

static int find_group(Counting *c, const Sum *sum, uint32_t *ret) {
    uint32_t id;
    int r = table_intern(&c->groups, &(KnownGroup){sum->task, sum->cpu, 0}, &id);
    if (r < 0)
        return r;
    KnownGroup *known = table_row(&c->groups, id);
    if (r > 0) {
        buffer_clear(&c->cells);
        for (size_t i = 0; i < c->tally->keys.count; i++) {
            buffer_clear(&c->cell);
            append_task_cell(&c->tally->keys.items[i], c->view->result->profile, sum, &c->cell);
            text_escape(&c->cells, buffer_string(&c->cell), NULL);
            buffer_puts(&c->cells, "\n");
        }
        const char *cells = buffer_string(&c->cells);
        r = string_pool_intern(&c->tally->groups, cells, strlen(cells), &known->group);
    }
    *ret = known->group;
    return r;
}

static int find_item(Counting *c, FrameId id) {
    const Profile *profile = c->view->result->profile;
    Symbols *symbols = &c->tally->report->symbols;
    SymbolId symbol = view_symbol(c->view, id);
    Item item = {symbol, NONE, symbol_row(symbols, symbol)->object, NONE};
    if (!sort_keys_have(&c->tally->keys, SORT_FUNCTION))
        item.symbol = NONE;
    const ProfileFrame *frame = profile_frame(profile, id);
    if (frame->line && sort_keys_have(&c->tally->keys, SORT_LINE)) {
        const char *file =
            profile_string(profile, profile_function(profile, frame->function)->file);
        buffer_clear(&c->cell);
        buffer_printf(&c->cell, "%s:%u", path_basename(file), frame->line);
        const char *line = buffer_string(&c->cell);
        if (string_pool_intern(&symbols->strings, line, strlen(line), &item.line) < 0)
            return -ENOMEM;
    }
    return table_intern(&c->tally->items, &item, &c->items[id]);
}

static int credit(Counting *c, const Sum *sum, uint32_t group, uint32_t item_id, bool is_self) {
    Tally *t = c->tally;
    Item *item = table_row(&t->items, item_id);
    if ((item->last_row == NONE || tally_row(t, item->last_row)->group != group) &&
        table_intern(&t->rows, &(TallyRow){.group = group, .item = item_id}, &item->last_row) < 0)
        return -ENOMEM;
    TallyRow *row = tally_row(t, item->last_row);
    if (row->last_sum == sum)
        return 0;
    row->last_sum = sum;
    amount_add(&row->total[c->side], view_amount(c->view, sum));
    if (is_self)
        amount_add(&row->self[c->side], view_amount(c->view, sum));
    for (size_t i = 0; is_self && c->side == SIDE_AFTER && i < PROFILE_VALUES_MAX; i++)
        row->values[i] += sum->values[i];
    return 0;
}

static int count_sums(Counting *c, const Table *sums, bool have_self) {
    const Profile *profile = c->view->result->profile;
    bool has_frames = sort_keys_have_frames(&c->tally->keys);
    int r = 0;
    for (uint32_t i = 0; r >= 0 && i < sums->count; i++) {
        const Sum *sum = table_row(sums, i);
        if (sum->event != c->view->event)
            continue;
        uint32_t group = 0;
        r = find_group(c, sum, &group);
        StackId stack = has_frames ? sum->stack : STACK_COMPLETE;
        if (r >= 0 && stack < STACK_ROOTS)
            r = credit(c, sum, group, 0, true);
        for (; r >= 0 && stack >= STACK_ROOTS; stack = profile_node(profile, stack)->parent)
            r = credit(c, sum, group, c->items[profile_node(profile, stack)->frame],
                       have_self && stack == sum->stack);
    }
    return r;
}

static int count_side(Tally *t, size_t side) {
    const View *view = &t->report->views[side];
    const Profile *profile = view->result->profile;
    AUTO(counting_done)
    Counting c = {t, side, view, calloc(profile->frames.count + 1, sizeof *c.items),
                  .groups = TABLE_KEYED(KnownGroup, group)};
    bool has_frames = sort_keys_have_frames(&t->keys);
    int r = c.items ? 0 : -ENOMEM;
    for (FrameId id = 0; r >= 0 && has_frames && id < profile->frames.count; id++)
        r = find_item(&c, id);

    if (r >= 0)
        r = count_sums(&c, &view->result->sums, true);
    return r < 0 ? r : count_sums(&c, &view->result->passed, false);
}

static int compare_by_self(const void *left, const void *right) {
    const TallyRow *a = left, *b = right;
    if (a->self[SIDE_AFTER].value != b->self[SIDE_AFTER].value)
        return a->self[SIDE_AFTER].value > b->self[SIDE_AFTER].value ? -1 : 1;
    if (a->total[SIDE_AFTER].value != b->total[SIDE_AFTER].value)
        return a->total[SIDE_AFTER].value > b->total[SIDE_AFTER].value ? -1 : 1;
    if (a->item != b->item)
        return a->item < b->item ? -1 : 1;
    return (a->group > b->group) - (a->group < b->group);
}

int tally_build(Tally *t, Report *report, const Words *keys) {
    *t = (Tally){.report = report,
                 .items = TABLE_KEYED(Item, last_row),
                 .rows = TABLE_KEYED(TallyRow, self)};
    int r = sort_keys_parse(keys, &t->keys);
    if (r >= 0)
        r = table_append(&t->items, &(Item){NONE, NONE, NONE, NONE}); /* of an empty stack */
    for (size_t side = 0; r >= 0 && side < report_side_count(report); side++)
        r = count_side(t, side);
    if (r >= 0 && t->rows.count)
        qsort(t->rows.rows, t->rows.count, sizeof(TallyRow), compare_by_self);
    return r;
}

static int compare_by_rank(const void *left, const void *right) {
    const TallyRow *a = left, *b = right;
    return a->rank != b->rank ? (a->rank > b->rank ? -1 : 1) : compare_by_self(a, b);
}

void tally_sort(Tally *t, double (*rank)(const Tally *t, const TallyRow *row)) {
    for (uint32_t i = 0; i < t->rows.count; i++)
        tally_row(t, i)->rank = rank(t, tally_row(t, i));
    if (t->rows.count)
        qsort(t->rows.rows, t->rows.count, sizeof(TallyRow), compare_by_rank);
}

int tally_build_by(Tally *t, Report *report, const char *keys) {
    return tally_build(t, report, &(Words){&keys, 1, 1});
}

static double rank_by_change(const Tally *t, const TallyRow *row) {
    Change change = report_change(t->report, row->self);
    if (change.is_noise)
        return -1 / (1 + MAX(change.before, change.after));
    return fabs(change.after - change.before);
}

int tally_build_as_asked(Tally *t, Report *report) {
    const Words *keys = &report->options->sort;
    int r = keys->count ? tally_build(t, report, keys) : tally_build_by(t, report, "function");
    if (r >= 0 && report->is_diff)
        tally_sort(t, rank_by_change);
    return r;
}

SymbolId tally_symbol(const Tally *t, const TallyRow *row) {
    return ((const Item *)table_row(&t->items, row->item))->symbol;
}

const char *tally_cell(const Tally *t, const TallyRow *row, size_t key, Buffer *out) {
    const Symbols *symbols = &t->report->symbols;
    const Item *item = table_row(&t->items, row->item);
    SortKind kind = t->keys.items[key].kind;
    buffer_clear(out);
    if (kind == SORT_FUNCTION) {
        buffer_puts(out, item->symbol == NONE ? "[no stack]" : symbol_name(symbols, item->symbol));
    } else if (kind == SORT_OBJECT || kind == SORT_LINE) {
        uint32_t text = kind == SORT_OBJECT ? item->object : item->line;
        buffer_puts(out, text == NONE ? "" : string_pool_get(&symbols->strings, text));
    } else {
        const char *cell = string_pool_get(&t->groups, row->group);
        for (size_t i = 0; i < key; i++)
            cell += strcspn(cell, "\n") + 1;
        AUTO_FREE char *escaped = strndup(cell, strcspn(cell, "\n"));
        text_unescape(out, escaped ? escaped : "");
    }
    return buffer_string(out);
}
