/* Archives as folders. */
#pragma once

#include "base/dir.h"
#include "cache/cache.h"

/* The length of `name` without its archive suffix, or 0 if it has none. */
size_t archive_stem_length(const char *name);

typedef enum {
    CONTENT_UNKNOWN,
    CONTENT_TORCH, /* torch.save's work, under an archive's name. */
    CONTENT_TAR,
} Content;

/* Tells what a file is from one small read. */
bool archive_sniff(Blob *file, Content *content, GError **error);

/*
 * The file `entry` of `parent` as a folder. It is indexed when first listed, once per version.
 * One that is cut short lists the members that it has, and fails dir_check() with INCOMPLETE.
 */
Dir *archive_open(Dir *parent, const Entry *entry, Cache *cache);
