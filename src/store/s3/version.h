/*
 * An object's version is its ETag. Gateways over a filesystem may give none, or the same one to
 * every file; it is then "@SECONDS-SIZE".
 */
#pragma once

#include "http/http.h"

/* `etag` may be NULL, and `seconds` 0. NULL if they tie a read to no version. */
char *s3_version(const char *etag, int64_t seconds, uint64_t size);
/* The same from a reply to GET or HEAD, with or without its ETag. */
char *s3_reply_version(const HttpReply *reply, bool by_etag);
bool s3_version_is_etag(const char *version);

/* An ETag without its quotes, which some servers leave out in some places. */
char *s3_bare_etag(const char *etag);
