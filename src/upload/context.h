/* What all parts of the uploader work with. Paths are relative to the local folder. */
#pragma once

#include "store/upload_target.h"
#include "tree/tree.h"
#include "upload/local/discover.h"
#include "upload/local/hardlinks.h"
#include "upload/local/journal.h"
#include "upload/options.h"

typedef struct {
    const UploadOptions *options;
    Tree *tree;
    Source *source; /* The target, as the tree reads it. */
    LocalLayer *local;
    Target *target;
    Discovery discovery;
    Journal *journal;
    HardlinkStore *hardlinks;
    int64_t opened;   /* Nanoseconds since 1970. */
    GMutex *writes;   /* Held while a write is noted. Taken just before the journal's. */
    GMutex *removals; /* Held while this node's records of removals are changed. */
} UploadContext;

static inline int64_t upload_now(void)
{
    return g_get_real_time() * 1000;
}

static inline bool upload_packs(const UploadContext *context, const UploadUnit *unit)
{
    return context->options->format == UPLOAD_TAR && unit->kind == UNIT_FOLDER;
}

static inline bool needs_upload(const UploadContext *context, const UploadFile *file)
{
    return !journal_has_stamp(context->journal, file->path, file->stamp);
}

static inline bool upload_is_open(const UploadContext *context, const UploadFile *file)
{
    return upload_file_is_written(file) || local_layer_is_open(context->local, file->path);
}

static inline bool upload_stat(const UploadContext *context, const char *path, struct stat *status)
{
    g_autofree char *file = g_build_filename(context->discovery.top->name, path, NULL);
    return lstat(file, status) == 0;
}
