/* One name as the store has it at one moment: its files, its records, and what they amount to. */
#pragma once

#include "saves/record_names.h"

typedef struct {
    Arena *arena;
    Dir *parent; /* The store's own folder. */
    const char *name, *key;
    GPtrArray *entries;      /* Entry: its records and summaries. */
    GPtrArray *records;      /* Record */
    FileSet *plain;          /* What lies under the name. Of folders, only "" is there. */
    bool has_records_inside; /* It is a folder that has become a run. */
                             /* Set by stored_name_resolve(). */
    SaveState state;
    const Record *holder; /* The record with the latest save, or NULL. */
    const Save *save;     /* That save if it counts, else NULL. */
    RemovalNote removal;  /* The latest. */
    FileSet *files;       /* What a reader is given, or would be if it were not removed. */
    bool is_exact;        /* The plain files are the save's, and no others. */
} StoredName;

StoredName *stored_name_new(Dir *parent, const char *name);
void stored_name_free(StoredName *stored);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(StoredName, stored_name_free)

/* Reads its records that are in `listing`, of the records' folder. STALE if one has changed. */
bool stored_name_read_records(StoredName *stored, const Listing *listing, GError **error);
/* Adds a plain file; `path` is within the name. */
void stored_name_add_plain(StoredName *stored, const char *path, const Entry *entry);
/* Adds the plain files of the name's subfolder `path`, and with `is_deep` those below it. */
bool stored_name_list_plain(StoredName *stored, const char *path, bool is_deep, GError **error);
/* Draws the reader's conclusions, for the files of one subfolder or, if that is NULL, for all. */
bool stored_name_resolve(StoredName *stored, const char *subfolder, GError **error);

/* The record with the latest save, or NULL; and the latest removal. */
const Record *stored_name_latest(const StoredName *stored, RemovalNote *removal);
/* Sets the mode and owner, if they were changed after the latest save and removal. */
bool stored_name_apply_access(const StoredName *stored, SavedFile *attributes);
/* The record whose part has, or may have, stored this plain file; or NULL. */
const Record *stored_name_claimant(const StoredName *stored, const SavedFile *plain);
bool stored_name_has_parts(const StoredName *stored);
Summary stored_name_summary(const StoredName *stored);
/* Opens one of `files` or `plain`. */
Blob *stored_name_open(const StoredName *stored, const SavedFile *file, GError **error);

/* The folder `path` below `dir`, which need not exist. Neither asks a store. */
Dir *store_folder(Dir *dir, const char *path);
/* A folder that does not exist, or is a file, has no names. */
Listing *store_list(Dir *dir, GError **error);
/* Whether a save is incomplete without a file of this name. */
bool file_is_state(const char *path);
