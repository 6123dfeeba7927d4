/* Who a running process is, and what it runs. */
#include "daemon/host/host_live.h"

#include <ctype.h>

#include "common/base/cursor.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "daemon/host/procfs.h"
#include "runtime/driver.h"

#define ARGUMENTS_MAX (128 * KIB)
#define KERNEL_THREAD_DAEMON 2

static bool has_text(const Buffer *words, const char *text) {
    return words->size > 0 && memmem(words->data, words->size, text, strlen(text));
}

static void read_arguments(uint32_t tid, Buffer *text, ProcessFacts *facts) {
    int r = proc_read(tid, "cmdline", ARGUMENTS_MAX, text);
    if (r < 0 && r != -EFBIG)
        return;
    size_t length = MIN(text->size, sizeof facts->command_line) - (text->size > 0);
    for (size_t i = 0; i < length; i++)
        facts->command_line[i] = text->data[i] ? (char)text->data[i] : ' ';

    const RuntimeCommand *command = runtime_find_command(facts->executable);
    if (!command)
        return;
    snprintf(facts->script, sizeof facts->script, "%s",
             runtime_find_script(command, cursor_make(text->data, text->size)));
    const char *flag = command->frame_pointer_flag;
    facts->keeps_frame_pointers =
        flag && (has_text(text, flag) ||
                 (proc_read(tid, "environ", ARGUMENTS_MAX, text) >= 0 && has_text(text, flag)));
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
