#include "client/cli/sort_keys.h"

#include "common/base/text.h"

static const struct {
    const char *word;
    SortKey keys[2];
} sort_words[] = {
    {"process",
     {{SORT_PID, 0, DETAIL_PID, "pid"}, {SORT_TEXT, TASK_PROCESS, DETAIL_PROCESS, "process"}}},
    {"pid",
     {{SORT_PID, 0, DETAIL_PID, "pid"}, {SORT_TEXT, TASK_PROCESS, DETAIL_PROCESS, "process"}}},
    {"comm", {{SORT_TEXT, TASK_PROCESS, DETAIL_PROCESS, "process"}}},
    {"thread",
     {{SORT_TID, 0, DETAIL_THREAD, "tid"}, {SORT_TEXT, TASK_THREAD, DETAIL_THREAD, "thread"}}},
    {"unit", {{SORT_TEXT, TASK_UNIT, DETAIL_CGROUP, "unit"}}},
    {"cgroup", {{SORT_TEXT, TASK_CGROUP, DETAIL_CGROUP, "cgroup"}}},
    {"container", {{SORT_TEXT, TASK_CONTAINER, DETAIL_CGROUP, "container"}}},
    {"pod", {{SORT_TEXT, TASK_POD, DETAIL_CGROUP, "pod"}}},
    {"namespace", {{SORT_TEXT, TASK_NAMESPACE, DETAIL_CGROUP, "namespace"}}},
    {"host", {{SORT_TEXT, TASK_HOST, DETAIL_HOST, "host"}}},
    {"label", {{SORT_TEXT, TASK_LABELS, DETAIL_HOST, "labels"}}},
    {"cpu", {{SORT_CPU, 0, DETAIL_CPU, "cpu"}}},
    {"object", {{SORT_OBJECT, 0, DETAIL_STACKS, "object"}}},
    {"function",
     {{SORT_OBJECT, 0, DETAIL_STACKS, "object"}, {SORT_FUNCTION, 0, DETAIL_STACKS, "function"}}},
    {"line",
     {{SORT_LINE, 0, DETAIL_ADDRESSES, "line"}, {SORT_FUNCTION, 0, DETAIL_STACKS, "function"}}},
};

static int add_key(SortKeys *keys, const SortKey *key) {
    for (size_t i = 0; i < keys->count; i++)
        if (keys->items[i].kind == key->kind && text_equal(keys->items[i].name, key->name))
            return 0;
    if (keys->count == ARRAY_SIZE(keys->items))
        return usage_error("--sort: There are too many keys");
    keys->items[keys->count++] = *key;
    return 0;
}

static int add_word(SortKeys *keys, const char *word, int length) {
    static const char prefix[] = "label";
    int skipped = sizeof prefix; /* with the colon */
    if (length > skipped && strncasecmp(word, prefix, skipped - 1) == 0 &&
        strchr(":=.", word[skipped - 1])) {
        SortKey key = {SORT_LABEL, TASK_LABELS, DETAIL_HOST, ""};
        snprintf(key.name, sizeof key.name, "%.*s", length - skipped, word + skipped);
        return add_key(keys, &key);
    }
    for (size_t i = 0; i < ARRAY_SIZE(sort_words); i++) {
        if (strncasecmp(word, sort_words[i].word, length) != 0 || sort_words[i].word[length])
            continue;
        int r = add_key(keys, &sort_words[i].keys[0]);
        return r < 0 || !*sort_words[i].keys[1].name ? r : add_key(keys, &sort_words[i].keys[1]);
    }
    return usage_error("--sort: There is no key '%.*s'; there are process, comm, thread, unit, "
                       "cgroup, container, pod, namespace, host, label:KEY, cpu, object, function "
                       "and line",
                       length, word);
}

int sort_keys_parse(const Words *words, SortKeys *ret) {
    ret->count = 0;
    for (size_t i = 0; i < words->count; i++) {
        const char *word = words->items[i];
        do {
            word += strspn(word, ", ");
            int length = strcspn(word, ", "), r = add_word(ret, word, length);
            if (r < 0)
                return r;
            word += length;
        } while (word[strspn(word, ", ")]);
    }
    return 0;
}

unsigned sort_keys_detail(const SortKeys *keys) {
    unsigned detail = 0;
    for (size_t i = 0; i < keys->count; i++)
        detail |= keys->items[i].detail;
    return detail;
}

bool sort_keys_have(const SortKeys *keys, SortKind kind) {
    for (size_t i = 0; i < keys->count; i++)
        if (keys->items[i].kind == kind)
            return true;
    return false;
}

bool sort_keys_have_frames(const SortKeys *keys) {
    return sort_keys_have(keys, SORT_OBJECT) || sort_keys_have(keys, SORT_FUNCTION);
}
