/* An archive's members laid out as folders, as `tar -xf` would leave them but never outside. */
#pragma once

#include "archive/member_list.h"
#include "base/dir.h"

typedef struct Index Index;

/*
 * Takes the scan. A leading ".../folder_name/" that all members share is dropped.
 * Fails with LIMIT, naming `archive`.
 */
Index *index_new(Scan *scan, const char *folder_name, const char *archive, GError **error);
Index *index_ref(Index *index);
void index_unref(Index *index);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Index, index_unref)

const Scan *index_scan(const Index *index);
size_t index_cost(const Index *index);

/* A new reference to the listing of `path`, a path from index_descend(); "" is the top. */
Listing *index_list(const Index *index, const char *path);
/* The path of the folder that `entry`, listed in `path`, is or links to. */
char *index_descend(const Index *index, const char *path, const Entry *entry);
/* The member that holds the bytes of a listed file. */
const Member *index_member(const Index *index, const Entry *entry);
