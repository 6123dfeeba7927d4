/* POST requests to one store, over a connection that is kept, with retries. */
#pragma once

#include <curl/curl.h>

#include "common/base/buffer.h"
#include "common/base/log.h"

typedef struct HttpSettings {
    const char *url;
    const char *credentials; /* a file with "USER:PASSWORD" or "Bearer TOKEN", or NULL */
    const char *ca_file;     /* or NULL */
    const char *tenant;      /* or NULL */
    uint64_t timeout_ns;     /* for one request */
    uint64_t retries;
    bool may_lack_credentials; /* an empty file is no mistake */
} HttpSettings;

typedef struct Http {
    HttpSettings settings;
    CURL *curl;
    CURLU *url;
    char *shown_url; /* without its query, for messages */
    Buffer reply;
    size_t reply_limit;
    long status;
    char error[CURL_ERROR_SIZE];
} Http;

typedef struct HttpRequest {
    const char *path;             /* added to the URL's, or NULL */
    const char *const *arguments; /* "name=value", not encoded, ended by NULL; or NULL */
    const char *content_type;
    const Buffer *body;
    const char *form_name; /* if given, the body goes as this file of a form */
    bool is_gzip;
} HttpRequest;

/* The store will never take this request, though it may take others. */
#define HTTP_REFUSED (-EBADMSG)

/* Logs its errors. Call http_done in any case. */
int http_open(Http *h, const HttpSettings *settings);
void http_done(Http *h);

/* Fills h->reply. `problem` has what the store said. -ENOENT for a 404. */
int http_post(Http *h, const HttpRequest *request, Problem *problem);
