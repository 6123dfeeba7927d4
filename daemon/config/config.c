#include "daemon/config/config.h"

#include <ctype.h>
#include <ini.h>

#include "common/base/file.h"
#include "common/base/nearest.h"
#include "common/base/text.h"
#include "common/profile/batch.h"
#include "daemon/config/config_keys.h"

#define FILE_BYTES_MAX MIB
#define LINE_BYTES_MAX 4096
#define LABELS_MAX 20
#define KERNEL_STACK_COPY_MAX 65528

typedef struct Loader {
    Config config;
    unsigned cpu_count;
    const char *path;
    TriggerConfig *trigger; /* whose section is being read, or NULL */
    const char *unread;     /* the rest of the file */
    int line;
    int error;
    Problem problem; /* without its place */
} Loader;

/* Cuts spaces, and then a pair of quotes, from both ends. */
static char *trim(char *text) {
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length > 0 && isspace((uint8_t)text[length - 1]))
        length--;
    bool is_quoted = length >= 2 && strchr("\"'", *text) && text[length - 1] == *text;
    text[length - is_quoted] = '\0';
    return text + is_quoted;
}

static int check_label(const char *name, const char *value, Problem *problem) {
    static const char legal[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    if (!*name || name[strspn(name, legal)] || isdigit((uint8_t)*name) || text_after(name, "__"))
        return problem_set(
            problem, -EINVAL,
            "bad label name '%s': use letters, digits and _, and start with a letter", name);
    return strchr(value, '\n') ? problem_set(problem, -EINVAL, "label %s has a line break", name)
                               : 0;
}

/* Keeps the lines sorted by name. An empty value removes the label. */
static int set_label(Config *c, const char *name, const char *value, Problem *problem) {
    int r = check_label(name, value, problem);
    if (r < 0)
        return r;
    const char *line = c->labels, *rest = line;
    for (size_t length = strlen(name); *line; rest = line = strchr(line, '\n') + 1) {
        size_t other = strcspn(line, "=");
        int order = strncmp(line, name, MIN(length, other));
        if (!order && other == length)
            rest = strchr(line, '\n') + 1;
        if (order ? order > 0 : other >= length)
            break;
    }
    AUTO(buffer_done) Buffer labels = {0};
    buffer_append(&labels, c->labels, line - c->labels);
    if (*value)
        buffer_printf(&labels, "%s=%s\n", name, value);
    buffer_puts(&labels, rest);
    if (labels.failed)
        return problem_set(problem, -ENOMEM, "out of memory");

    size_t count = 0;
    for (const char *p = buffer_string(&labels); *p; p++)
        count += *p == '\n';
    if (count > LABELS_MAX || labels.size >= sizeof((Origin *)0)->labels)
        return problem_set(problem, -EINVAL, "label %s is past the limit of %d labels, 4K in all",
                           name, LABELS_MAX);
    free(c->labels);
    c->labels = (char *)TAKE(labels.data);
    return 0;
}

static int explain_unknown(const char *section, const char *name, Problem *problem) {
    Nearest near_section = {.typed = section}, near_key = {.typed = name};
    const ConfigKey *meant = NULL;
    nearest_offer(&near_section, "Labels");
    nearest_offer(&near_section, "Trigger NAME");
    for (const ConfigKey *key = config_keys; key->name; key++) {
        nearest_offer(&near_section, key->section);
        if (nearest_offer(&near_key, key->name))
            meant = key;
    }
    if (*section && (!near_section.best || near_section.distance))
        return near_section.best
                   ? problem_set(problem, -EINVAL,
                                 "%s is in unknown section [%s]; did you mean [%s]?", name, section,
                                 near_section.best)
                   : problem_set(problem, -EINVAL,
                                 "%s is in unknown section [%s]; see perfd.conf(5)", name, section);
    if (!meant)
        return problem_set(problem, -EINVAL, "unknown key %s; see perfd.conf(5)", name);
    if (!near_key.distance)
        return problem_set(problem, -EINVAL, "%s belongs in the section [%s]", name,
                           meant->section);
    return problem_set(problem, -EINVAL, "unknown key %s; did you mean %s in [%s]?", name,
                       meant->name, meant->section);
}

static int assign(Loader *l, const char *section, const char *name, const char *value) {
    if (trigger_is_section(section)) {
        ConfigPlace place = {l->path, l->line};
        int r = trigger_list_enter(&l->config.triggers, section, place, &l->trigger, &l->problem);
        if (r >= 0)
            trigger_config_set(l->trigger, name, value, place);
        return r;
    }
    if (strcasecmp(section, "Labels") == 0)
        return set_label(&l->config, name, value, &l->problem);
    for (const ConfigKey *key = config_keys; key->name; key++) {
        if (strcasecmp(section, key->section) != 0 || strcasecmp(name, key->name) != 0)
            continue;
        Problem why;
        int r = config_key_set(key, &l->config, value, l->cpu_count, &why);
        return r < 0 ? problem_set(&l->problem, r, "bad value '%.100s' for %s: %s", value,
                                   key->name, why.text)
                     : 0;
    }
    return explain_unknown(section, name, &l->problem);
}

static int on_assignment(void *userdata, const char *section, const char *name, const char *value) {
    Loader *l = userdata;
    char section_copy[LINE_BYTES_MAX], value_copy[LINE_BYTES_MAX];
    snprintf(section_copy, sizeof section_copy, "%s", section);
    snprintf(value_copy, sizeof value_copy, "%s", value);
    l->error = assign(l, trim(section_copy), name, trim(value_copy));
    return l->error == 0;
}

/* inih reports no section that is empty, and gives up the whole file for a line that it cannot
 * read. A trigger needs no keys, and its mistakes are its own. */
static void watch_triggers(Loader *l, char *line) {
    ConfigPlace place = {l->path, l->line};
    const char *text = text_after(line, "\xef\xbb\xbf") ?: line;
    if (*text == '[') {
        char copy[LINE_BYTES_MAX];
        snprintf(copy, sizeof copy, "%.*s", (int)strcspn(text + 1, "]"), text + 1);
        const char *section = trim(copy);
        l->trigger = NULL;
        if (trigger_is_section(section))
            l->error =
                trigger_list_enter(&l->config.triggers, section, place, &l->trigger, &l->problem);
    } else if (l->trigger && !strchr("#;", *text) && !strpbrk(text, "=:")) {
        trigger_config_refuse(l->trigger, place, "expected Key=value, not '%.100s'", text);
        *line = '\0';
    }
}

/* Hands inih one line. It gets no indentation, which it would take to continue the line before. */
static char *read_line(char *out, int size, void *userdata) {
    Loader *l = userdata;
    if (!*l->unread || l->error)
        return NULL;
    l->line++;
    const char *line = l->unread + strspn(l->unread, " \t");
    size_t length = strcspn(line, "\r\n");
    if (length >= (size_t)size) {
        l->error = problem_set(&l->problem, -EINVAL, "the line is over %d bytes long", size - 1);
        return NULL;
    }
    snprintf(out, size, "%.*s", (int)length, line);
    watch_triggers(l, out);
    l->unread = line + length + (line[length] == '\r');
    l->unread += *l->unread == '\n';
    return out;
}

static const char *find_line(const char *text, int number) {
    for (; number > 1 && strchr(text, '\n'); number--)
        text = strchr(text, '\n') + 1;
    return text;
}

static int load_file(Loader *l, const char *given_path, Problem *problem) {
    const char *path = l->path = given_path ? given_path : CONFIG_DEFAULT_PATH;
    AUTO(buffer_done) Buffer file = {0};
    int r = file_read(AT_FDCWD, path, FILE_BYTES_MAX, &file);
    if (r == -ENOENT && !given_path)
        return 0;
    if (r < 0)
        return problem_set(problem, r, "Cannot read %s: %s", path, strerror(-r));
    const char *text = l->unread = buffer_string(&file);
    if (strlen(text) != file.size)
        return problem_set(problem, -EINVAL,
                           "%s has NUL bytes, as UTF-16 does; save it as UTF-8 text", path);

    ini_max_line = LINE_BYTES_MAX;
    ini_inline_comment_prefixes = "#;";
    int bad_line = ini_parse_stream(read_line, l, on_assignment, l);
    if (l->error && (!bad_line || bad_line == l->line))
        return problem_set(problem, l->error, "%s:%d: %s", path, l->line, l->problem.text);
    if (!bad_line)
        return 0;
    const char *line = find_line(text, bad_line);
    return problem_set(problem, -EINVAL, "%s:%d: expected Key=value or [Section], not '%.*s'", path,
                       bad_line, (int)MIN(strcspn(line, "\r\n"), 100), line);
}

static int load_override(Loader *l, const char *text, Problem *problem) {
    AUTO_FREE char *section = strdup(text);
    if (!section)
        return problem_set(problem, -ENOMEM, "Out of memory");
    char *value = section, *name = strsep(&value, "=");
    strsep(&name, ".");
    if (!name || !value)
        return problem_set(problem, -EINVAL,
                           "--set %s: expected Section.Key=value, such as Sampling.Frequency=99",
                           text);
    int r = assign(l, trim(section), trim(name), trim(value));
    return r < 0 ? problem_set(problem, r, "On the command line: %s", l->problem.text) : 0;
}

int config_load(const ConfigSource *source, Config *ret, Problem *problem) {
    Loader l = {.config.labels = strdup(""), .cpu_count = source->cpu_count};
    int r = l.config.labels ? 0 : problem_set(problem, -ENOMEM, "Out of memory");
    for (const ConfigKey *key = config_keys; r >= 0 && key->name; key++)
        r = config_key_set(key, &l.config, "", l.cpu_count, problem);
    if (r >= 0)
        r = load_file(&l, source->path, problem);
    l.line = 0;
    for (size_t i = 0; r >= 0 && i < source->override_count; i++)
        r = load_override(&l, source->overrides[i], problem);
    if (r < 0) {
        config_done(&l.config);
        return r;
    }
    l.config.stack_bytes = MIN(l.config.stack_bytes, KERNEL_STACK_COPY_MAX) / 8 * 8;
    trigger_list_check(&l.config.triggers, l.path, l.config.capture_frequency_hz,
                       l.config.capture_ns);
    *ret = l.config;
    return 0;
}

void config_done(Config *c) {
    for (const ConfigKey *key = config_keys; key->name; key++)
        config_key_clear(key, c);
    free(c->labels);
    trigger_list_done(&c->triggers);
    *c = (Config){0};
}
