#include "base/parallel.h"
#include "cache/fake.h"
#include "format/fixtures.h"
#include "tensor/block_cache.h"

#define PIECE (128 << 10)

static GBytes *gather_naively(const Tensor *tensor)
{
    g_autoptr(GBytes) stored = fixture_read(tensor->storage->bytes);
    const char *from = (const char *)g_bytes_get_data(stored, NULL) + tensor->start;
    size_t width = dtype_info(tensor->dtype)->size, count = tensor_count(tensor);
    char *out = g_malloc(count * width);
    for (size_t i = 0; i < count; i++) {
        size_t rest = i, at = 0;
        for (unsigned axis = tensor->rank; axis-- > 0; rest /= tensor->shape[axis])
            at += rest % tensor->shape[axis] * tensor->strides[axis];
        memcpy(out + i * width, from + at * width, width);
    }
    return g_bytes_new_take(out, count * width);
}

Test(strided, any_layout_reads_as_a_naive_gather_does)
{
    static const Dtype dtypes[] = {DTYPE_U8, DTYPE_F16, DTYPE_F32, DTYPE_F64, DTYPE_C128};
    g_autoptr(GRand) rand = g_rand_new_with_seed(2);
    g_autoptr(Blob) bytes = fixture_random(rand, 2 << 20);
    for (int round = 0; round < 300; round++) {
        uint64_t shape[4], strides[4];
        Tensor tensor = {.dtype = dtypes[round % 5],
                         .rank = g_rand_int_range(rand, 1, 5),
                         .shape = shape,
                         .strides = strides,
                         .storage = &(Storage){.bytes = bytes},
                         .start = 16};
        for (unsigned i = 0; i < tensor.rank; i++) {
            shape[i] = g_rand_int_range(rand, 1, 12);
            strides[i] = g_rand_int_range(rand, 0, g_rand_boolean(rand) ? 13 : 2900);
        }
        g_autoptr(GBytes) want = gather_naively(&tensor);
        g_autoptr(Blob) blob = tensor_open(&tensor);
        for (int read = 0; read < 4; read++) {
            int start = read ? g_rand_int_range(rand, 0, (int)blob->size) : 0;
            int len =
                read ? g_rand_int_range(rand, 1, (int)blob->size - start + 1) : (int)blob->size;
            blob_prefetch(blob, len, start);
            g_autoptr(GBytes) got = blob_read_bytes(blob, len, start, NULL);
            g_autoptr(GBytes) part = g_bytes_new_from_bytes(want, start, len);
            cr_assert(got && g_bytes_equal(got, part), "round %d", round);
        }
    }
}

typedef struct {
    GPtrArray *blobs;
    const char *want;
} Readers;

/* Reads one piece of every blob, as a mean does. */
static bool read_piece(size_t index, void *data, GError **error)
{
    const Readers *readers = data;
    g_autofree char *buf = g_malloc(PIECE);
    for (guint i = 0; i < readers->blobs->len; i++) {
        Blob *blob = readers->blobs->pdata[i];
        size_t len = MIN(PIECE, blob->size - index * PIECE);
        if (!blob_read(blob, buf, len, index * PIECE, error) ||
            memcmp(buf, readers->want + index * PIECE, len) != 0)
            return fail(error, CKPT_ERROR_IO, "piece %zu differs", index);
    }
    return true;
}

/* Together they are several times the budget, so blocks must wait in the cache, not be gathered
 * again. */
Test(strided, many_transposed_tensors_read_side_by_side, .init = fake_set_up,
     .fini = fake_tear_down)
{
    Cache *cache = fake_cache(1024 * MIB);
    block_cache_use_cache(cache);
    const uint64_t shape[] = {2, 1001, 1100}, strides[] = {1001 * 1100, 1, 1001};
    const size_t size = 2 * 1001 * 1100 * 4, inputs = 12;
    g_autoptr(GRand) rand = g_rand_new_with_seed(3);
    g_autoptr(Blob) bytes = probe_new(fixture_random(rand, size));
    Tensor tensor = {.dtype = DTYPE_F32,
                     .rank = 3,
                     .shape = shape,
                     .strides = strides,
                     .storage = &(Storage){.bytes = bytes}};
    g_autoptr(GBytes) want = gather_naively(&tensor);
    g_autoptr(GPtrArray) blobs = blob_array_new();
    for (size_t i = 0; i < inputs; i++)
        g_ptr_array_add(blobs, tensor_open(&tensor));
    cr_assert(parallel_for(size / PIECE + 1, read_piece,
                           &(Readers){blobs, g_bytes_get_data(want, NULL)}, NULL));
    cr_assert_lt(probe(bytes)->bytes_read, 2 * inputs * size);
    cr_assert_gt(probe(bytes)->bytes_read / probe(bytes)->reads, 64 << 10);
    cache_close(cache);
}

Test(strided, a_failed_block_is_not_kept)
{
    const uint64_t shape[] = {2, 2}, strides[] = {1, 2};
    g_autoptr(Blob) bytes = probe_new(fixture_blob(BYTES("acbd")));
    g_autoptr(Blob) blob = tensor_open(&(Tensor){.dtype = DTYPE_U8,
                                                 .rank = 2,
                                                 .shape = shape,
                                                 .strides = strides,
                                                 .storage = &(Storage){.bytes = bytes}});
    probe(bytes)->fail_at = 1;
    probe(bytes)->failure = CKPT_ERROR_WOULD_BLOCK;
    char text[5] = "";
    GError *error = NULL;
    cr_assert_not(blob_read(blob, text, 3, 0, &error));
    assert_error(&error, CKPT_ERROR_WOULD_BLOCK, "");
    cr_assert(blob_read(blob, text, 3, 0, NULL) && blob_read(blob, text + 3, 1, 3, NULL));
    cr_assert_str_eq(text, "abcd");
    cr_assert_eq(probe(bytes)->reads, 2);
}
