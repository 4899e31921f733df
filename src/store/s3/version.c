#include "store/s3/version.h"

#include <inttypes.h>

char *s3_bare_etag(const char *etag)
{
    size_t len = strlen(etag);
    bool quoted = len >= 2 && etag[0] == '"' && etag[len - 1] == '"';
    return quoted ? g_strndup(etag + 1, len - 2) : g_strdup(etag);
}

/* The constant that gateways give is all zeros, with or without a count of parts. */
bool s3_version_is_etag(const char *version)
{
    const char *rest = version + strspn(version, "0");
    return *version != '@' && *rest && *rest != '-';
}

char *s3_version(const char *etag, int64_t seconds, uint64_t size)
{
    g_autofree char *bare = s3_bare_etag(etag ? etag : "");
    if (s3_version_is_etag(bare))
        return strpbrk(bare, "\r\n") ? NULL : g_steal_pointer(&bare);
    if (seconds <= 0 && size > 0)
        return NULL;
    return g_strdup_printf("@%" PRId64 "-%" PRIu64, MAX(seconds, 0), size);
}

char *s3_reply_version(const HttpReply *reply, bool by_etag)
{
    return s3_version(by_etag ? http_header(reply, "etag") : NULL,
                      http_header_time(reply, "last-modified"), http_whole_size(reply));
}
