/* From a message to its method, and from the method's replies back to messages. */
#include <stdarg.h>
#include <sys/socket.h>

#include "common/base/text.h"
#include "common/protocol/interface.h"
#include "daemon/control/connection.h"

#define SERVICE "org.varlink.service"

static const char service_description[] =
    "# What every Varlink service says about itself.\n"
    "interface " SERVICE "\n\n"
    "method GetInfo() -> (\n"
    "  vendor: string,\n  product: string,\n  version: string,\n  url: string,\n"
    "  interfaces: []string\n)\n\n"
    "method GetInterfaceDescription(interface: string) -> (description: string)\n\n"
    "error InterfaceNotFound (interface: string)\n"
    "error MethodNotFound (method: string)\n"
    "error MethodNotImplemented (method: string)\n"
    "error InvalidParameter (parameter: string)\n";

const Peer *call_peer(const Call *call) {
    return &call->connection->peer;
}

bool call_wants_more(const Call *call) {
    return call->more;
}

void call_watch(Call *call, const CallWatch *watch) {
    call->watch = *watch;
}

bool call_is_congested(const Call *call) {
    return call->connection->output.size > 0;
}

static void format_error(Buffer *out, const char *name, const char *key, const char *value) {
    buffer_printf(out, "{\"error\":\"%s\",\"parameters\":{\"%s\":", name, key);
    json_quote_name(out, value);
    buffer_append(out, "}}", sizeof "}}");
}

void reply_format_error(Buffer *out, int error, const char *message) {
    format_error(out, perfd_error_name(error), "message", message);
}

/* Where the next reply goes. A client's time to read starts when there is something for it. */
static Buffer *begin_reply(Call *call) {
    Connection *n = call->connection;
    if (n->output.size == 0)
        n->active_ns = clock_now_ns();
    return &n->output;
}

static void end_reply(Call *call, bool continues) {
    if (call->oneway)
        buffer_done(&call->connection->output);
    call->is_open = continues;
    connection_update(call->connection);
}

void call_reply_text(Call *call, const char *parameters, bool continues) {
    Buffer *out = begin_reply(call);
    buffer_puts(out, continues ? "{\"continues\":true,\"parameters\":" : "{\"parameters\":");
    buffer_puts(out, parameters);
    buffer_append(out, "}", sizeof "}");
    end_reply(call, continues);
}

void call_reply(Call *call, json_object *parameters) {
    const char *text = parameters ? json_text(parameters) : "{}";
    if (text)
        call_reply_text(call, text, false);
    else
        call_fail(call, -ENOMEM, "perfd is out of memory");
}

void call_fail(Call *call, int error, const char *format, ...) {
    Problem message;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message.text, sizeof message.text, format, arguments);
    va_end(arguments);
    reply_format_error(begin_reply(call), error, message.text);
    end_reply(call, false);
}

static void fail_service(Call *call, const char *name, const char *key, const char *value) {
    format_error(begin_reply(call), name, key, value);
    end_reply(call, false);
}

static void get_info(Call *call, json_object *parameters, void *userdata) {
    (void)parameters, (void)userdata;
    call_reply_text(call,
                    "{\"vendor\":\"perfd\",\"product\":\"perfd\",\"version\":\"" PERFD_VERSION "\","
                    "\"url\":\"man:perfd(8)\","
                    "\"interfaces\":[\"" SERVICE "\",\"" PERFD_INTERFACE "\"]}",
                    false);
}

static const char *description_of(const char *interface) {
    if (text_equal(interface, PERFD_INTERFACE))
        return perfd_interface_description;
    return text_equal(interface, SERVICE) ? service_description : NULL;
}

static void get_description(Call *call, json_object *parameters, void *userdata) {
    (void)userdata;
    const char *interface = json_get_string(parameters, "interface");
    const char *description = description_of(interface);
    if (!description) {
        fail_service(call, SERVICE ".InterfaceNotFound", "interface", interface);
        return;
    }
    AUTO_JSON json_object *reply = json_object_new_object();
    json_set(reply, "description", json_object_new_string(description));
    call_reply(call, reply);
}

static const Method service_methods[] = {
    {SERVICE ".GetInfo", RIGHT_NONE, get_info, NULL},
    {SERVICE ".GetInterfaceDescription", RIGHT_NONE, get_description,
     (const Parameter[]){{"interface", json_type_string, true}, {0}}},
    {0},
};

static const Method *find_method(const Method *methods, const char *name) {
    for (; methods->name; methods++)
        if (text_equal(methods->name, name))
            return methods;
    return NULL;
}

static void fail_unknown_method(Call *call, const char *name) {
    const char *dot = strrchr(name, '.');
    char interface[256];
    snprintf(interface, sizeof interface, "%.*s", dot ? (int)(dot - name) : 0, name);
    if (dot && !description_of(interface))
        fail_service(call, SERVICE ".InterfaceNotFound", "interface", interface);
    else
        fail_service(call, SERVICE ".MethodNotFound", "method", name);
}

static bool is_expected(const Parameter *expected, const char *name, json_object *value) {
    for (; expected && expected->name; expected++)
        if (text_equal(expected->name, name))
            return !value || json_object_is_type(value, expected->type) ||
                   (expected->type == json_type_double &&
                    json_object_is_type(value, json_type_int));
    return false;
}

/* A misspelt selector must not pass for none, which would capture everything. */
static const char *find_bad_parameter(const Parameter *expected, json_object *parameters) {
    for (const Parameter *p = expected; p && p->name; p++)
        if (p->required && !json_get(parameters, p->name))
            return p->name;
    if (!parameters)
        return NULL;
    json_object_object_foreach(parameters, name, value) {
        if (!is_expected(expected, name, value))
            return name;
    }
    return NULL;
}

/* Of the groups that the peer had when it connected. */
static bool is_in_group(int fd, uint32_t group) {
    struct ucred credentials;
    socklen_t size = sizeof credentials;
    if (group == UINT32_MAX || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0)
        return false;
    if (credentials.gid == group)
        return true;

    size = 0;
    getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size);
    AUTO_FREE gid_t *groups = size ? malloc(size) : NULL;
    if (!groups || getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) < 0)
        return false;
    for (size_t i = 0; i < size / sizeof *groups; i++)
        if (groups[i] == group)
            return true;
    return false;
}

static Right current_right(const Connection *n) {
    const ControlAccess *access = &n->control->settings.access;
    if (n->peer.right == RIGHT_ALL)
        return RIGHT_ALL;
    if (is_in_group(n->fd, access->events_group))
        return RIGHT_EVENTS;
    return is_in_group(n->fd, access->group) ? RIGHT_READ : RIGHT_NONE;
}

static void run_method(Call *call, const Method *method, json_object *parameters) {
    Connection *n = call->connection;
    const char *bad = find_bad_parameter(method->parameters, parameters);
    n->peer.right = current_right(n);
    if (n->peer.right < method->right && method->right == RIGHT_ALL)
        call_fail(call, -EACCES, "Permission denied: only root may call %s", method->name);
    else if (n->peer.right < method->right)
        call_fail(call, -EACCES,
                  "Permission denied: UID %u may not call %s. Run as root, or join the group that "
                  "Access.%s names in perfd.conf",
                  n->peer.uid, method->name, method->right == RIGHT_READ ? "Group" : "EventsGroup");
    else if (bad)
        fail_service(call, SERVICE ".InvalidParameter", "parameter", bad);
    else
        method->run(call, parameters, n->control->settings.userdata);
}

int call_dispatch(Connection *n, const char *message, size_t size) {
    AUTO_JSON json_object *json = NULL;
    int r = json_parse(message, size, &json);
    if (r < 0)
        return r;
    const char *name = json_get_string(json, "method");
    json_object *parameters = json_get(json, "parameters");
    if (!*name || (parameters && !json_object_is_type(parameters, json_type_object)))
        return -EBADMSG;

    n->call = (Call){
        .connection = n,
        .is_open = true,
        .more = json_get_bool(json, "more"),
        .oneway = json_get_bool(json, "oneway"),
    };
    const Method *method = find_method(n->control->settings.methods, name);
    if (!method)
        method = find_method(service_methods, name);
    if (method)
        run_method(&n->call, method, parameters);
    else
        fail_unknown_method(&n->call, name);
    return 0;
}
