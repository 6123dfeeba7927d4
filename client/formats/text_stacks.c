/* The hottest whole stacks, call trees, and where stacks were cut. */
#include <float.h>

#include "client/formats/text.h"
#include "client/report/tree.h"

#define STACKS_SHOWN 3
#define OUTER_FRAMES_SHOWN 8
#define INNER_FRAMES_SHOWN 16
#define SHARED_FRAMES_MIN 5
#define NAME_WIDTH_MAX 60
#define STACK_INDENT 10
#define PAGE_WIDTH 100
#define CUTS_SHOWN 5
#define TREE_PERCENT 0.5

typedef struct Wrapper {
    const Look *look;
    unsigned width, used;
} Wrapper;

static void print_step(Wrapper *w, const char *name, const char *suffix, const char *style) {
    unsigned width = MIN(name_width(name), NAME_WIDTH_MAX) + name_width(suffix) + 3;
    if (w->used + width > w->width) {
        fprintf(w->look->out, "\n%*s", STACK_INDENT - 1, "");
        w->used = STACK_INDENT - 1;
    }
    fprintf(w->look->out, " %s>%s %s", w->look->dim, w->look->plain, style);
    print_name(w->look->out, name, NAME_WIDTH_MAX);
    fprintf(w->look->out, "%s%s", suffix, *style ? w->look->plain : "");
    w->used += width;
}

/* How many of the stack's outer frames the other one has too. */
static uint32_t shared_depth(const Profile *profile, const Stack *stack, const Sum *other) {
    Stack above;
    profile_stack(profile, other ? other->stack : STACK_COMPLETE, &above);
    uint32_t depth = 0;
    while (depth < MIN(stack->depth, above.depth) &&
           stack->frames[stack->depth - 1 - depth] == above.frames[above.depth - 1 - depth])
        depth++;
    return depth;
}

static void print_stack(const Look *look, const Report *report, const Sum *sum, const Sum *above) {
    const View *v = &report->views[SIDE_AFTER];
    Stack stack;
    profile_stack(v->result->profile, sum->stack, &stack);
    Wrapper w = {look, look->width ? look->width : PAGE_WIDTH, STACK_INDENT};
    fprintf(look->out, "%8s  ", format_share(sum->values[v->column], view_total(v).value).text);
    w.used += print_name(look->out, task_process_name(v->result->profile, sum->task), 0);
    if (stack.end != STACK_COMPLETE)
        print_step(&w, stack_end_mark(stack.end), "", look->red);

    uint32_t left = stack.depth, shared = shared_depth(v->result->profile, &stack, above);
    if (shared > SHARED_FRAMES_MIN) {
        print_step(&w, "(as above)", "", look->dim);
        left -= shared - 1;
    }
    for (uint32_t shown = 0; left > 0; left--, shown++) {
        if (shown == OUTER_FRAMES_SHOWN && left > INNER_FRAMES_SHOWN + 1) {
            print_step(&w, format_count(left - INNER_FRAMES_SHOWN).text, " more frames", look->dim);
            left = INNER_FRAMES_SHOWN;
        }
        SymbolId symbol = view_symbol(v, stack.frames[left - 1]);
        print_step(&w, symbol_name(&report->symbols, symbol),
                   symbol_suffix(&report->symbols, symbol), left == 1 ? look->bold : "");
    }
    fputc('\n', look->out);
}

int text_stacks(const Look *look, const Report *report) {
    const View *v = &report->views[SIDE_AFTER];
    const Sum *hottest[STACKS_SHOWN] = {0};
    for (uint32_t i = 0; i < v->result->sums.count; i++) {
        const Sum *sum = result_sum(v->result, i);
        if (sum->wall_ns == SUM_ABRIDGED)
            continue;
        for (size_t place = 0; place < STACKS_SHOWN && sum && sum->event == v->event; place++) {
            if (hottest[place] && hottest[place]->values[v->column] >= sum->values[v->column])
                continue;
            const Sum *displaced = hottest[place];
            hottest[place] = sum;
            sum = displaced;
        }
    }
    text_heading(look, "Hottest stacks");
    for (size_t i = 0; i < MIN(STACKS_SHOWN, text_row_limit(report, STACKS_SHOWN)) && hottest[i];
         i++)
        print_stack(look, report, hottest[i], i ? hottest[i - 1] : NULL);
    return 0;
}

typedef struct TreePrinter {
    const Look *look;
    const Report *report;
    Tree tree;
    bool is_inverted;
    double least_value;
    Buffer lines; /* the vertical lines to the left of a name */
} TreePrinter;

static void tree_printer_done(TreePrinter *p) {
    tree_done(&p->tree);
    buffer_done(&p->lines);
}

static bool is_shown(const TreePrinter *p, uint32_t id) {
    return id && tree_node(&p->tree, id)->rank >= p->least_value;
}

static void print_figures(const TreePrinter *p, const TreeNode *node) {
    const Report *report = p->report;
    FILE *out = p->look->out;
    if (report->is_diff) {
        Change change = report_change(report, node->total);
        fprintf(out, "%8s%c%8s%8s", text_difference(report, change).text,
                change.is_noise ? '~' : ' ', text_measure(report, change.before).text,
                text_measure(report, change.after).text);
        return;
    }
    uint64_t all = view_total(&report->views[SIDE_AFTER]).value,
             self = node->self[SIDE_AFTER].value;
    fprintf(out, "%8s", format_share(node->total[SIDE_AFTER].value, all).text);
    if (!p->is_inverted)
        fprintf(out, "%8s", self ? format_share(self, all).text : "");
}

static void print_node(TreePrinter *p, const TreeNode *node, const char *branch) {
    const Look *look = p->look;
    const Symbols *symbols = &p->report->symbols;
    print_figures(p, node);
    const char *lines = buffer_string(&p->lines);
    fprintf(look->out, "  %s%s%s%s", look->dim, lines, branch, look->plain);

    unsigned used = (p->report->is_diff ? 33 : 24) + name_width(lines);
    print_name(look->out, symbol_name(symbols, node->symbol),
               look->width ? MAX(look->width, used + 30) - used : 0);
    fprintf(look->out, "%s\n", symbol_suffix(symbols, node->symbol));
}

/* An only child stands straight below its parent, or long chains would run off the page. */
static void print_children(TreePrinter *p, uint32_t parent, uint32_t levels) {
    uint32_t first = tree_node(&p->tree, parent)->first_child;
    if (!levels || !is_shown(p, first))
        return;
    bool is_only = !is_shown(p, tree_node(&p->tree, first)->next_sibling);
    size_t size = p->lines.size;
    for (uint32_t id = first; is_shown(p, id); id = tree_node(&p->tree, id)->next_sibling) {
        const TreeNode *node = tree_node(&p->tree, id);
        bool is_last = !is_shown(p, node->next_sibling);
        if (parent == 0) {
            fputs(id == first ? "" : "\n", p->look->out);
            print_node(p, node, "");
            buffer_puts(&p->lines, " ");
        } else if (is_only) {
            print_node(p, node, p->is_inverted ? "< " : "> ");
        } else {
            print_node(p, node, is_last ? "└─ " : "├─ ");
            buffer_puts(&p->lines, is_last ? "   " : "│  ");
        }
        print_children(p, id, levels - 1);
        p->lines.size = size;
    }
}

int text_tree(const Look *look, Report *report) {
    const Options *o = report->options;
    AUTO(tree_printer_done)
    TreePrinter p = {look, report, .is_inverted = strcmp(o->tree, "callers") == 0,
                     .least_value = text_least_value(report, TREE_PERCENT)};
    uint32_t depth = o->depth ? MIN(o->depth, PROFILE_DEPTH_MAX + 1) : PROFILE_DEPTH_MAX + 1;
    TreeShape shape = {
        .by_process = !p.is_inverted,
        .inverted = p.is_inverted,
        .least_share = p.least_value / MAX((double)view_total(&report->views[SIDE_AFTER]).value, 1),
        .depth_limit = depth,
    };
    int r = tree_build(&p.tree, report, shape);
    if (r < 0)
        return r;
    if (report->is_diff) {
        Change all = report_change(report, tree_node(&p.tree, 0)->total);
        p.least_value = MAX(shape.least_share * MAX(all.before, all.after), DBL_MIN);
    }
    fprintf(look->out, "\n%s%s  %s%s\n", look->dim,
            report->is_diff ? "  CHANGE   BEFORE   AFTER"
            : p.is_inverted ? "   SHARE"
                            : "   TOTAL    SELF",
            p.is_inverted ? "FUNCTION, AND WHAT CALLS IT"
                          : "PROCESS OR FUNCTION, AND WHAT IT CALLS",
            look->plain);
    print_children(&p, 0, depth + shape.by_process);
    return p.lines.failed ? -ENOMEM : 0;
}

static const char *stack_end_explanation(StackEnd end) {
    static const char *const explanations[STACK_END_COUNT] = {
        [STACK_COPY_ENDED] = "deeper than the copied bytes",
        [STACK_TOO_DEEP] = "more frames than the limit",
        [STACK_NO_RULE] = "no unwind information there",
        [STACK_NO_MAPPING] = "an address in no known mapping",
        [STACK_NO_BINARY] = "the binary could not be read",
        [STACK_NOT_INDEXED] = "the binary was not indexed yet",
        [STACK_BAD_FRAME] = "an impossible frame",
        [STACK_LIBUNWIND_FAILED] = "libunwind failed or was busy",
        [STACK_JIT] = "generated code without frame pointers",
        [STACK_NO_USER_STACK] = "no user stack, as in exec or exit",
        [STACK_CALL_CHAIN] = "a recorded chain, which may end early",
        [STACK_NOT_SEEN] = "the stack was never sampled",
    };
    return end < STACK_END_COUNT && explanations[end] ? explanations[end] : "";
}

typedef struct Cut {
    uint32_t end;
    StringId path; /* of the outermost frame's object */
    Amount amount;
} Cut;

static int compare_cuts(const void *left, const void *right) {
    const Cut *a = left, *b = right;
    return a->amount.value != b->amount.value ? (a->amount.value > b->amount.value ? -1 : 1)
                                              : memcmp(a, b, sizeof *a);
}

static int count_ends(const View *v, Table *cuts, uint64_t *ret_complete, uint64_t *ret_joined) {
    const Profile *profile = v->result->profile;
    AUTO_FREE StackId *outermost = calloc(profile->nodes.count, sizeof *outermost);
    if (!outermost)
        return -ENOMEM;
    for (StackId id = STACK_ROOTS; id < profile->nodes.count; id++) {
        StackId parent = profile_node(profile, id)->parent;
        outermost[id] = parent < STACK_ROOTS ? id : outermost[parent];
    }
    for (uint32_t i = 0, id; i < v->result->sums.count; i++) {
        const Sum *sum = result_sum(v->result, i);
        if (sum->event != v->event)
            continue;
        Cut cut = {.end = sum->stack};
        if (sum->stack >= STACK_ROOTS) {
            const ProfileNode *node = profile_node(profile, outermost[sum->stack]);
            FunctionId function = profile_frame(profile, node->frame)->function;
            cut.end = node->parent;
            cut.path = profile_object(profile, profile_function(profile, function)->object)->path;
        }
        if (cut.end <= STACK_JOINED)
            *(cut.end == STACK_JOINED ? ret_joined : ret_complete) += sum->values[v->column];
        else if (table_intern(cuts, &cut, &id) >= 0)
            amount_add(&((Cut *)table_row(cuts, id))->amount, view_amount(v, sum));
        else
            return -ENOMEM;
    }
    return 0;
}

int text_cuts(const Look *look, const Report *report) {
    const View *v = &report->views[SIDE_AFTER];
    AUTO(table_done) Table cuts = TABLE_KEYED(Cut, amount);
    uint64_t all = view_total(v).value, complete = 0, joined = 0;
    int r = count_ends(v, &cuts, &complete, &joined);
    if (r < 0)
        return r;
    fprintf(look->out, "\nStacks: %s complete", format_share(complete, all).text);
    if (joined)
        fprintf(look->out, ", %s joined", format_share(joined, all).text);
    if (!cuts.count) {
        fputs(", none cut.\n", look->out);
        return 0;
    }
    fprintf(look->out, ", %s cut (truncated):\n", format_share(all - complete - joined, all).text);

    qsort(cuts.rows, cuts.count, sizeof(Cut), compare_cuts);
    AUTO(grid_done) Grid grid = {0};
    grid_column(&grid, "samples", ALIGN_RIGHT);
    grid_column(&grid, "share", ALIGN_RIGHT);
    grid_column(&grid, "cut in", ALIGN_LEFT);
    grid_column(&grid, "why", ALIGN_LEFT);
    for (uint32_t i = 0; i < MIN(cuts.count, text_row_limit(report, CUTS_SHOWN)); i++) {
        const Cut *cut = table_row(&cuts, i);
        grid_cell(&grid, format_count(cut->amount.count).text);
        grid_cell(&grid, format_share(cut->amount.value, all).text);
        grid_cell(&grid, cut->path ? profile_string(v->result->profile, cut->path) : "-");
        grid_cellf(&grid, "%s: %s", stack_end_names[cut->end], stack_end_explanation(cut->end));
    }
    return grid_print(&grid, look);
}
