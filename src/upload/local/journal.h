/*
 * What has been uploaded, and what a crash may have left half done. One JSON object a line:
 *
 *   {"version": 1, "sender": RANDOM, "target": DIGEST}
 *   {"path": PERCENT-ENCODED, FIELD OF JournalEntry: VALUE, ...}
 *
 * A later line replaces an earlier one with the same path, and a line that is cut short or damaged
 * is dropped. To forget is safe: the file is then compared with the store's. Any thread may call.
 */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* What is known of one path. Each text may be NULL, and each time 0. */
typedef struct {
    /* The local file. */
    char *stamp;   /* As it was when it was last dealt with; see unit.h. */
    int64_t ctime; /* After that. */
    int64_t mtime; /* What the tree shows for the stored file or folder. */
    /* The stored file. */
    char *version;
    int64_t stored_time;
    bool owned;   /* We put that version, rather than finding the same bytes there. */
    bool sending; /* A put may have landed since. */
    char *ticket; /* What that put may have left behind. */
    bool packed;  /* The local file went into its folder's tar, or the stored file is such a tar. */
} JournalEntry;

void journal_entry_clear(JournalEntry *record);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(JournalEntry, journal_entry_clear)
/* Replaces one of a record's texts by a copy of `text`. */
void journal_set_text(char **field, const char *text);

typedef struct Journal Journal;

/* If it was kept for another `target`, every local file counts as not yet dealt with. */
Journal *journal_open(const char *file, const char *target, GError **error);
void journal_close(Journal *journal);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Journal, journal_close)

/* Letters and digits that tell this journal from every other. */
const char *journal_sender(const Journal *journal);
/* Grows with each change. */
uint64_t journal_generation(Journal *journal);

/* A copy; zeroed if nothing is known. */
JournalEntry journal_get(Journal *journal, const char *path);
bool journal_has_stamp(Journal *journal, const char *path, const char *stamp);
/* The paths that start with `start` and whose records pass `test`. */
GPtrArray *journal_find(Journal *journal, const char *start,
                        bool (*test)(const JournalEntry *record));

/* It survives the process at once, and the machine after journal_flush(). */
bool journal_set(Journal *journal, const char *path, const JournalEntry *record, GError **error);
bool journal_flush(Journal *journal, GError **error);
