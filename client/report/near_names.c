#include "client/report/near_names.h"

#include "common/base/nearest.h"

static const struct {
    SelectorKey key;
    TaskText text;
} named_keys[] = {
    {SELECT_COMM, TASK_PROCESS},  {SELECT_COMM, TASK_THREAD},
    {SELECT_THREAD, TASK_THREAD}, {SELECT_UNIT, TASK_UNIT},
    {SELECT_CGROUP, TASK_CGROUP}, {SELECT_CONTAINER, TASK_CONTAINER},
    {SELECT_POD, TASK_POD},       {SELECT_NAMESPACE, TASK_NAMESPACE},
    {SELECT_HOST, TASK_HOST},     {SELECT_LABEL, TASK_LABELS},
};

static void offer_lines(NearNames *near, const char *text) {
    while (*text) {
        char line[sizeof near->items->text];
        int length = strcspn(text, "\n");
        snprintf(line, sizeof line, "%.*s", length, text);
        near_names_offer(near, line);
        text += length + (text[length] == '\n');
    }
}

/* Returns false if the term matches a task. */
static bool collect(SelectorTerm term, const Result *all, NearNames *near) {
    AUTO(selector_forget) Selector alone = {
        .terms = &term, .term_count = 1, .keys = 1U << term.key};
    for (uint32_t i = 0; i < all->tasks.count; i++) {
        TaskId task = ((const Sum *)table_row(&all->tasks, i))->task;
        if (selector_matches_task(&alone, all->profile, task))
            return false;
        for (size_t k = 0; k < ARRAY_SIZE(named_keys); k++)
            if (named_keys[k].key == term.key)
                offer_lines(near, profile_task_text(all->profile, task, named_keys[k].text));
    }
    return near->count;
}

void describe_near_names(const Selector *selector, const Result *all, Buffer *out) {
    for (const SelectorTerm *t = selector->terms; t < selector->terms + selector->term_count; t++) {
        NearNames near = {.typed = selector_term_text(t)};
        if (collect(*t, all, &near)) {
            buffer_printf(out, " No %s there is %s.", selector_key_names[t->key], near.typed);
            near_names_describe(&near, out);
            return;
        }
    }
}
