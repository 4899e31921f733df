/* An archive's members laid out as folders, as `tar -xf` would leave them but never outside. */
#pragma once

#include "archive/member_list.h"
#include "base/access.h"

typedef struct MemberTree MemberTree;

/*
 * Takes the list. A leading ".../folder_name/" that all members share is dropped.
 * Members keep their modes, but belong to `owner`. Fails with LIMIT, naming `archive`.
 */
MemberTree *member_tree_new(MemberList *list, const char *folder_name, const char *archive,
                            Access owner, GError **error);
MemberTree *member_tree_ref(MemberTree *index);
void member_tree_unref(MemberTree *index);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MemberTree, member_tree_unref)

const MemberList *member_tree_scan(const MemberTree *index);
size_t member_tree_cost(const MemberTree *index);

/* A new reference to the listing of `path`, a path from member_tree_descend(); "" is the top. */
Listing *member_tree_list(const MemberTree *index, const char *path);
/* The path of the folder that `entry`, listed in `path`, is or links to. */
char *member_tree_descend(const MemberTree *index, const char *path, const Entry *entry);
/* The member that holds the bytes of a listed file. */
const Member *member_tree_member(const MemberTree *index, const Entry *entry);
