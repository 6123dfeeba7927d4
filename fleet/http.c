#include "fleet/http.h"

#include <ctype.h>
#include <sys/random.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/units.h"

#define FIRST_DELAY_NS (500 * NS_PER_MS)
#define DELAY_MAX_NS (60 * NS_PER_SEC)
#define REPLY_SHOWN_MAX 300

typedef struct curl_slist HeaderList;
DEFINE_AUTO(HeaderList, curl_slist_free_all)
DEFINE_AUTO(CURLU, curl_url_cleanup)
DEFINE_AUTO(curl_mime, curl_mime_free)
DEFINE_AUTO(char, curl_free)

static bool has_control_characters(const char *text) {
    for (; *text; text++)
        if ((uint8_t)*text < ' ' || *text == 0x7f)
            return true;
    return false;
}

static int parse_url(Http *h) {
    AUTO(curl_free_at) char *scheme = NULL, *user = NULL, *query = NULL;
    if (curl_url_set(h->url, CURLUPART_URL, h->settings.url, 0) ||
        curl_url_get(h->url, CURLUPART_SCHEME, &scheme, 0) ||
        !(text_equal(scheme, "http") || text_equal(scheme, "https")))
        return usage_error("The store's URL must be like http://HOST:PORT or https://HOST/PATH.");
    curl_url_get(h->url, CURLUPART_QUERY, &query, 0);
    if (!curl_url_get(h->url, CURLUPART_USER, &user, 0) || (query && strstr(query, "password=")))
        return usage_error("The URL has credentials in it, where every user can see them. Put "
                           "USER:PASSWORD in a file, and name it with --credentials.");
    h->shown_url = strndup(h->settings.url, strcspn(h->settings.url, "?#"));
    return h->shown_url ? 0 : log_errno(-ENOMEM, "Cannot read the URL");
}

/* No message shows the file's contents. */
static int load_credentials(Http *h, const char *path) {
    AUTO(buffer_done) Buffer file = {0};
    int r = file_read(AT_FDCWD, path, 64 * KIB, &file);
    if (r < 0)
        return log_errno(r, "Cannot read the credentials in %s", path);
    while (file.size && isspace(file.data[file.size - 1]))
        file.size--;
    const char *text = buffer_string(&file);
    bool is_text = strlen(text) == file.size;
    text = text_after(text, "\xef\xbb\xbf") ?: text;
    text = text_skip_spaces(text);
    is_text = is_text && !has_control_characters(text);
    if (is_text && !*text && h->settings.may_lack_credentials) {
        h->settings.credentials = NULL;
        return 0;
    }
    if (is_text && strncasecmp(text, "Bearer ", 7) == 0) {
        curl_easy_setopt(h->curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(h->curl, CURLOPT_XOAUTH2_BEARER, text + 7 + strspn(text + 7, " "));
        return 0;
    }
    if (!is_text || !strchr(text, ':'))
        return log_error(-EINVAL, "%s must be one line of UTF-8: USER:PASSWORD, or Bearer TOKEN.",
                         path);
    curl_easy_setopt(h->curl, CURLOPT_USERPWD, text);
    return 0;
}

static size_t on_reply(char *data, size_t size, size_t count, void *userdata) {
    Http *h = userdata;
    buffer_append(&h->reply, data, size * count);
    return h->reply.failed || h->reply.size > h->reply_limit ? 0 : size * count;
}

int http_open(Http *h, const HttpSettings *settings) {
    *h = (Http){*settings, curl_easy_init(), curl_url(), .reply_limit = MIB};
    if (!h->curl || !h->url)
        return log_errno(-ENOMEM, "Cannot start libcurl");
    if (settings->tenant && has_control_characters(settings->tenant))
        return usage_error("--tenant cannot have control characters.");
    if (settings->ca_file && access(settings->ca_file, R_OK) < 0)
        return log_errno(-errno, "Cannot read the certificates in %s", settings->ca_file);
    if (settings->ca_file)
        curl_easy_setopt(h->curl, CURLOPT_CAINFO, settings->ca_file);
    curl_easy_setopt(h->curl, CURLOPT_USERAGENT, "perfd/" PERFD_VERSION);
    curl_easy_setopt(h->curl, CURLOPT_TIMEOUT_MS, (long)(settings->timeout_ns / NS_PER_MS));
    curl_easy_setopt(h->curl, CURLOPT_CONNECTTIMEOUT, 10L);
    curl_easy_setopt(h->curl, CURLOPT_ERRORBUFFER, h->error);
    curl_easy_setopt(h->curl, CURLOPT_WRITEFUNCTION, on_reply);
    curl_easy_setopt(h->curl, CURLOPT_WRITEDATA, h);
    int r = parse_url(h);
    return r >= 0 && settings->credentials ? load_credentials(h, settings->credentials) : r;
}

void http_done(Http *h) {
    curl_easy_cleanup(h->curl);
    curl_url_cleanup(h->url);
    free(h->shown_url);
    buffer_done(&h->reply);
    *h = (Http){0};
}

static int set_url(Http *h, const HttpRequest *request) {
    AUTO(curl_url_cleanup_at) CURLU *url = curl_url_dup(h->url);
    AUTO(curl_free_at) char *base = NULL, *whole = NULL;
    if (!url || curl_url_get(url, CURLUPART_PATH, &base, 0))
        return -ENOMEM;
    bool failed = false;
    if (request->path && !text_ends_with(base, request->path)) {
        AUTO(buffer_done) Buffer path = {0};
        buffer_append(&path, base, strlen(base) - text_ends_with(base, "/"));
        buffer_puts(&path, request->path);
        failed = path.failed || curl_url_set(url, CURLUPART_PATH, buffer_string(&path), 0);
    }
    for (const char *const *argument = request->arguments; argument && *argument; argument++)
        failed |=
            curl_url_set(url, CURLUPART_QUERY, *argument, CURLU_APPENDQUERY | CURLU_URLENCODE);
    return failed || curl_url_get(url, CURLUPART_URL, &whole, 0) ||
                   curl_easy_setopt(h->curl, CURLOPT_URL, whole)
               ? -ENOMEM
               : 0;
}

static int add_header(HeaderList **list, const char *name, const char *value) {
    AUTO(buffer_done) Buffer line = {0};
    buffer_printf(&line, "%s: %s", name, value);
    HeaderList *longer = line.failed ? NULL : curl_slist_append(*list, buffer_string(&line));
    if (longer)
        *list = longer;
    return longer ? 0 : -ENOMEM;
}

static int set_body(Http *h, const HttpRequest *request, curl_mime **form) {
    const char *data = request->body->size ? (const char *)request->body->data : "";
    if (request->body->failed)
        return -ENOMEM;
    if (!request->form_name) {
        curl_easy_setopt(h->curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body->size);
        curl_easy_setopt(h->curl, CURLOPT_POSTFIELDS, data);
        return 0;
    }
    *form = curl_mime_init(h->curl);
    curl_mimepart *part = curl_mime_addpart(*form);
    return curl_mime_name(part, request->form_name) || curl_mime_filename(part, "data") ||
                   curl_mime_data(part, data, request->body->size) ||
                   curl_easy_setopt(h->curl, CURLOPT_MIMEPOST, *form)
               ? -ENOMEM
               : 0;
}

/* -EAGAIN if another try may go better. */
static int explain_failure(const Http *h, CURLcode code, Problem *problem) {
    const char *reason = *h->error ? h->error : curl_easy_strerror(code);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return problem_set(problem, -EKEYREJECTED,
                           "Cannot trust %s: %s. Name a private CA with --ca-file.", h->shown_url,
                           reason);
    if (code == CURLE_WRITE_ERROR)
        return problem_set(problem, -EMSGSIZE, "The reply of %s is larger than %s.", h->shown_url,
                           format_size(h->reply_limit).text);
    return problem_set(problem, -EAGAIN, "No answer from %s: %s", h->shown_url, reason);
}

/* Servers answer plain HTTP on a port for TLS, or for ClickHouse's own protocol, with a 400 that is
 * not a rejection of the data. ClickHouse answers a request meant for Pyroscope the same way. */
static bool is_wrong_port(const char *reply) {
    static const char *const signs[] = {
        "is for clickhouse-client",   "HTTPS port", "HTTPS server", "SSL-enabled", "requires TLS",
        "DB::Exception: Syntax error"};
    for (size_t i = 0; i < ARRAY_SIZE(signs); i++)
        if (strstr(reply, signs[i]))
            return true;
    return false;
}

static int explain_status(Http *h, Problem *problem) {
    long status = h->status;
    const char *type = NULL;
    curl_easy_getinfo(h->curl, CURLINFO_CONTENT_TYPE, &type);
    /* A web page's 200, such as a login form's, does not mean that the data was stored. */
    if (status / 100 == 2 && type && text_after(type, "text/html"))
        return problem_set(problem, -EPROTO, "%s answered with a web page. Is the URL right?",
                           h->shown_url);
    if (status / 100 == 2)
        return 0;
    if (strstr(buffer_string(&h->reply), "'Bearer' HTTP Authorization scheme is not supported"))
        return problem_set(problem, -EACCES, "%s takes no Bearer token. Put USER:PASSWORD in %s.",
                           h->shown_url, h->settings.credentials ?: "the credentials");
    /* Its reply might repeat them. */
    if (status == 401 || status == 403 || status == 407)
        return problem_set(
            problem, -EACCES, "%s %s (HTTP %ld). Check %s.", h->shown_url,
            h->settings.credentials ? "refused the credentials" : "needs credentials", status,
            h->settings.credentials ?: "--credentials, or for the timer /etc/credstore");
    const char *reply = buffer_string(&h->reply);
    if (status == 400 && is_wrong_port(reply))
        return problem_set(problem, -EPROTO,
                           "%s does not take such requests. Check the URL's port, the kind of "
                           "store, and whether it needs https. ClickHouse's HTTP ports are 8123 "
                           "and 8443.",
                           h->shown_url);
    int error = status == 408 || status == 429 || status / 100 == 5 ? -EAGAIN
                : status == 400 || status == 413 || status == 422   ? HTTP_REFUSED
                : status == 404                                     ? -ENOENT
                                                                    : -EPROTO;
    return problem_set(problem, error, "%s answered HTTP %ld: %.*s%s", h->shown_url, status,
                       (int)MIN(strcspn(reply, "\r\n"), REPLY_SHOWN_MAX), reply,
                       error == -EPROTO || error == -ENOENT ? " (is the URL right?)" : "");
}

static int try_once(Http *h, Problem *problem) {
    buffer_clear(&h->reply);
    h->status = 0;
    CURLcode code = curl_easy_perform(h->curl);
    if (code)
        return explain_failure(h, code, problem);
    curl_easy_getinfo(h->curl, CURLINFO_RESPONSE_CODE, &h->status);
    return explain_status(h, problem);
}

/* Exponential backoff, with jitter so that a fleet's hosts do not all retry at once. */
static uint64_t choose_delay_ns(const Http *h, uint64_t attempt) {
    uint64_t dice = 0, delay_ns = MIN(FIRST_DELAY_NS << MIN(attempt, 8), DELAY_MAX_NS / 2);
    if (getrandom(&dice, sizeof dice, 0) > 0)
        delay_ns += dice % (delay_ns / 2);
    curl_off_t asked = 0;
    curl_easy_getinfo(h->curl, CURLINFO_RETRY_AFTER, &asked);
    return MAX(delay_ns, (uint64_t)MIN(MAX(asked, 0), INT32_MAX) * NS_PER_SEC);
}

int http_post(Http *h, const HttpRequest *request, Problem *problem) {
    AUTO(curl_slist_free_all_at) HeaderList *headers = NULL;
    AUTO(curl_mime_free_at) curl_mime *form = NULL;
    if (set_url(h, request) < 0 || set_body(h, request, &form) < 0 ||
        add_header(&headers, "Expect", "") < 0 ||
        (request->content_type &&
         add_header(&headers, "Content-Type", request->content_type) < 0) ||
        (request->is_gzip && add_header(&headers, "Content-Encoding", "gzip") < 0) ||
        (h->settings.tenant && add_header(&headers, "X-Scope-OrgID", h->settings.tenant) < 0))
        return problem_set(problem, -ENOMEM, "Out of memory for a request");
    curl_easy_setopt(h->curl, CURLOPT_HTTPHEADER, headers);

    for (uint64_t attempt = 0;; attempt++) {
        int r = try_once(h, problem);
        if (r != -EAGAIN || attempt == h->settings.retries)
            return r;
        uint64_t delay_ns = choose_delay_ns(h, attempt);
        if (delay_ns > DELAY_MAX_NS) {
            log_warning("The store asks to be left alone for %s.", format_duration(delay_ns).text);
            return r;
        }
        log_warning("%s; trying again in %s", problem->text, format_duration(delay_ns).text);
        nanosleep(&(struct timespec){delay_ns / NS_PER_SEC, delay_ns % NS_PER_SEC}, NULL);
    }
}
