/*
 * The inodes that the kernel knows. Each version of a file and each target of a link has its own,
 * so the kernel may keep their pages; a local file keeps one for as long as it does on its disk.
 * An inode holds a path and attributes, never data: opening it asks the tree again.
 */
#pragma once

#include "tree/local_layer.h"
#include "tree/node.h"

#include <fuse_lowlevel.h>

typedef struct Inodes Inodes;

/* `writer` may be NULL. What it has locally is shown with all of its own attributes. */
Inodes *inodes_new(const LocalLayer *writer);
void inodes_free(Inodes *inodes);

/* Counts one lookup of `node`, which is at `path`, and fills in the number and attributes. */
void inodes_enter(Inodes *inodes, const char *path, const Node *node,
                  struct fuse_entry_param *entry);
void inodes_forget(Inodes *inodes, fuse_ino_t ino, uint64_t lookups);
unsigned inodes_count(Inodes *inodes);
/* The kernel never looks the top up, so its attributes are told apart. */
void inodes_set_top(Inodes *inodes, Entry top);

/* The kernel vouches for `ino` in all of these. Strings are the caller's to g_free(). */
/* The inode's path, or that of `name` in it if that is not NULL. */
char *inodes_path(Inodes *inodes, fuse_ino_t ino, const char *name);
char *inodes_target(Inodes *inodes, fuse_ino_t ino, bool *is_alias);
void inodes_stat(Inodes *inodes, fuse_ino_t ino, struct stat *status);

typedef struct {
    int fd;            /* The descriptor that the readers of a local file share, or -1. */
    bool is_unchanged; /* The file is as it was when last opened. */
    bool is_first;     /* It has never been opened before. */
} InodeOpen;

/*
 * Counts an open of the inode as `node`.
 * Returns 0 or an errno: ESTALE if the inode was made for something else.
 */
int inodes_open(Inodes *inodes, fuse_ino_t ino, const Node *node, InodeOpen *opened);
/*
 * For an open that cannot be sent back: if the file has become the blob `node` since its lookup, as
 * when a local copy is freed, the inode stands for that from now on, and keeps none of its pages.
 * Nothing changes if it is open, or if its size or its readers differ.
 */
void inodes_follow_change(Inodes *inodes, fuse_ino_t ino, const Node *node);
void inodes_close(Inodes *inodes, fuse_ino_t ino);
/* Whether it is a file that is open, or any folder. */
bool inodes_may_be_open(Inodes *inodes, fuse_ino_t ino);

/* Lets the inode stand for `node`, its local copy. False if readers still have the original. */
bool inodes_adopt(Inodes *inodes, fuse_ino_t ino, const Node *node);
/* Tells the inode of a writer's descriptor, which it borrows. */
void inodes_add_writer(Inodes *inodes, fuse_ino_t ino, int fd);
void inodes_remove_writer(Inodes *inodes, fuse_ino_t ino, int fd);
/* A new descriptor of the inode's file if that is open and has lost its name; else -1. */
int inodes_dup_unlinked(Inodes *inodes, fuse_ino_t ino);

/* Follows the rename of a file or folder, or its removal if `to` is NULL. */
void inodes_move(Inodes *inodes, const char *from, const char *to);
