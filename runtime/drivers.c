#include "runtime/driver.h"

#include "common/base/text.h"

#define DRIVER_OF(name) &name##_driver,
const RuntimeDriver *const runtime_drivers[RUNTIME_COUNT] = {RUNTIME_TABLE(DRIVER_OF)};

bool runtime_is_hinted(RuntimeId id, const char *path) {
    for (const char *const *hint = runtime_drivers[id]->file_hints; *hint; hint++)
        if (strstr(path_basename(path), *hint))
            return true;
    return false;
}

bool runtime_index_is_current(const IndexInfo *info, const char *path) {
    const IndexRuntime *claim = &info->runtime;
    if (claim->id != RUNTIME_FALLBACK)
        return claim->id < RUNTIME_COUNT && claim->version == runtime_drivers[claim->id]->version;
    for (RuntimeId id = claim->ids_tried; id < RUNTIME_COUNT; id++)
        if (runtime_is_hinted(id, path))
            return false;
    return true;
}

static bool is_listed(const char *list, const char *word, size_t length) {
    char padded[48];
    return snprintf(padded, sizeof padded, " %.*s ", (int)length, word) < (int)sizeof padded &&
           strstr(list, padded);
}

const RuntimeCommand *runtime_find_command(const char *executable) {
    const char *name = path_basename(executable);
    for (RuntimeId id = RUNTIME_COUNT; id-- > 0;)
        for (const RuntimeCommand *c = runtime_drivers[id]->commands; c && c->names; c++)
            if (is_listed(c->names, name, strcspn(name, "0123456789. ")))
                return c;
    return NULL;
}

static bool stands_alone(const RuntimeCommand *command, const char *option) {
    if (!command->plain_letters || strchr(option, '=') || text_after(option, "-X") ||
        text_after(option, "-D"))
        return true;
    if (option[1] == '-')
        return !is_listed(" --eval --print --command ", option, strlen(option));
    return option[1] && !option[1 + strspn(option + 1, command->plain_letters)];
}

/* An option that is not known ends the search. Its value may be a program, or hold secrets. */
const char *runtime_find_script(const RuntimeCommand *command, Cursor arguments) {
    cursor_string(&arguments);
    while (command->script_options && cursor_left(&arguments) > 0) {
        const char *word = cursor_string(&arguments);
        if (command->verb && text_equal(word, command->verb))
            continue;
        if (word[0] == '@') /* a file of arguments */
            break;
        if (word[0] != '-')
            return word;
        if (is_listed(command->script_options, word, strlen(word)))
            return cursor_string(&arguments);
        if (is_listed(command->valued_options, word, strlen(word)))
            cursor_string(&arguments);
        else if (!stands_alone(command, word))
            break;
    }
    return "";
}
