/*
 * One HTTP exchange on a pooled connection, as a step of retry_run(). Any thread may make one.
 * Redirects are returned like any other reply, because libcurl would carry secrets across them.
 * No message holds any of the address but its host, or the value of a request's header.
 */
#pragma once

#include "base/blob.h"
#include "http/retry.h"

#include <stdint.h>

typedef struct {
    long status;
    GHashTable *headers; /* Use http_header(). */
    GString *body;       /* Empty if it went to a stream. */
} HttpReply;

void http_reply_free(HttpReply *reply);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpReply, http_reply_free)

/* A stream is given no more than this at once. */
#define HTTP_PIECE_LIMIT (256L << 10)

/* Takes the body of a 2xx reply as it arrives. */
typedef struct {
    /* Called once, before any of the body. Failing ends the exchange with that error. */
    bool (*accept)(void *data, const HttpReply *reply, GError **error);
    /* Returns false if it was given more than it wants, which ends the exchange with success. */
    bool (*write)(void *data, const void *bytes, size_t len);
    void *data;
} HttpStream;

/* A request's body that is read while it is sent. A failure to read ends the exchange. */
typedef struct {
    Blob *blob;
    _Atomic uint64_t *sent; /* Grows as bytes go, and falls back unless the reply is 2xx. */
} HttpContent;

typedef struct {
    const char *method;
    const char *url;          /* Encoded already, and sent exactly as it is. */
    GPtrArray *headers;       /* Of "name: value". May be NULL. */
    GBytes *body;             /* May be NULL. */
    const HttpStream *stream; /* NULL to collect the body, of up to 16 MiB, in the reply. */
    const char *ca_bundle; /* A PEM file to trust; NULL for the environment's or the machine's. */
    const char *proxy;     /* NULL for the one that the environment names, "" for none. */
    bool negotiate;        /* Authenticate with the user's Kerberos ticket (SPNEGO). */
    const HttpContent *content; /* In place of `body`. May be NULL. */
    bool is_slow;               /* The server may take minutes, and send a space now and then. */
} HttpRequest;

/* A reply of any status, or an error if none came or it was cut short. */
HttpReply *http_send(const HttpRequest *request, Attempt *attempt, GError **error);

/* `name` is in lower case. NULL if the reply has no such header. */
const char *http_header(const HttpReply *reply, const char *name);
/* Its date in seconds since 1970, or negative. */
int64_t http_header_time(const HttpReply *reply, const char *name);

#define SIZE_UNKNOWN UINT64_MAX
/* The size of the whole file, of which the reply may be a part. */
uint64_t http_whole_size(const HttpReply *reply);

/* Whether the same request may well succeed later. */
bool http_status_is_transient(long status);
/* How many microseconds the server asks us to wait before that; or 0. */
gint64 http_retry_after(const HttpReply *reply);

bool http_is_redirect(const HttpReply *reply);
/* The address to which a redirect from `url` leads. DENIED if it leaves TLS or HTTP. */
char *http_redirect(const HttpReply *reply, const char *url, GError **error);

/* Fails with IO unless the body starts with the given range of an object of `size` bytes. */
bool http_check_range(const HttpReply *reply, uint64_t len, uint64_t offset, uint64_t size,
                      GError **error);

/* Percent-encodes all but A-Za-z0-9-._~ and the characters in `keep`, which may be NULL. */
char *http_escape(const char *text, const char *keep);
/* As `keep`: makes an address fit to send, and leaves alone what is encoded already. */
#define HTTP_URL_SYNTAX "%:/?#[]@!$&'()*+,;="
