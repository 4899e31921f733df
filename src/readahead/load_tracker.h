/*
 * What the rest of a checkpoint tells about how one of its files will be read. It goes by what is
 * cached, and never waits for a store. Any thread may use it.
 */
#pragma once

#include "shards/dcp/items.h"
#include "tree/tree.h"

typedef struct LoadTracker LoadTracker;

LoadTracker *load_tracker_new(Tree *tree);
void load_tracker_free(LoadTracker *tracker);

/* Call as the file at `path` is opened. From a model's second shard on, the next headers come. */
void load_tracker_note_open(LoadTracker *tracker, const char *path);

/* How many files, with this one, a loader may map and touch before it reads any of them. */
uint64_t load_tracker_count_mapped(const char *path);

/* As dcp_items_of(), if the file is a distributed checkpoint's. Else NULL. */
GArray *load_tracker_items(LoadTracker *tracker, const char *path);

/*
 * Fetches up to `len` bytes of the shard after this one. Not unless a second shard of the model has
 * been opened lately, since the reader may want just the one.
 */
void load_tracker_fetch_next_shard(LoadTracker *tracker, const char *path, uint64_t len);

/* Fetches the optimizer's items, or the others, from the same rank's other .distcp files. */
void load_tracker_fetch_rest_of_rank(LoadTracker *tracker, const char *path, bool is_optimizer,
                                     uint64_t budget);
