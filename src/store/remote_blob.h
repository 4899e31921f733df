/* A blob in a remote store. Besides plain reads, it hands over a range while that arrives. */
#pragma once

#include "base/blob.h"
#include "base/request.h"

typedef struct {
    /* Gets each byte of the range once, in order, and only bytes of the blob's own version. */
    void (*write)(void *data, const void *bytes, size_t len);
    void *data;
    gint64 since;        /* The monotonic time from which the timeout counts; 0 for now. */
    CancelToken *cancel; /* Cancelling it ends the transfer. May be NULL. */
} Sink;

typedef struct {
    /* Gives the sink the whole range, which is not empty, retrying as needed; or fails. */
    bool (*stream)(Blob *self, const Sink *sink, uint64_t len, uint64_t offset, GError **error);
    void (*destroy)(Blob *self); /* As in BlobOps. */
} RemoteOps;

/* An implementation embeds this first in its own struct. */
typedef struct {
    Blob base;
    const RemoteOps *ops;
    char *former_id; /* Under which ckptfs 0.1 cached the same bytes, if that differs. Owned. */
} RemoteBlob;

/* As blob_new(). `id` is required. */
void *remote_new(size_t struct_size, const RemoteOps *ops, uint64_t size, const char *name,
                 const char *id);
bool blob_is_remote(const Blob *blob);

/* The caller has checked the range. After a failure, what the sink was given is still right. */
bool remote_stream(Blob *blob, const Sink *sink, uint64_t len, uint64_t offset, GError **error);
