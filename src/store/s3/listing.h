/* One page of an S3 listing. */
#pragma once

#include "base/dir.h"

#define S3_PAGE_KEYS 1000

/* The query that asks for a page. `token` is NULL for the first. */
char *s3_listing_query(const char *prefix, const char *token, int keys);

/*
 * Adds the names directly below `prefix` to `listing`, with the versions of version.h, and sets
 * *next to the token of the following page or to NULL. A broken page is IO and adds nothing.
 */
bool s3_listing_parse(const char *xml, size_t len, const char *prefix, Listing *listing,
                      char **next, GError **error);

/* The same two for a recursive listing, of the keys after `start_after` unless that is NULL. */
char *s3_listing_deep_query(const char *prefix, const char *token, const char *start_after);
/* `key` is what follows the prefix; so is the entry's name, less what marks a folder. */
typedef void (*S3KeyVisitor)(const char *key, const Entry *entry, void *data);
bool s3_listing_parse_deep(const char *xml, size_t len, const char *prefix, S3KeyVisitor add,
                           void *data, char **next, GError **error);
