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
