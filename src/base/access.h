/* Who may read a file, and who may read what is made of several. */
#pragma once

#include "base/dir.h"

#include <sys/types.h>

typedef struct {
    uid_t uid;
    gid_t gid;
    uint32_t mode; /* Permission bits. */
} Access;

/* What a store without owners and modes has: the daemon's, and readable by all. */
Access access_default(EntryKind kind);
Access access_of_entry(const Entry *entry);
void entry_set_access(Entry *entry, Access access);

/* Who may read it, as the mode of a file would say so. A folder must be searchable too. */
Access access_readers(Access access, EntryKind kind);
/* Those who may pass through a folder, in the same form. */
Access access_searchers(Access folder);
Access entry_readers(const Entry *entry);
bool access_is_public(Access readers);

/*
 * `access`, without those who are not among `readers`. Where one owner and one group cannot say
 * that exactly, fewer may read.
 */
Access access_limit(Access access, EntryKind kind, Access readers);
/* The same for something in a folder that has `readers`; its owner keeps it. */
Access access_within(Access access, EntryKind kind, Access readers);

/* `readers`, without those who may not read each file of the listing, and its folder `name`. */
Access listing_limit_readers(const Listing *listing, const char *name, Access readers);
/* `access`, without those who cannot pass the local folders above `path`. Those at and above
 * `reached`, which may be NULL, do not count. */
Access access_within_path(Access access, EntryKind kind, const char *path, const char *reached);

/* Someone who is neither root nor the daemon's own user. */
typedef struct {
    uid_t uid;
    size_t group_count;
    gid_t groups[];
} User;

/* `wanted` is a mask of R_OK, W_OK and X_OK. A NULL user may do anything. */
bool access_permits(Access access, const User *user, int wanted);
