/*
 * What a writable mount has to remember about paths of the tree, kept in a file:
 *
 *   ckptfs marks 1
 *   FLAGS PATH          the sum of the lasting marks, and the path with %XX escapes
 *
 * A later line replaces an earlier one, and 0 forgets the path. Any thread may call any of this.
 */
#pragma once

#include "base/error.h"

typedef enum {
    MARK_WRITTEN = 1,  /* The local copy wins, complete or not. */
    MARK_WHITEOUT = 2, /* No other copy shows, of it or of anything below it... */
    MARK_SHOWN = 4,    /* ...but for this path, which has been uploaded since. */
    MARK_ROTATED = 64, /* It was removed while its run had a higher step. */
    /* These do not last. */
    MARK_EMPTIED = 8,  /* A name in this folder was removed. */
    MARK_VACATED = 16, /* The local folder was removed or moved, so another may be moved here. */
    MARK_SHOWN_BELOW = 32, /* Only in the result of path_flags_children(). */
    MARK_UNCOVERED = 128,  /* It was removed, but a stored copy may still show. */
    MARK_CHECKPOINT = 256, /* The folder was one when its removal began. */
} Mark;

typedef struct PathFlags PathFlags;

/* Reads the file, if there is one. MARK_WRITTEN is dropped from paths that are no longer local. */
PathFlags *path_flags_open(const char *file, bool (*is_local)(const char *path, void *data),
                           void *data, GError **error);
void path_flags_free(PathFlags *marks);

unsigned path_flags_get(PathFlags *marks, const char *path);
/* Whether the nearest of MARK_WHITEOUT and MARK_SHOWN, at or above `path`, is the former. */
bool path_flags_hide(PathFlags *marks, const char *path);
/* Name -> marks, for the names in a folder that have any. */
GHashTable *path_flags_children(PathFlags *marks, const char *folder);
/* The sorted paths at or below `path` that have `mark`. */
GPtrArray *path_flags_find(PathFlags *marks, const char *path, Mark mark);
bool path_flags_any_below(PathFlags *marks, const char *folder);
/* Grows with each change of a lasting mark. */
guint64 path_flags_generation(PathFlags *marks);
/* Grows whenever a name stops being hidden. */
guint64 path_flags_lifts(PathFlags *marks);

/* A change that cannot be stored is reported, but holds until the unmount. */
bool path_flags_change(PathFlags *marks, const char *path, unsigned added, unsigned removed,
                       GError **error);
/* Takes marks from everything below `folder`. */
bool path_flags_clear_below(PathFlags *marks, const char *folder, unsigned removed, GError **error);
