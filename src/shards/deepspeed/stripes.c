#include "shards/deepspeed/stripes.h"

typedef struct {
    Blob base;
    GPtrArray *vectors;
    uint64_t start, stripe;
} Stripes;

typedef struct {
    Blob *vector;
    uint64_t len, offset;
} Piece;

/* As much of the range as lies in its first stripe. */
static Piece first_piece(const Stripes *stripes, uint64_t len, uint64_t offset)
{
    uint64_t within = offset % stripes->stripe;
    return (Piece){stripes->vectors->pdata[offset / stripes->stripe],
                   MIN(len, stripes->stripe - within), stripes->start + within};
}

static void stripes_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    for (uint64_t done = 0; done < len;) {
        Piece piece = first_piece((Stripes *)self, len - done, offset + done);
        blob_prefetch(piece.vector, piece.len, piece.offset);
        done += piece.len;
    }
}

static bool stripes_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    for (size_t done = 0; done < len;) {
        Piece piece = first_piece((Stripes *)self, len - done, offset + done);
        /* Each rank is another object, and their round trips should overlap. */
        if (done == 0 && piece.len < len)
            stripes_prefetch(self, len, offset);
        if (!blob_read(piece.vector, (char *)buf + done, piece.len, piece.offset, error))
            return false;
        done += piece.len;
    }
    return true;
}

static void stripes_destroy(Blob *self)
{
    g_ptr_array_unref(((Stripes *)self)->vectors);
}

Blob *stripes_new(GPtrArray *vectors, uint64_t start, uint64_t stripe, uint64_t size)
{
    static const BlobOps ops = {
        .read = stripes_read, .prefetch = stripes_prefetch, .destroy = stripes_destroy};
    Stripes *stripes = blob_new_part(sizeof *stripes, &ops, size, vectors->pdata[0]);
    stripes->vectors = g_ptr_array_ref(vectors);
    stripes->start = start;
    stripes->stripe = stripe;
    return &stripes->base;
}
