#include "archive/decompressed_blob.h"

#include "base/request.h"

#define CHUNK (4 * CACHE_UNIT)
#define MAX_IDLE_PASSES 8

struct DecodePass {
    Decompressor *decoder;
    Cache *cache;
    char *id; /* Of the decoded stream. */
    uint64_t position;
    GError *failure; /* Held back until the bytes before it have been given. */
    /* Guarded by lock while the pass is among `passes`. */
    bool busy;
    uint64_t claimed_at;
    char chunk[CHUNK];
};

typedef struct {
    Blob base;
    Blob *source;
    Codec codec;
    Cache *cache;
} Decoded;

static GMutex lock;
static GCond returned;
static GQueue passes; /* Those that serve reads, the longest unused first. */

static char *decoded_id(const Blob *source)
{
    return g_strconcat(source->id, " decoded", NULL);
}

DecodePass *decode_pass_new(Blob *source, Codec codec, Cache *cache)
{
    DecodePass *pass = g_new0(DecodePass, 1);
    pass->decoder = decompressor_new(source, codec, cache);
    pass->cache = cache;
    pass->id = decoded_id(source);
    return pass;
}

void decode_pass_free(DecodePass *pass)
{
    decompressor_free(pass->decoder);
    g_clear_error(&pass->failure);
    g_free(pass->id);
    g_free(pass);
}

bool decode_pass_next(DecodePass *pass, const void **bytes, size_t *len, GError **error)
{
    *bytes = pass->chunk;
    *len = 0;
    if (!pass->failure &&
        decompressor_read(pass->decoder, pass->chunk, CHUNK, len, &pass->failure)) {
        size_t padded = (*len + CACHE_UNIT - 1) / CACHE_UNIT * CACHE_UNIT;
        memset(pass->chunk + *len, 0, padded - *len);
        cache_put(pass->cache, pass->id, pass->chunk, padded, pass->position);
    }
    pass->position += *len;
    if (!pass->failure || (*len > 0 && error_is(pass->failure, CKPT_ERROR_INCOMPLETE)))
        return true;
    g_propagate_error(error, g_error_copy(pass->failure));
    return false;
}

uint64_t decode_pass_position(const DecodePass *pass)
{
    return pass->position;
}

/* The pass that is nearest before `offset`, or NULL if a busy one was nearer and has returned. */
static DecodePass *claim(const Decoded *decoded, uint64_t offset)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    DecodePass *nearest = NULL;
    for (GList *link = passes.head; link; link = link->next) {
        DecodePass *pass = link->data;
        if (g_str_equal(pass->id, decoded->base.id) && pass->claimed_at <= offset &&
            (!nearest || pass->claimed_at > nearest->claimed_at))
            nearest = pass;
    }
    if (nearest && nearest->busy) {
        g_cond_wait(&returned, &lock);
        return NULL;
    }
    if (!nearest) {
        nearest = decode_pass_new(decoded->source, decoded->codec, decoded->cache);
        g_queue_push_tail(&passes, nearest);
    }
    nearest->busy = true;
    return nearest;
}

static void give_back(DecodePass *pass, bool keep)
{
    g_mutex_lock(&lock);
    g_queue_remove(&passes, pass);
    pass->busy = false;
    pass->claimed_at = pass->position;
    DecodePass *dropped = keep ? NULL : pass;
    if (keep)
        g_queue_push_tail(&passes, pass);
    for (GList *link = passes.head; link && !dropped && passes.length > MAX_IDLE_PASSES;
         link = link->next)
        dropped = ((DecodePass *)link->data)->busy ? NULL : link->data;
    g_queue_remove(&passes, dropped);
    g_cond_broadcast(&returned);
    g_mutex_unlock(&lock);
    if (dropped)
        decode_pass_free(dropped);
}

/* The range lies within one chunk. */
static bool decode_to(DecodePass *pass, const Decoded *decoded, void *buf, size_t len,
                      uint64_t offset, GError **error)
{
    const void *bytes = NULL;
    size_t count = 0;
    while (pass->position < offset + len) {
        if (!decode_pass_next(pass, &bytes, &count, error))
            return false;
        if (count == 0)
            return fail(error, CKPT_ERROR_STALE,
                        "%s: changed while it was being read; open it again", decoded->base.name);
    }
    g_assert(bytes);
    memcpy(buf, (const char *)bytes + (offset - (pass->position - count)), len);
    return true;
}

static bool read_in_chunk(const Decoded *decoded, void *buf, size_t len, uint64_t offset,
                          GError **error)
{
    while (!cache_get(decoded->cache, decoded->base.id, buf, len, offset)) {
        if (!context_may_wait(error))
            return false;
        DecodePass *pass = claim(decoded, offset);
        if (!pass)
            continue;
        /* Another pass may have gone by since the last look, and this one be far behind. */
        bool ok = cache_get(decoded->cache, decoded->base.id, buf, len, offset) ||
                  decode_to(pass, decoded, buf, len, offset, error);
        give_back(pass, ok && pass->position < decoded->base.size);
        return ok;
    }
    return true;
}

static bool decoded_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    const Decoded *decoded = (Decoded *)self;
    if (cache_get(decoded->cache, self->id, buf, len, offset))
        return true;
    for (size_t done = 0, count; done < len; done += count) {
        count = MIN(len - done, CHUNK - (offset + done) % CHUNK);
        if (!read_in_chunk(decoded, (char *)buf + done, count, offset + done, error))
            return false;
    }
    return true;
}

static uint64_t decoded_held(Blob *self, uint64_t len, uint64_t offset)
{
    return cache_holds(((Decoded *)self)->cache, self->id, len, offset);
}

static void decoded_destroy(Blob *self)
{
    blob_unref(((Decoded *)self)->source);
}

Blob *decoded_new(Blob *source, Codec codec, uint64_t size, Cache *cache)
{
    static const BlobOps ops = {
        .read = decoded_read, .held = decoded_held, .destroy = decoded_destroy};
    g_autofree char *id = decoded_id(source);
    Decoded *decoded = blob_new(sizeof *decoded, &ops, size, source->name, id);
    decoded->source = blob_ref(source);
    decoded->codec = codec;
    decoded->cache = cache;
    return &decoded->base;
}

void decoded_forget_all(void)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    g_queue_clear_full(&passes, (GDestroyNotify)decode_pass_free);
}
