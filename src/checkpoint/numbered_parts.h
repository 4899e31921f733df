/* Which files are the ranks' or shards' parts of one checkpoint, going by their names. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/name_fields.h"

/* More files than this are not joined. */
#define MAX_PARTS 256

/* The number of `other` as a part, if the names differ in nothing else; or -1. */
int64_t numbered_parts_number(const NameFields *one, const NameFields *other);

/* Sets the `parts` of a folder whose model is in such files. */
bool numbered_parts_in_folder(Checkpoint *checkpoint, GError **error);

/*
 * Fails with INCOMPLETE if it has fewer parts than `earlier`, and a gap in their numbers or fewer
 * tensors. Fewer slices are no fault, as a job may resume on fewer ranks.
 */
bool numbered_parts_check_against(const Checkpoint *checkpoint, const Checkpoint *earlier,
                                  GError **error);
