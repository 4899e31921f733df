/* What all parts of the uploader work with. None of these fields changes. */
#pragma once

#include "source/source.h"
#include "store/upload_target.h"
#include "tree/local_layer.h"
#include "upload/local/discover.h"
#include "upload/local/hardlinks.h"
#include "upload/local/journal.h"
#include "upload/options.h"

typedef struct {
    const UploadOptions *options;
    Source *source; /* The target, as the tree reads it. */
    LocalLayer *local;
    Target *target;
    Discovery discovery;
    Journal *journal;
    HardlinkStore *hardlinks;
    int64_t opened; /* Nanoseconds since 1970. */
} UploadContext;

static inline bool depot_packs(const UploadContext *context, const UploadUnit *unit)
{
    return context->options->format == UPLOAD_TAR && unit->kind == UNIT_FOLDER;
}

/* Whether the journal has not yet dealt with the file as it is. */
static inline bool needs_upload(const UploadContext *context, const UploadFile *member)
{
    return !journal_has_stamp(context->journal, member->path, member->stamp);
}

static inline bool depot_is_written(const UploadContext *context, const UploadFile *member)
{
    return upload_file_is_written(member) || local_layer_is_open(context->local, member->path);
}
