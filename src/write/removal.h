/*
 * What it means for the stored copy that a name is removed or renamed: the table "Removing" of
 * docs/reference/saving.md. Without an uploader every removal is REMOVAL_LOCAL.
 */
#pragma once

#include "tree/local_layer_private.h"
#include "tree/tree.h"

typedef enum {
    REMOVAL_LOCAL,    /* A local copy goes; a name that has none gets a whiteout on this node. */
    REMOVAL_ROTATION, /* The same, for a checkpoint below the newest. */
    REMOVAL_DEFERRED, /* A step of `rm -r`, which takes effect with the checkpoint's rmdir. */
    REMOVAL_SHARED,   /* It is gone at once, and other nodes are to follow. */
} RemovalKind;

typedef struct {
    LocalLayer *local;
    const char *path;
    RemovalKind kind;
    bool was_local;
    bool is_checkpoint;     /* Set only for the outermost. */
    GPtrArray *rolled_back; /* The paths of the rotated checkpoints that go with it, or NULL. */
} Removal;

/* A REMOVAL_LOCAL. It borrows `path`. */
Removal removal_new(Tree *tree, const char *path);
void removal_clear(Removal *removal);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Removal, removal_clear)

/* Before anything changes. `is_recursive`: the remover has the name's folder open, as `rm -r` does.
 */
bool removal_classify(Removal *removal, Tree *tree, bool is_folder, bool is_recursive,
                      GError **error);
/* Once the local copy, if there was one, has gone. */
bool removal_finish(const Removal *removal, GError **error);

/* `path` has just been made anew, which replaces a checkpoint that was rotated out of that name. */
void removal_note_new(LocalLayer *local, const char *path);

/* Gives `path` a whiteout. */
bool removal_hide(LocalLayer *local, const char *path, GError **error);
