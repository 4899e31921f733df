/* The listings of many folders from one recursive listing. */
#pragma once

#include "base/dir.h"

typedef struct {
    const char *from; /* The folder to begin with, or "". */
    unsigned max_pages;
    gint64 deadline; /* Monotonic. No further page is asked for after it. */
    /* Set by the listing. */
    unsigned pages;
    bool is_whole; /* It began at the start and reached the end. */
} SubtreeRange;

/*
 * Maps "", "a/", "a/b/" and so on to the Listing that dir_list() would give for that folder below
 * `dir`, which is on S3. It has only the folders that lie wholly in the pages that were read.
 */
GHashTable *s3_list_subtree(Dir *dir, SubtreeRange *range, GError **error);
