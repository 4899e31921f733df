/*
 * The order in which a checkpoint's files go. A store has no way to show several files at once, so
 * the order must keep what has arrived from passing for a complete checkpoint.
 */
#pragma once

#include "upload/local/unit.h"

typedef enum {
    STAGE_PART,   /* Optimizer, shards, settings: nobody takes these for a model. */
    STAGE_SIDE,   /* Would pass for the weights, were there no part. */
    STAGE_MODEL,  /* The weights, an index of shards, a layout's sign. */
    STAGE_MARKER, /* What the trainer itself writes last. */
} Stage;

Stage order_stage(const UploadUnit *unit, const UploadFile *member);

/* Sorts some of the unit's files. */
void order_sort(const UploadUnit *unit, GPtrArray *files);

/*
 * Where order is not enough, one of the sorted files that is to be stored empty first, and filled
 * after the rest of its stage; else NULL. `replaced` of them take the place of stored files.
 */
const UploadFile *order_guard(const UploadUnit *unit, const GPtrArray *files, guint replaced);

/* Whether it has an optimizer, a rank's file or the like. */
bool order_has_parts(const UploadUnit *unit);
