/* What all parts of the uploader work with. None of these fields changes. */
#pragma once

#include "source/listing_cache.h"
#include "store/upload_target.h"
#include "tree/local_layer.h"
#include "upload/finder.h"
#include "upload/holding.h"
#include "upload/journal.h"
#include "upload/options.h"

typedef struct {
    const UploadOptions *options;
    ListingCache *watch; /* The tree's listings of the target. */
    LocalLayer *writer;
    Target *target;
    Finder finder;
    Journal *journal;
    Holding *holding;
    int64_t opened; /* Nanoseconds since 1970. */
} Depot;

static inline bool depot_packs(const Depot *depot, const Parcel *parcel)
{
    return depot->options->format == UPLOAD_TAR && parcel->kind == PARCEL_FOLDER;
}

/* Whether the journal has not yet dealt with the file as it is. */
static inline bool depot_owes(const Depot *depot, const Member *member)
{
    return !journal_has_stamp(depot->journal, member->path, member->stamp);
}

static inline bool depot_is_written(const Depot *depot, const Member *member)
{
    return member_is_written(member) || local_layer_is_open(depot->writer, member->path);
}
