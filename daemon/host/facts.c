/* Who a running process is, and what it runs. */
#include "daemon/host/host_live.h"

#include <ctype.h>

#include "common/base/cursor.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "daemon/host/procfs.h"

#define ARGUMENTS_MAX (128 * KIB)
#define KERNEL_THREAD_DAEMON 2

/* Options are listed between spaces. What follows a `code` option is a program, not a name, and
 * may hold secrets; so may the value of an option, which is why an unknown one ends the search. */
typedef struct Interpreter {
    const char *names;
    const char *script; /* options whose value names the script */
    const char *valued; /* options with a separate value */
    const char *plain;  /* letters of the short options that take none */
} Interpreter;

static const Interpreter interpreters[] = {
    {" python pypy ", " -m ", " -W -X ", "bBdEiIOPqsSuvx"},
    {" sh bash dash zsh ksh ", "", " -o -O ", "aefilnuvx"},
    {" perl ", "", " -I ", "wWtTXU"},
    {" ruby ", "", " -I -r ", "wWv"},
    {" node nodejs ", "", " -r --require --import --loader ", ""},
    {" php ", " -f ", " -d -c ", "nq"},
    {" lua luajit ", "", " -l ", "EW"},
    {" java ", " -jar -m --module ", " -cp -classpath --class-path -p --module-path ", ""},
};

static bool is_listed(const char *list, const char *word, size_t length) {
    char padded[48];
    return snprintf(padded, sizeof padded, " %.*s ", (int)length, word) < (int)sizeof padded &&
           strstr(list, padded);
}

/* "python3.11" is "python". */
static const Interpreter *find_interpreter(const char *executable) {
    const char *name = path_basename(executable);
    for (size_t i = 0; i < ARRAY_SIZE(interpreters); i++)
        if (is_listed(interpreters[i].names, name, strcspn(name, "0123456789. ")))
            return &interpreters[i];
    return NULL;
}

static bool stands_alone(const Interpreter *interpreter, const char *option) {
    if (strchr(option, '=') || text_after(option, "-X") || text_after(option, "-D"))
        return true;
    if (option[1] == '-')
        return !is_listed(" --eval --print --command ", option, strlen(option));
    return option[1] && !option[1 + strspn(option + 1, interpreter->plain)];
}

static const char *find_script(const Interpreter *interpreter, Cursor arguments) {
    cursor_string(&arguments);
    while (cursor_left(&arguments) > 0) {
        const char *word = cursor_string(&arguments);
        if (word[0] != '-')
            return word;
        if (is_listed(interpreter->script, word, strlen(word)))
            return cursor_string(&arguments);
        if (is_listed(interpreter->valued, word, strlen(word)))
            cursor_string(&arguments);
        else if (!stands_alone(interpreter, word))
            break;
    }
    return "";
}

static bool asks_for_frame_pointers(const Buffer *words) {
    static const char flag[] = "-XX:+PreserveFramePointer";
    return words->size > 0 && memmem(words->data, words->size, flag, strlen(flag));
}

static void read_arguments(uint32_t tid, Buffer *text, ProcessFacts *facts) {
    int r = proc_read(tid, "cmdline", ARGUMENTS_MAX, text);
    if (r < 0 && r != -EFBIG)
        return;
    size_t length = MIN(text->size, sizeof facts->command_line) - (text->size > 0);
    for (size_t i = 0; i < length; i++)
        facts->command_line[i] = text->data[i] ? (char)text->data[i] : ' ';
    facts->keeps_jit_frames = asks_for_frame_pointers(text);

    const Interpreter *interpreter = find_interpreter(facts->executable);
    if (!interpreter)
        return;
    snprintf(facts->script, sizeof facts->script, "%s",
             find_script(interpreter, cursor_make(text->data, text->size)));
    if (text_equal(interpreter->names, " java ") && !facts->keeps_jit_frames &&
        proc_read(tid, "environ", ARGUMENTS_MAX, text) >= 0)
        facts->keeps_jit_frames = asks_for_frame_pointers(text);
}

/* A line of /proc/PID/status has one number or several. Returns the nth, or the last. */
static uint32_t status_number(const char *status, const char *key, unsigned nth) {
    const char *p = strstr(status, key);
    uint32_t value = UINT32_MAX;
    char *end = NULL;
    for (p = p ? p + strlen(key) : ""; *p == '\t' && isdigit((uint8_t)p[1]); p = end) {
        value = strtoul(p, &end, 10);
        if (nth-- == 0)
            break;
    }
    return value;
}

int live_read_facts(Host *h, uint32_t pid, ProcessFacts *ret) {
    (void)h;
    AUTO(buffer_done) Buffer text = {0};
    int r = proc_read(pid, "status", MIB, &text);
    if (r < 0)
        return r;
    const char *status = buffer_string(&text);
    *ret = (ProcessFacts){
        .parent_pid = status_number(status, "\nPPid:", 0),
        .uid = status_number(status, "\nUid:", 1),
        .inner_pid = status_number(status, "\nNStgid:", UINT_MAX),
    };
    if (ret->inner_pid == UINT32_MAX)
        ret->inner_pid = pid;
    bool has_memory = strstr(status, "\nVmSize:");
    ret->is_kernel_thread =
        !has_memory && (pid == KERNEL_THREAD_DAEMON || ret->parent_pid == KERNEL_THREAD_DAEMON);

    if (proc_read(pid, "comm", KIB, &text) >= 0 && text.size > 0)
        snprintf(ret->name, sizeof ret->name, "%.*s", (int)text.size - 1, (char *)text.data);
    if (ret->is_kernel_thread)
        return 0;

    uint32_t tid = has_memory ? pid : proc_living_thread(pid);
    char link[48];
    snprintf(link, sizeof link, "/proc/%u/exe", tid);
    if (readlink(link, ret->executable, sizeof ret->executable - 1) <= 0)
        return 0;
    if (text_ends_with(ret->executable, " (deleted)"))
        *strrchr(ret->executable, ' ') = '\0';
    read_arguments(tid, &text, ret);
    return 0;
}
