#include "daemon/api/events_call.h"

#include "common/profile/kmem.h"
#include "daemon/source/catalog.h"

typedef struct EventsCall {
    Job job;
    Call *call; /* NULL once the client is gone */
    Buffer reply;
    size_t count;
} EventsCall;

static void add_event(void *userdata, const char *name, const char *kind) {
    EventsCall *e = userdata;
    buffer_printf(&e->reply, "%s{\"kind\":\"%s\",\"name\":", e->count++ ? "," : "", kind);
    json_quote_name(&e->reply, name);
    buffer_puts(&e->reply, "}");
    if (strcmp(name, "kmem:kmalloc") == 0)
        add_event(e, KMEM_EVENT, "combined");
}

static void list(Job *job) {
    EventsCall *e = (EventsCall *)job;
    Problem problem;
    buffer_puts(&e->reply, "{\"events\":[");
    int r = catalog_list(add_event, e, &problem);
    buffer_puts(&e->reply, r < 0 ? "],\"problem\":" : "]");
    if (r < 0)
        json_quote_name(&e->reply, problem.text);
    buffer_puts(&e->reply, "}");
}

static void on_listed(Job *job, int result) {
    EventsCall *e = (EventsCall *)job;
    if (result >= 0 && e->reply.failed)
        result = -ENOMEM;
    if (e->call && result < 0)
        call_fail(e->call, result, "Cannot list the events: %s", strerror(-result));
    else if (e->call)
        call_reply_text(e->call, buffer_string(&e->reply), false);
}

static void release(Job *job) {
    buffer_done(&((EventsCall *)job)->reply);
    free(job);
}

static void on_cancelled(void *userdata) {
    ((EventsCall *)userdata)->call = NULL;
}

void events_call_run(JobPool *jobs, Call *call) {
    AUTO_FREE EventsCall *e = malloc(sizeof *e);
    if (e)
        *e = (EventsCall){{.run = list, .done = on_listed, .release = release}, .call = call};
    int r = e ? job_pool_submit(jobs, &e->job) : -ENOMEM;
    if (r < 0)
        call_fail(call, r, "Cannot list the events: %s", strerror(-r));
    else
        call_watch(call, &(CallWatch){.userdata = TAKE(e), .cancelled = on_cancelled});
}
