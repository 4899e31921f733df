/*
 * Writes a writable tree's local source back to a store, in the background. One thread hears what
 * has changed and holds it; others send it, and free what may be freed. Paths are those of the
 * tree. Any thread may call any of this.
 */
#pragma once

#include "base/request.h"
#include "tree/tree.h"
#include "upload/options.h"
#include "upload/send/removal.h"

typedef struct Uploader Uploader;

/* Whether the options go together. Fails with USAGE. */
bool uploader_check_options(const UploadOptions *options, const TreeOptions *tree, GError **error);

/* Before the tree is used. All three arguments must outlive it. Asks no store. */
Uploader *uploader_open(Tree *tree, const TreeOptions *tree_options, const UploadOptions *options,
                        GError **error);
/*
 * As a sync of everything, for as long as it makes progress. Returns how many uploads and removals
 * are left. `cancel`, which may be NULL, and context_stop_all() end it at once.
 */
size_t uploader_finish(Uploader *uploader, CancelToken *cancel);
/* Stops every wait of the program, and logs what is left pending. The tree is then only closed. */
void uploader_close(Uploader *uploader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Uploader, uploader_close)

/* Where it uploads to. */
const char *uploader_target_name(const Uploader *uploader);

typedef struct {
    char *path;
    uint64_t bytes;
    bool is_sending;
    GError *problem; /* May be NULL. If it is IO, it may pass by itself. */
} UploadEntry;

typedef struct {
    const char *target;
    GArray *pending;         /* UploadEntry, by path. */
    GArray *unfinished;      /* UploadEntry: stored, but in no whole save, as `problem` says. */
    uint64_t pending_bytes;  /* Of those. */
    uint64_t uploaded_bytes; /* Since the mount began. */
    uint64_t local_only;     /* After a sync: files that merely lie in the local folder. */
    bool is_known;           /* After a sync: the path has been written or removed here. */
} UploadReport;

void upload_report_clear(UploadReport *report);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(UploadReport, upload_report_clear)

/* It waits a moment for the latest changes to be seen, and for no store. */
UploadReport uploader_report(Uploader *uploader);

typedef struct {
    const char *path; /* Only what is in it, or holds it, is waited for. */
    double timeout;   /* Seconds without progress after which to give up; 0 for the mount's. */
    CancelToken *cancel;
    _Atomic uint64_t *done, *total;
} SyncRequest;

/* Waits until the store has all that is due to it now. What is pending in the report it has not. */
UploadReport uploader_sync(Uploader *uploader, const SyncRequest *request);

/* Why the save at `path` is not whole in the store, or NULL. Asks no store. */
char *uploader_explain(Uploader *uploader, const char *path);

/* The paths at or below `path` that are removed in the store. */
GPtrArray *uploader_find_removed(Uploader *uploader, const char *path, GError **error);
/* Shows them again on every node, and calls off the removals that the store does not have yet. */
bool uploader_restore(Uploader *uploader, const char *path, GError **error);

/* An array of Leftover, for what is stored at or below `path` but not shown. */
GPtrArray *uploader_find_leftovers(Uploader *uploader, const char *path, GError **error);
/* Fails if pruning `path` would be refused now, as while it awaits upload. Asks no store. */
bool uploader_check_prune(Uploader *uploader, const char *path, bool is_leftover, GError **error);
bool uploader_prune_leftover(Uploader *uploader, const Leftover *leftover, GError **error);
/* Deletes a checkpoint, or its tar, from the store; and its local copy. */
bool uploader_prune(Uploader *uploader, const char *path, GError **error);
