/*
 * While a lookup or a readdir is served, the kernel lets nobody make a name in that folder, and
 * nothing can kill a process that waits to. So on a writable mount the long waits for a store are
 * moved to requests that hold no such lock: readlink and opendir.
 */
#pragma once

#include "fuse/dispatch.h"

/*
 * As tree_lookup_deferring(). A run's virtual name that would wait for a stalled store gives a
 * placeholder instead: a folder, or a deferred link.
 */
Node *folder_lock_lookup(Tree *tree, const char *path, GError **error);
/* Handles the readlink of a deferred link. */
bool folder_lock_serve_readlink(const Request *request, GError **error);

/* A listing that opendir took for the first readdir. */
typedef struct {
    GPtrArray *nodes;
    GError *failure;
    gint64 taken;
    unsigned changes; /* local_layer_changes() before that. */
} EarlyListing;

/* Whether a folder that is opened with these flags is about to be listed. */
bool folder_lock_lists_early(const Tree *tree, int flags);
/* Fails only with WOULD_BLOCK. Other errors are kept for the readdir. */
bool folder_lock_list_early(Tree *tree, const char *path, EarlyListing *early, GError **error);
/* As tree_list(), but gives `early` if that is still good. Empties it. */
GPtrArray *folder_lock_list(Tree *tree, const char *path, EarlyListing *early, GError **error);
void early_listing_clear(EarlyListing *early);
