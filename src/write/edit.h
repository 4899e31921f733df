/*
 * Changes to a writable tree, with the meanings of the system calls. They go to the local folder;
 * what only another source has is first copied there, or else hidden. Any thread may call them.
 * Each asks the sources before it changes anything, so one that fails with WOULD_BLOCK can be run
 * again. Other errors are mostly those of fail_errno().
 */
#pragma once

#include "overlay/open_files.h"
#include "tree/tree.h"

#include <sys/stat.h>

/* Whom a new name belongs to. */
typedef struct {
    uid_t uid;
    gid_t gid;
} Owner;

/* A file that is open for writing. */
typedef struct {
    int fd;
    OpenWriter *writer;
} WriteHandle;

/* These return what the name is afterwards. `mode` matters only with O_CREAT. */
Node *edit_open(Tree *tree, const char *path, int flags, mode_t mode, const Owner *owner,
                WriteHandle *handle, GError **error);
void edit_flush(Tree *tree, const WriteHandle *handle);
void edit_close(Tree *tree, const WriteHandle *handle);

typedef struct {
    bool has_mode, has_size;
    mode_t mode;
    off_t size;
    Owner owner;              /* -1 keeps either. */
    struct timespec times[2]; /* As for utimensat(). */
} Attributes;

Node *edit_set(Tree *tree, const char *path, const Attributes *attributes, const Owner *caller,
               GError **error);
/* The same for an open file, which may have no name. Returns 0 or an errno. */
int edit_set_open(int fd, const Attributes *attributes);

Node *edit_make_folder(Tree *tree, const char *path, mode_t mode, const Owner *owner,
                       GError **error);
Node *edit_make_symlink(Tree *tree, const char *path, const char *target, const Owner *owner,
                        GError **error);
Node *edit_link(Tree *tree, const char *from, const char *to, const Owner *owner, GError **error);

/* `is_recursive`: the remover has the name's folder open, as `rm -r` does. See removal.h. */
bool edit_unlink(Tree *tree, const char *path, bool is_recursive, GError **error);
bool edit_remove_folder(Tree *tree, const char *path, bool is_recursive, GError **error);
/* A folder with names that are not local gives EXDEV. `flags` may be RENAME_NOREPLACE. */
bool edit_rename(Tree *tree, const char *from, const char *to, unsigned flags, const Owner *owner,
                 GError **error);

/* Makes what was done to the names in a folder durable. Returns 0 or an errno. */
int edit_sync_folder(Tree *tree, const char *path);

/* The sorted paths at or below `path` that are hidden, each standing for all below it. */
GPtrArray *edit_find_hidden(Tree *tree, const char *path);
/* Shows again everything at or below `path`. */
bool edit_unhide(Tree *tree, const char *path, GError **error);
