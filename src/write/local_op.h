/* One change to a name of the local folder: the steps before and after the system call. */
#pragma once

#include "tree/local_layer_private.h"
#include "write/edit.h"

typedef struct {
    Writer *writer;       /* NULL until it has begun. */
    const char *path;     /* In the tree. */
    const char *relative; /* In the local folder. */
    int parent;           /* A descriptor for the *at() calls... */
    const char *name;     /* ...and the name in it. */
    bool holds_lock;
} Change;

/*
 * Opens the parent without following any link. With `maker`, folders that are missing are made
 * for that user, and the checkpoints on the way are marked as written.
 */
bool change_begin(Change *change, Writer *writer, const char *path, const Owner *maker,
                  GError **error);
/* The same for the second name of a rename or link, while `first` is going on. */
bool change_begin_also(Change *change, const Change *first, const char *path, const Owner *maker,
                       GError **error);
void change_end(Change *change);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Change, change_end)

/* Reports errno and returns false. A name that has vanished gives ESTALE, for the kernel to retry.
 */
bool change_fail(const Change *change, GError **error);

/* Marks the checkpoints above the name as written. */
void change_mark_above(const Change *change);
/* Marks the name itself, where that makes a difference. */
void change_mark(const Change *change, bool is_folder);

/* Gives a new name to `owner`, if this daemon serves other users. */
void change_give(const Change *change, const Owner *owner);

/* What the name is now. */
Node *change_result(const Change *change, GError **error);
