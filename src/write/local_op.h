/* One change to a name of the local folder: the steps before and after the system call. */
#pragma once

#include "tree/local_layer_private.h"
#include "write/edit.h"

typedef struct {
    LocalLayer *local;    /* NULL until it has begun. */
    const char *path;     /* In the tree. */
    const char *relative; /* In the local folder. */
    int parent;           /* A descriptor for the *at() calls... */
    const char *name;     /* ...and the name in it. */
    bool is_on_settings;
    bool holds_lock;
} LocalOp;

/*
 * Opens the parent without following any link. With `maker`, folders that are missing are made
 * for that user, and the checkpoints on the way are marked as written.
 */
bool local_op_begin(LocalOp *op, LocalLayer *local, const char *path, const Owner *maker,
                    GError **error);
/* The same for the second name of a rename or link, while `first` is going on. */
bool local_op_begin_also(LocalOp *op, const LocalOp *first, const char *path, const Owner *maker,
                         GError **error);
void local_op_end(LocalOp *op);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LocalOp, local_op_end)

/* Reports errno and returns false. A name that has vanished gives ESTALE, for the kernel to retry.
 */
bool local_op_fail(const LocalOp *op, GError **error);

/* Marks the checkpoints above the name as written. */
void local_op_mark_above(const LocalOp *op);
/* Marks the name itself, where that makes a difference. */
void local_op_mark(const LocalOp *op, bool is_folder);

/* Tells the hooks that the name was written. */
void local_op_report(const LocalOp *op, WriteKind kind);

/* Gives a new name to `owner`, if this daemon serves other users. */
void local_op_give(const LocalOp *op, const Owner *owner);

/* What the name is now. */
Node *local_op_result(const LocalOp *op, GError **error);
