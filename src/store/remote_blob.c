#include "store/remote_blob.h"

static void append(void *data, const void *bytes, size_t len)
{
    char **cursor = data;
    memcpy(*cursor, bytes, len);
    *cursor += len;
}

static bool remote_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    char *cursor = buf;
    Sink sink = {.write = append, .data = (void *)&cursor};
    return remote_stream(self, &sink, len, offset, error);
}

static void remote_destroy(Blob *self)
{
    const RemoteOps *ops = ((RemoteBlob *)self)->ops;
    if (ops->destroy)
        ops->destroy(self);
    g_free(((RemoteBlob *)self)->former_id);
}

static const BlobOps remote_ops = {.read = remote_read, .destroy = remote_destroy};

void *remote_new(size_t struct_size, const RemoteOps *ops, uint64_t size, const char *name,
                 const char *id)
{
    RemoteBlob *blob = blob_new(struct_size, &remote_ops, size, name, id);
    blob->ops = ops;
    return blob;
}

bool blob_is_remote(const Blob *blob)
{
    return blob->ops == &remote_ops;
}

bool remote_stream(Blob *blob, const Sink *sink, uint64_t len, uint64_t offset, GError **error)
{
    return ((RemoteBlob *)blob)->ops->stream(blob, sink, len, offset, error);
}
