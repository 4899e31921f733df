/* What requests to S3, STS and the credential services have in common. */
#pragma once

#include "http/http.h"

typedef struct {
    const char *scheme; /* "http" or "https". */
    char *host;         /* In lower case, with neither port nor brackets. */
    char *authority;    /* "host:port", as in a Host header. */
    char *path;         /* Encoded, with no final slash; usually "". */
} AwsEndpoint;

/* Fails with USAGE, naming `setting` and not the URL, unless it is http(s)://HOST[:PORT][/PATH]. */
AwsEndpoint *aws_endpoint_parse(const char *url, const char *setting, GError **error);
void aws_endpoint_free(AwsEndpoint *endpoint);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AwsEndpoint, aws_endpoint_free)

/* Whether AWS itself serves S3 there. Anyone can get some other name under amazonaws.com. */
bool aws_endpoint_is_aws_s3(const AwsEndpoint *endpoint);

/* "amazonaws.com", or what stands for it in that region. */
const char *aws_domain(const char *region);

/* As http_send(), through the proxy that AWS's tools would use unless the request names one. */
HttpReply *aws_send(const HttpRequest *request, Attempt *attempt, GError **error);

/* Whether `text` is a short run of letters, digits and "-_.". Accepts NULL. */
bool aws_is_word(const char *text);

/* The text at `path` if it is such a word, or NULL. */
char *aws_reply_word(const HttpReply *reply, const char *path);
/* The code of the error at `element`, or else "HTTP 403". */
char *aws_reply_code(const HttpReply *reply, const char *element);
/* That code and the start of the message, less `secret`, which may be NULL, and what looks like
 * one. */
char *aws_reply_quote(const HttpReply *reply, const char *element, const char *secret);
/* Whether a request that was refused so may well succeed later. */
bool aws_is_transient(const HttpReply *reply, const char *code);

/*
 * *offset is the seconds that are added to this machine's time in signatures. If the refusal's date
 * shows that to be far off, corrects it and returns true.
 */
bool aws_correct_clock(const HttpReply *reply, int64_t *offset);
GDateTime *aws_now(int64_t offset);
