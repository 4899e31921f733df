/*
 * Uploads the checkpoints of a writable tree's local source in the background. One thread looks
 * for what is owed and holds it; another sends it, oldest first, and frees what may be freed.
 * Any thread may call any of this.
 */
#pragma once

#include "base/request.h"
#include "tree/tree.h"
#include "upload/options.h"

typedef struct Uploader Uploader;

/* Whether the options go together. Fails with USAGE. */
bool uploader_check_options(const UploadOptions *options, const TreeOptions *tree, GError **error);

/* Before the tree is used. All three arguments must outlive it. Asks no store. */
Uploader *uploader_open(Tree *tree, const TreeOptions *tree_options, const UploadOptions *options,
                        GError **error);
/* Stops every wait of the program, and logs what is left pending. The tree is then only closed. */
void uploader_close(Uploader *uploader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Uploader, uploader_close)

typedef struct {
    char *path; /* In the tree. */
    uint64_t bytes;
    bool is_sending;
    GError *problem; /* May be NULL. If it is IO, it may pass by itself. */
} UploadEntry;

typedef struct {
    const char *target;
    GArray *pending;         /* UploadEntry, by path. */
    uint64_t pending_bytes;  /* Of those. */
    uint64_t uploaded_bytes; /* Since the mount began. */
} UploadReport;

void upload_report_clear(UploadReport *report);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(UploadReport, upload_report_clear)

/* It waits a moment for a fresh look at the source, and for no store. */
UploadReport uploader_report(Uploader *uploader);

typedef struct {
    const char *path; /* In the tree: only what is in it, or holds it, is waited for. */
    double timeout;   /* Seconds without progress after which to give up; 0 for the mount's. */
    CancelToken *cancel;
    _Atomic uint64_t *done, *total;
} SyncRequest;

/* Waits until what the source has now is uploaded. What is pending in the report could not be. */
UploadReport uploader_sync(Uploader *uploader, const SyncRequest *request);
