/* Tensors' bytes that are set up only when they are read, and only so many at a time. */
#pragma once

#include "base/blob.h"

typedef struct DeferredSet DeferredSet;

/* Any thread may call it. It reads nothing, and cannot fail. */
typedef Blob *(*DeferredOpen)(const void *key, void *data);

/* Takes `data`. The `limit` blobs that were used last stay open, as does one that proved damaged.
 */
DeferredSet *deferred_set_new(DeferredOpen open, void *data, GDestroyNotify free_data,
                              size_t limit);
void deferred_set_unref(DeferredSet *set);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DeferredSet, deferred_set_unref)

/* A nameless part of `whole`. It keeps the set alive, whose data must keep `key` alive. */
Blob *deferred_new(DeferredSet *set, const void *key, uint64_t size, const Blob *whole);
