/*
 * One node's record of one name in the store; docs/reference/protocol.md describes it. Everything
 * here is allocated from an Arena, and lives as long as that does.
 */
#pragma once

#include "base/dir.h"

typedef GPtrArray Arena;
Arena *arena_new(void);
#define arena_free g_ptr_array_unref
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Arena, arena_free)
/* Each returns what the arena now owns. */
void *arena_take(Arena *arena, void *value, GDestroyNotify destroy);
const char *arena_text(Arena *arena, const char *text);
GPtrArray *arena_array(Arena *arena);
#define ARENA_COPY(arena, value) arena_take(arena, g_memdup2(value, sizeof *(value)), g_free)

/* Who wrote a part, as far as that can be known. */
typedef struct {
    int64_t since;    /* The writer, and its mount, have been running from then on. */
    int64_t round;    /* How many times it has saved the name. */
    int64_t previous; /* When it wrote the save before, or 0. */
    int64_t written;
} SaveAttempt;

bool attempt_overlaps(const SaveAttempt *one, const SaveAttempt *other);
bool attempt_is_same_save(const SaveAttempt *one, const SaveAttempt *other);

typedef struct {
    const char *path;    /* Within the name; "" for the name itself. */
    const char *version; /* NULL for a folder, and until the file is stored. */
    const char *node;    /* That stored it; NULL if another tool did. */
    int64_t size, mtime, mode, uid, gid;
    bool has_owner, is_folder, is_state;
    bool is_removed;     /* It was dropped by a removal, which can be taken back. */
    int64_t stored_time; /* As the store lists it, where it is. */
    /* Of a kept file: where it is in the records' folder, and until when it may be needed. */
    const char *kept_at, *kept_version;
    int64_t kept_until;
    SaveAttempt kept_for;
} SavedFile;

/* SavedFile by path, in order. */
typedef GTree FileSet;
FileSet *file_set_new(Arena *arena);
/* Adds a copy, which it returns, in the place of any file of that path. */
SavedFile *file_set_add(Arena *arena, FileSet *files, const SavedFile *file);
/* These accept a NULL set. */
SavedFile *file_set_find(FileSet *files, const char *path);
bool file_set_has_version(FileSet *files, const SavedFile *file);
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `file`. */
#define FOR_EACH_FILE(file, files)                                                                 \
    for (GTreeNode *file##_node = (files) ? g_tree_node_first(files) : NULL; file##_node;          \
         file##_node = g_tree_node_next(file##_node))                                              \
        for (SavedFile *file = g_tree_node_value(file##_node); file; file = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

/* A node's part of a save, or a whole save. */
typedef struct {
    int64_t time;     /* Orders the saves of a name, and tells them apart. 0 if there is none. */
    int64_t revision; /* Counts the later changes to a whole save. */
    int64_t replaces; /* The time of the save that was current before. */
    int64_t stored;   /* When it became whole. */
    SaveAttempt attempt;
    bool is_done; /* A part whose files are all stored. */
    FileSet *files;
    FileSet *dropped; /* Versions that are in the store, but no longer of this name. */
} Save;

typedef struct {
    int64_t time; /* 0 if there is none. */
    bool is_restored, is_pruned;
} RemovalNote;

/* A chmod or chown of the name. */
typedef struct {
    int64_t time; /* 0 if there is none. */
    int64_t mode, uid, gid;
} AccessNote;

typedef struct {
    const char *name, *node;
    Save part, save;
    SaveAttempt withdrawn; /* Of the last part that was done when a new one took its place. */
    GPtrArray *kept;       /* SavedFile */
    int64_t slots_since; /* Names the slots for its own kept files; see transfer_retire_slots(). */
    RemovalNote removal;
    AccessNote access;
    Entry entry; /* The record's own, if it is stored. */
} Record;

/* `entry` is in the records' folder `dir`. A damaged record is FORMAT, a newer one UNSUPPORTED. */
Record *record_load(Arena *arena, Dir *dir, const Entry *entry, GError **error);
GBytes *record_print(const Record *record);

/* Gives `entry` the time, mode and owner of `file`. */
void saved_file_describe(const SavedFile *file, Entry *entry);
