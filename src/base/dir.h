/* A Dir lists names and opens them. It is a cheap handle: making one touches no store. */
#pragma once

#include "base/blob.h"

typedef enum { ENTRY_FILE, ENTRY_DIR, ENTRY_LINK } EntryKind;

/* What a writable mount adds to an entry. */
typedef enum {
    ENTRY_NARROWED = 64, /* A merged folder whose mode is narrower than its first copy's. */
    ENTRY_WRITTEN = 1,   /* Through the mount: it wins over other copies, and is no archive. */
    ENTRY_OPEN = 2,      /* It, or a file below it, is open for writing. */
    ENTRY_LOWER = 4,     /* In overlay/upper_lower.h: only the lower folder has it... */
    ENTRY_BOTH = 8,      /* ...or both have a folder of this name. */
    ENTRY_RECORDED = 16, /* In saves/saves_dir.h: its time, mode and owner are the saver's. */
} EntryFlag;

typedef struct {
    const char *name;
    EntryKind kind; /* Of what a symbolic link leads to; ENTRY_LINK if it leads nowhere. */
    uint32_t mode;  /* Permission bits, or 0 if the store has none. */
    uint64_t size;
    int64_t mtime;       /* Nanoseconds since 1970, or 0 if the store does not say. */
    const char *version; /* Changes whenever a file's bytes do. NULL for a folder. */
    const char *link;    /* A symbolic link's target, else NULL. */
    unsigned flags;
    /* Without an owner it is the daemon's. With one, a mode of 0 means just that. See access.h. */
    bool has_owner;
    uint32_t uid, gid;
    const char *origin; /* For the Dir that listed it to find it again. May be NULL. */
} Entry;

/* A folder's entries at one moment, sorted by strcmp(). Immutable once finished. */
typedef struct Listing {
    const Entry *entries;
    size_t count;
    char *digest;             /* Equal digests mean equal entries. */
    char *names_digest;       /* The same for the names and kinds alone. */
    struct Listing *withheld; /* Names that are there but not shown, or NULL. It is owned. */
    gint64 asked;             /* The monotonic time at which its store was asked, or 0. */
    /* Private. */
    GArray *array;
    GStringChunk *strings;
} Listing;

Listing *listing_new(void);
/* Copies the entry. One whose name no file can have ("", ".", "..", a slash, too long) is left out.
 */
void listing_add(Listing *listing, const Entry *entry);
/* Sorts and returns the listing. Of two entries with one name a folder wins, else the first. */
Listing *listing_finish(Listing *listing);
const Entry *listing_find(const Listing *listing, const char *name);
/* The index of the first entry whose name is not less than `name`. */
size_t listing_lower_bound(const Listing *listing, const char *name);
/* Roughly the bytes of memory that it takes. */
size_t listing_cost(const Listing *listing);
Listing *listing_ref(Listing *listing);
void listing_unref(Listing *listing); /* Accepts NULL. */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Listing, listing_unref)

typedef struct Dir Dir;

/* Any thread may call any of these. `entry` comes from a listing of the same folder. */
typedef struct {
    /* The whole listing or an error, never a part. Asks context_may_wait() before it waits. */
    Listing *(*list)(Dir *self, GError **error);
    Dir *(*open_dir)(Dir *self, const Entry *entry);
    /* The very version that `entry` describes; if that is gone, its reads fail with STALE. */
    Blob *(*open_blob)(Dir *self, const Entry *entry, GError **error);
    /* Whether the container that holds the folder, such as a tar, is whole. May be NULL. */
    bool (*check)(Dir *self, GError **error);
    /* Sets *archive if a listing would first have to decode all of that large file. May be NULL. */
    bool (*find_packed)(Dir *self, Blob **archive, GError **error);
    /* Releases what the implementation holds, but not the struct itself. May be NULL. */
    void (*destroy)(Dir *self);
} DirOps;

/* An implementation embeds this first in its own struct. */
struct Dir {
    const DirOps *ops;
    gatomicrefcount refs;
    char *name;       /* For messages: a path or an address, with no secret in it. */
    char *id;         /* Tells this folder from every other, also across mounts. */
    bool local;       /* The name is a path on this machine. */
    bool is_relisted; /* It was listed afresh because an object in it had changed. */
};

/* Allocates a zeroed implementation of `struct_size` bytes. `name` and `id` are copied. */
void *dir_new(size_t struct_size, const DirOps *ops, const char *name, const char *id);
/* The same for the subfolder `child` of `parent`. */
void *dir_new_child(size_t struct_size, const Dir *parent, const char *child);
Dir *dir_ref(Dir *dir);
void dir_unref(Dir *dir); /* Accepts NULL. */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Dir, dir_unref)

bool dir_check(Dir *dir, GError **error);
/* Fails with INCOMPLETE if that archive is still growing. */
bool dir_get_undecoded(Dir *dir, Blob **archive, GError **error);
/* Each returns a new reference. */
Listing *dir_list(Dir *dir, GError **error);
Dir *dir_open_dir(Dir *dir, const Entry *entry);
Blob *dir_open_blob(Dir *dir, const Entry *entry, GError **error);
