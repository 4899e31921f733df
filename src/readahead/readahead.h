/*
 * Decides, for one open file, what to fetch before it is asked for. The layers below map each
 * range to their own inputs, so a view of the weights never pulls the optimizer's state.
 */
#pragma once

#include "cache/cache.h"
#include "readahead/load_tracker.h"
#include "readahead/range.h"

typedef struct Readahead Readahead;

Readahead *readahead_new(const Node *file, Cache *cache);
/* Before the first read: the file lies at `path` of the tree that `tracker` watches. */
void readahead_track(Readahead *readahead, LoadTracker *tracker, const char *path);
/* Cancels what it has asked for and has not yet started. */
void readahead_free(Readahead *readahead);

/* Call before each read, once. Any thread may; it never waits for a network. */
void readahead_note(Readahead *readahead, uint64_t len, uint64_t offset);
