/*
 * What this node has written and uploaded, and what a crash may have left half done:
 *
 *   {"version": 2, "sender": RANDOM, "target": DIGEST}
 *   {"path": PATH, FIELD OF JournalEntry: VALUE, ...}
 *
 * A later line replaces an earlier one with the same path, and one with only a path forgets it. A
 * line that is cut short or damaged is dropped. To forget is safe: the file is then compared with
 * the store's. Any thread may call.
 */
#pragma once

#include "saves/record.h"
#include "upload/local/bursts.h"
#include "upload/local/job.h"

typedef enum {
    WRITING_NO,
    WRITING_COUNTED,  /* Through the mount: the next stamp is no news. */
    WRITING_IN_PLACE, /* Through the mount: a new stamp is a change, but no new save. */
} Writing;

/* What is known of one path. Each text may be NULL. Times are by this machine's clock. */
typedef struct {
    /* As a file. */
    char *stamp;     /* Of the local file, when it was last uploaded; see unit.h. */
    int64_t ctime;   /* After that. */
    char *version;   /* Of the stored file; "" if another rank's was stored in its place. */
    bool owned;      /* We put that version, rather than finding the same bytes there. */
    bool sending;    /* A put may have landed since. */
    char *upload_id; /* What that put may have left behind. */
    bool packed; /* The local file went into its folder's tar, or the stored file is that tar. */
    bool is_due; /* It was written through the mount. */
    char *noted; /* The stamp that the last write left. */
    int64_t writing; /* Writing */
    int64_t written; /* When that write was. */

    int64_t found; /* Not stored: the same, if it was found rather than reported. */

    /* As the name of a save. */
    int64_t kind; /* 1 + its UnitKind, once it is known to be a unit. */
    SaveAttempt attempt;
    int64_t attempt_began, round_began, last_write;
    int64_t writer, writer_started; /* The process, if it wrote through the mount. */
    bool is_counted;                /* The attempt's count includes this round. */
    bool is_replacing;              /* The round has written a state file that was there before. */
    int64_t closed;                 /* When the round was found in a whole stored save, or 0. */
    int64_t added, pause_before_added; /* Of the first new state file since then. */
    int64_t markers_from;              /* A marker that was written since then is of this round. */
    bool was_emptied; /* The name was removed, or renamed over, before the round... */
    bool has_arrived; /* ...or the folder came whole, by a rename. */
    bool is_dirty;    /* It has been written since it was last uploaded. */
    /* What the store was showing at `began`: a file's version, "/" for a folder, "" for nothing. */
    char *seen;
    int64_t seen_time, began;
    bool seen_tar;
    int64_t save_time, save_revision; /* The stored save that the local copy is of. */
    char *unfinished;                 /* Why the uploaded part makes no whole save. */
    bool is_freed;
    int64_t removed;     /* When, until the store has the removal. */
    bool removal_is_due; /* It can no longer turn out to be a replacement or a rotation. */
    int64_t rotated;     /* When it was last removed, which may hide that save on this node. */
    int64_t access_set;  /* When a folder's mode or owner was set, until the store has that. */
    JobProcess saver;    /* Not stored: who wrote the last state file, if through the mount. */
    Bursts bursts;       /* Not stored. */
    gint64 settled;      /* Not stored: the monotonic time of the last upload. */
} JournalEntry;

void journal_entry_clear(JournalEntry *entry);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(JournalEntry, journal_entry_clear)
/* Replaces one of an entry's texts by a copy of `text`. */
void journal_set_text(char **field, const char *text);

typedef struct Journal Journal;

/* If it was kept for another `target`, every local file counts as not yet uploaded. */
Journal *journal_open(const char *file, const char *target, GError **error);
void journal_close(Journal *journal);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Journal, journal_close)

/* Letters and digits that tell this journal from every other. */
const char *journal_sender(const Journal *journal);

/* A copy; zeroed if nothing is known. */
JournalEntry journal_get(Journal *journal, const char *path);
bool journal_has_stamp(Journal *journal, const char *path, const char *stamp);
/* The sorted paths at or below `path` whose entries pass `test`, which may be NULL. */
GPtrArray *journal_find(Journal *journal, const char *path,
                        bool (*test)(const JournalEntry *entry));
/* The names in `folder` at or below which there is an entry. */
GPtrArray *journal_children(Journal *journal, const char *folder);

/*
 * Locks the journal, for the entry to be changed. journal_commit() unlocks it. The change holds
 * even if that fails; it survives the process at once, and the machine after journal_flush().
 */
JournalEntry *journal_edit(Journal *journal, const char *path);
bool journal_commit(Journal *journal, GError **error);
void journal_forget(Journal *journal, const char *path);
bool journal_flush(Journal *journal, GError **error);
