/* Archives as folders. */
#pragma once

#include "archive/decompressor.h"

/* The length of `name` without its archive suffix, or 0 if it has none. */
size_t archive_stem_length(const char *name);

typedef struct {
    enum { CONTENT_UNKNOWN, CONTENT_TORCH, CONTENT_TAR, CONTENT_ZIP } kind;
    Codec codec; /* Of a tar. */
} Content;

/* Tells what a file is from one small read. */
bool archive_detect(Blob *file, Content *content, GError **error);

/*
 * The file `entry` of `parent` as a folder. It is indexed when first listed, once per version.
 * One that is cut short lists the members that it has, and fails dir_check() with INCOMPLETE.
 * No byte of a compressed one is given unless all of it has matched its checksums.
 */
Dir *archive_open(Dir *parent, const Entry *entry, Cache *cache);
