#include "http/http.h"

#include <curl/curl.h>
#include <inttypes.h>

void http_reply_free(HttpReply *reply)
{
    g_hash_table_unref(reply->headers);
    g_string_free(reply->body, TRUE);
    g_free(reply);
}

const char *http_header(const HttpReply *reply, const char *name)
{
    return g_hash_table_lookup(reply->headers, name);
}

int64_t http_header_time(const HttpReply *reply, const char *name)
{
    const char *text = http_header(reply, name);
    return text ? curl_getdate(text, NULL) : -1;
}

uint64_t http_whole_size(const HttpReply *reply)
{
    const char *text = http_header(reply, "content-length");
    if (reply->status != 200) {
        const char *range = http_header(reply, "content-range");
        const char *slash = range ? strchr(range, '/') : NULL;
        text = slash ? slash + 1 : NULL;
    }
    guint64 size;
    return text && g_ascii_string_to_unsigned(text, 10, 0, G_MAXINT64, &size, NULL) ? size
                                                                                    : SIZE_UNKNOWN;
}

bool http_status_is_transient(long status)
{
    return status == 408 || status == 429 || (status >= 500 && status != 501 && status != 505);
}

gint64 http_retry_after(const HttpReply *reply)
{
    const char *text = http_header(reply, "retry-after");
    int64_t date = http_header_time(reply, "date");
    gint64 seconds = 0;
    if (text && !g_ascii_string_to_signed(text, 10, 0, G_MAXINT64, &seconds, NULL))
        seconds = http_header_time(reply, "retry-after") -
                  (date > 0 ? date : g_get_real_time() / G_USEC_PER_SEC);
    return CLAMP(seconds, 0, G_MAXINT32) * G_TIME_SPAN_SECOND;
}

bool http_is_redirect(const HttpReply *reply)
{
    long status = reply->status;
    return ((status >= 301 && status <= 303) || status == 307 || status == 308) &&
           http_header(reply, "location");
}

char *http_redirect(const HttpReply *reply, const char *url, GError **error)
{
    g_autofree char *location = http_escape(http_header(reply, "location"), HTTP_URL_SYNTAX);
    /* Resolving would also normalize it, and could spoil a signature. */
    g_autofree char *target =
        g_uri_peek_scheme(location)
            ? g_strdup(location)
            : g_uri_resolve_relative(url, location, G_URI_FLAGS_ENCODED, NULL);
    if (!target)
        return fail_null(error, CKPT_ERROR_IO, "the server redirects to a malformed address");
    const char *from = g_uri_peek_scheme(url), *to = g_uri_peek_scheme(target);
    if (g_strcmp0(to, "https") != 0 && g_strcmp0(to, from) != 0)
        return fail_null(error, CKPT_ERROR_DENIED,
                         "the server redirects from %s to %s, which is not safe to follow", from,
                         to);
    return g_steal_pointer(&target);
}

static bool length_is(const char *header, uint64_t length)
{
    return header && g_ascii_string_to_unsigned(header, 10, length, length, NULL, NULL);
}

bool http_check_range(const HttpReply *reply, uint64_t len, uint64_t offset, uint64_t size,
                      GError **error)
{
    const char *length = http_header(reply, "content-length");
    const char *range = http_header(reply, "content-range");
    if (reply->status == 200 && offset == 0 && !range && length_is(length, size))
        return true;
    g_autofree char *wanted =
        g_strdup_printf("bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, offset, offset + len - 1, size);
    if (reply->status == 206 && range && g_ascii_strcasecmp(range, wanted) == 0 &&
        (!length || length_is(length, len)))
        return true;
    return fail(error, CKPT_ERROR_IO, "the server's reply (HTTP %ld) is not the %s asked for",
                reply->status, wanted);
}
