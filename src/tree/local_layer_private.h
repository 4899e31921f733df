/* The writer as the rest of the tree sees it. Here paths are those of the tree. */
#pragma once

#include "overlay/open_files.h"
#include "overlay/whiteouts.h"
#include "source/listing_cache.h"
#include "tree/local_layer.h"
#include "tree/node.h"
#include "tree/options.h"

struct Writer {
    char *folder, *prefix, *state_folder;
    int folder_fd, lock_fd;
    const GRegex *pattern;
    ListingCache *watch; /* The local source's. */
    PathFlags *marks;
    OpenFiles *leases;
    GRWLock lock;         /* Shared by changes; held alone for a pause, and to set the hooks. */
    _Atomic unsigned era; /* Grows as a pause begins, and as it ends. */
    WriterHooks hooks;
};

/* `watch` is that of `folder`, and must outlive the writer. */
Writer *writer_open(const char *folder, const char *prefix, ListingCache *watch,
                    const TreeOptions *options, GError **error);
void writer_close(Writer *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Writer, writer_close)

/* Waits out a pause. While the result stays the same, no local copy has been freed. */
unsigned writer_era(Writer *writer);

/* The part of `path` that lies in the local folder, or NULL if it is outside the source's NAME. */
const char *writer_relative(const Writer *writer, const char *path);

/* Whether the last name of `path` could be a checkpoint's, and so be contested between sources. */
bool writer_is_contested(const Writer *writer, const char *path, bool is_folder);

/* The local file or folder, if it wins whatever the other sources hold; else NULL. */
Node *writer_find(Writer *writer, const char *path);
