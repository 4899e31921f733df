/* What one path of the tree is, at one moment. */
#pragma once

#include "saves/saves_dir.h"

#include "base/access.h"

#include <sys/stat.h>

typedef struct Node Node;

/* How the tree walks a folder. They work only within the lookup that found the node. */
typedef struct {
    Node *(*lookup)(Node *self, const char *name, GError **error);
    /* Appends nodes that describe the entries, but cannot be walked. */
    bool (*list)(Node *self, GPtrArray *nodes, GError **error);
    void (*destroy)(Node *self); /* May be NULL. */
    /* As `lookup`, but it may give a deferred link. May be NULL. */
    Node *(*lookup_deferring)(Node *self, const char *name, GError **error);
} FolderOps;

struct Node {
    char *name;
    EntryKind kind;
    uint32_t mode;
    uid_t uid;
    gid_t gid;
    uint64_t size;
    int64_t mtime; /* 0 if there is none. */
    /* In a listing: only the name and kind are known, and a lookup must tell the rest. */
    bool needs_lookup;
    bool is_virtual; /* A virtual name, or something below one. */
    bool is_view;    /* The folder of a view, and not one of its subfolders. */
    /* Only some users may learn that the name exists, so the kernel must not remember it. */
    bool has_private_name;

    /* A link. */
    char *target;
    bool is_volatile; /* It may lead elsewhere when the sources change. */

    /* A file is either a local one, which may change while it is open... */
    char *local_path;
    uint64_t local_device, local_inode;
    /* ...or a blob. */
    Blob *blob;
    SaveId save;       /* If it is a state file of a recorded folder in a store. */
    unsigned fan_in;   /* Bytes fetched for each byte read. */
    bool weights_only; /* Whoever reads much of it will read all of it. */

    /* A folder that the kernel may be shown with a wider mode, so its entries must be limited too.
     */
    bool limits_entries;
    const FolderOps *ops;
};

/* Allocates a zeroed node of `struct_size` bytes, which a folder's implementation embeds first. */
void *node_new(size_t struct_size, const char *name, EntryKind kind, int64_t mtime);
Node *node_new_link(const char *name, const char *target, int64_t mtime);
/* An alias whose target is DEFERRED_TARGET: reading it takes another lookup. */
Node *node_new_deferred_link(const char *name, int64_t mtime);
#define DEFERRED_TARGET "@unresolved"
/* Takes `blob`. Returns NULL if it is NULL. */
Node *node_new_file(const char *name, Blob *blob, int64_t mtime);
Node *node_new_unresolved(const char *name, EntryKind kind);
/* The local file or folder at the absolute `path`; a folder's node cannot be walked. */
Node *node_new_local(const char *path, const struct stat *status);
/* The stored entry of `dir`; a folder's node cannot be walked. */
Node *node_of_entry(Dir *dir, const Entry *entry, GError **error);

Access node_access(const Node *node);
void node_set_access(Node *node, Access access);
/* Makes it no more readable than what it is derived from, and returns it. Accepts NULL. */
Node *node_limit(Node *node, Access readers);

void node_free(Node *node); /* Accepts NULL. */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Node, node_free)
