/*
 * The inodes that the kernel knows. Each version of a file and each target of a link has its own,
 * so the kernel may keep their pages; a local file keeps one for as long as it does on its disk.
 * An inode holds a path and attributes, never data: opening it asks the tree again.
 */
#pragma once

#include "tree/node.h"

#include <fuse_lowlevel.h>

typedef struct Inodes Inodes;

Inodes *inodes_new(void);
void inodes_free(Inodes *inodes);

/* Counts one lookup of `node`, which is at `path`, and fills in the number and attributes. */
void inodes_enter(Inodes *inodes, const char *path, const Node *node,
                  struct fuse_entry_param *entry);
void inodes_forget(Inodes *inodes, fuse_ino_t ino, uint64_t lookups);

/* The kernel vouches for `ino` in all of these. Strings are the caller's to g_free(). */
/* The inode's path, or that of `name` in it if that is not NULL. */
char *inodes_path(Inodes *inodes, fuse_ino_t ino, const char *name);
char *inodes_target(Inodes *inodes, fuse_ino_t ino);
void inodes_stat(Inodes *inodes, fuse_ino_t ino, struct stat *status);
/* Whether `node` is the very thing that the inode was made for. */
bool inodes_match(Inodes *inodes, fuse_ino_t ino, const Node *node);

/*
 * Opens the inode's local file, or shares the descriptor that it has. Returns it, or -errno.
 * *unchanged tells whether the file is as it was when last opened.
 */
int inodes_open_local(Inodes *inodes, fuse_ino_t ino, bool *unchanged);
void inodes_close_local(Inodes *inodes, fuse_ino_t ino);
