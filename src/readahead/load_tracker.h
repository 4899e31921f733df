/*
 * What other opens, and the rest of a checkpoint, tell about how one of its files will be read. It
 * goes by what is cached, and never waits for a store. Any thread may use it.
 */
#pragma once

#include "shards/dcp/items.h"
#include "tree/tree.h"

/* What the opens of one file of weights, or of one rank's .distcp files, have shown lately. */
typedef struct {
    _Atomic uint64_t evidence[2]; /* Bytes of weights, and of the optimizer's state. */
} Load;

typedef struct {
    Blob *blob;    /* NULL for the open file. */
    GArray *items; /* DcpRange */
} RankFile;

typedef struct LoadTracker LoadTracker;

LoadTracker *load_tracker_new(Tree *tree);
void load_tracker_free(LoadTracker *tracker);

/*
 * Call as the file at `path` is opened; release the result with g_atomic_rc_box_release(). From a
 * model's second shard on, the next headers are fetched.
 */
Load *load_tracker_note_open(LoadTracker *tracker, const char *path, const Blob *file);

/* How many files, with this one, a loader may map and touch before it reads any of them. */
uint64_t load_tracker_count_mapped(const char *path);

/*
 * The shard after this one, or NULL. Also NULL unless a second shard of the model has been opened
 * lately, since the reader may want just the one.
 */
Blob *load_tracker_next_shard(LoadTracker *tracker, const char *path);

/*
 * RankFile array: the file at `path`, then those of its rank that torch's loader takes after it.
 * NULL unless the file is a distributed checkpoint's.
 */
GArray *load_tracker_rank_files(LoadTracker *tracker, const char *path);

/* Fetches from a file that has not been opened yet, after all else. */
void load_tracker_fetch(LoadTracker *tracker, Blob *file, uint64_t len, uint64_t offset);
