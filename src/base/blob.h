/* A Blob is a function from a byte range to bytes. Its size and content never change. */
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct Blob Blob;

/* Any thread may call any of these, and several at once. The range has been checked. */
typedef struct {
    /* Fills all of buf or fails. Asks context_may_wait() before it waits for a network. */
    bool (*read)(Blob *self, void *buf, size_t len, uint64_t offset, GError **error);
    /* Starts to fetch what a read of the range would need. Never waits. May be NULL. */
    void (*prefetch)(Blob *self, uint64_t len, uint64_t offset);
    /* For a blob whose own bytes the cache keeps: how many of the range are there. Else NULL. */
    uint64_t (*held)(Blob *self, uint64_t len, uint64_t offset);
    /* Releases what the implementation holds, but not the struct itself. May be NULL. */
    void (*destroy)(Blob *self);
} BlobOps;

/* An implementation embeds this first in its own struct. */
struct Blob {
    const BlobOps *ops;
    gatomicrefcount refs;
    uint64_t size;
    char *name; /* For messages: a path or an address, with no secret in it. */
    char *id;   /* Equal ids mean equal bytes, also across mounts. NULL for a nameless part. */
};

/* Allocates a zeroed implementation of `struct_size` bytes. `name` and `id` are copied. */
void *blob_new(size_t struct_size, const BlobOps *ops, uint64_t size, const char *name,
               const char *id);
/* The same for a nameless part, such as a tensor: it shares the name of `whole` and has no id. */
void *blob_new_part(size_t struct_size, const BlobOps *ops, uint64_t size, const Blob *whole);

Blob *blob_ref(Blob *blob);
void blob_unref(Blob *blob); /* Accepts NULL. */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Blob, blob_unref)

/* Fills all of buf or fails; a range past the end is INCOMPLETE. */
bool blob_read(Blob *blob, void *buf, size_t len, uint64_t offset, GError **error);
/* The same into new memory. The caller has bounded `len`. */
GBytes *blob_read_bytes(Blob *blob, size_t len, uint64_t offset, GError **error);
/* The whole blob, or LIMIT if it is longer than `limit`. */
GBytes *blob_read_all(Blob *blob, size_t limit, GError **error);
/* A hint that the range, clipped to the blob, will be read. */
void blob_prefetch(Blob *blob, uint64_t len, uint64_t offset);

/* Goes where a prefetch of all of it would, but only reports the ranges of blobs that have `held`.
 */
typedef void (*BlobTracer)(Blob *cached, uint64_t len, uint64_t offset, void *data);
void blob_trace(Blob *blob, BlobTracer report, void *data);
/* Whether the calling thread's prefetch is such a trace. */
bool blob_is_tracing(void);

/* A nameless window onto `parent`, which it keeps alive. The caller has checked the range. */
Blob *blob_slice(Blob *parent, uint64_t start, uint64_t size);
/* The same as a file of its own, with an id derived from the parent's. */
Blob *blob_member(Blob *parent, uint64_t start, uint64_t size, const char *name);
/* A blob in memory, whose id is a digest of the bytes. Takes a reference to them. */
Blob *blob_from_bytes(GBytes *bytes, const char *name);
/* `size` zeros. */
Blob *blob_zeros(uint64_t size);
/* The blobs in `parts` end to end. Takes a reference to the array. `id` may be NULL. */
Blob *blob_concat(GPtrArray *parts, const char *name, const char *id);
/* An empty array that unrefs the blobs put in it. */
GPtrArray *blob_array_new(void);
