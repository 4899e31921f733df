#include "format/fixtures.h"
#include "shards/deepspeed/stripes.h"
#include "shards/grid.h"

enum { MOST_RANK = 5, MOST_BOXES = 64 };

typedef struct {
    uint64_t offsets[MOST_RANK], sizes[MOST_RANK];
} Box;

typedef struct {
    Shape shape;
    unsigned width;
    const char *whole;
    Box boxes[MOST_BOXES];
    size_t count;
} Tiled;

static bool box_has(const Tiled *tiled, const Box *box, uint64_t element)
{
    for (unsigned i = tiled->shape.rank; i-- > 0; element /= tiled->shape.sizes[i]) {
        if (element % tiled->shape.sizes[i] - box->offsets[i] >= box->sizes[i])
            return false;
    }
    return true;
}

static Blob *box_bytes(const Tiled *tiled, const Box *box)
{
    g_autoptr(GString) bytes = g_string_new(NULL);
    for (uint64_t i = 0; i < tiled->shape.count; i++) {
        if (box_has(tiled, box, i))
            g_string_append_len(bytes, tiled->whole + i * tiled->width, tiled->width);
    }
    return probe_new(fixture_blob(bytes->str, bytes->len));
}

/* Adds the boxes' blobs to `blobs`. */
static Blob *open_grid(const Tiled *tiled, GPtrArray *blobs, const char **reason)
{
    GridBox boxes[MOST_BOXES];
    for (size_t i = 0; i < tiled->count; i++) {
        const Box *box = &tiled->boxes[i];
        boxes[i] = (GridBox){box->offsets, box->sizes, box_bytes(tiled, box)};
        g_ptr_array_add(blobs, boxes[i].bytes);
    }
    *reason = grid_unsupported_reason(&tiled->shape, boxes, tiled->count);
    return *reason ? NULL : grid_new(&tiled->shape, tiled->width, boxes, tiled->count);
}

static unsigned below(GRand *rand, uint64_t end)
{
    return g_rand_int_range(rand, 0, (int)end);
}

static Tiled random_tiling(GRand *rand, const char *whole)
{
    Tiled tiled = {.width = 1U << below(rand, 3), .whole = whole, .count = 1};
    tiled.shape.rank = 1 + below(rand, MOST_RANK);
    for (unsigned i = 0; i < tiled.shape.rank; i++)
        tiled.boxes[0].sizes[i] = tiled.shape.sizes[i] = 1 + below(rand, 5);
    cr_assert(shape_count(tiled.shape.sizes, tiled.shape.rank, &tiled.shape.count));
    for (unsigned cuts = below(rand, 20); cuts > 0; cuts--) {
        Box *box = &tiled.boxes[below(rand, tiled.count)];
        unsigned axis = below(rand, tiled.shape.rank), at = below(rand, box->sizes[axis]);
        if (at == 0)
            continue;
        Box *rest = &tiled.boxes[tiled.count++];
        *rest = *box;
        rest->offsets[axis] += at;
        rest->sizes[axis] -= at;
        box->sizes[axis] = at;
    }
    return tiled;
}

/* Each piece is read at most once, and for no more bytes than were asked for. */
static void assert_random_read(GRand *rand, Blob *blob, const char *whole, const GPtrArray *pieces)
{
    size_t offset = below(rand, blob->size), len = 1 + below(rand, blob->size - offset), read = 0;
    g_autoptr(GBytes) got = blob_read_bytes(blob, len, offset, NULL);
    cr_assert(got && memcmp(g_bytes_get_data(got, NULL), whole + offset, len) == 0);
    for (guint i = 0; i < pieces->len; i++) {
        Probe *piece = pieces->pdata[i];
        size_t bytes = atomic_exchange(&piece->bytes_read, 0);
        size_t hints = atomic_exchange(&piece->prefetches, 0);
        cr_assert_leq(atomic_exchange(&piece->reads, 0), 1);
        cr_assert_eq(hints, bytes > 0 && bytes < len, "pieces are fetched side by side");
        cr_assert(hints == 0 || piece->hint_end - piece->hint_start == bytes);
        read += bytes;
    }
    cr_assert_eq(read, len);
}

Test(grid, any_range_of_any_tiling)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);
    g_autoptr(Blob) random = fixture_random(rand, 12500);
    g_autoptr(GBytes) whole = fixture_read(random);
    for (int round = 0; round < 300; round++) {
        Tiled tiled = random_tiling(rand, g_bytes_get_data(whole, NULL));
        g_autoptr(GPtrArray) blobs = blob_array_new();
        const char *reason = NULL;
        g_autoptr(Blob) grid = open_grid(&tiled, blobs, &reason);
        cr_assert(grid && grid->size == tiled.shape.count * tiled.width);
        for (int i = 0; i < 10; i++)
            assert_random_read(rand, grid, tiled.whole, blobs);
    }
}

static bool covers_once(const Tiled *tiled)
{
    for (uint64_t element = 0; element < tiled->shape.count; element++) {
        unsigned times = 0;
        for (size_t i = 0; i < tiled->count; i++)
            times += box_has(tiled, &tiled->boxes[i], element);
        if (times != 1)
            return false;
    }
    return true;
}

/* A box that is moved leaves the sum of the volumes right. */
Test(grid, refuses_just_what_does_not_tile)
{
    static const char zeros[12500];
    g_autoptr(GRand) rand = g_rand_new_with_seed(2);
    for (int round = 0; round < 1000; round++) {
        Tiled tiled = random_tiling(rand, zeros);
        Box *box = &tiled.boxes[below(rand, tiled.count)];
        unsigned axis = below(rand, tiled.shape.rank);
        if (round % 4 == 0)
            *box = tiled.boxes[--tiled.count];
        else if (round % 4 == 1)
            tiled.boxes[tiled.count++] = *box;
        else
            box->offsets[axis] = below(rand, tiled.shape.sizes[axis] - box->sizes[axis] + 1);
        g_autoptr(GPtrArray) blobs = blob_array_new();
        const char *reason = NULL;
        g_autoptr(Blob) grid = open_grid(&tiled, blobs, &reason);
        cr_assert_eq(grid != NULL, covers_once(&tiled));
        cr_assert(grid || strstr(reason, "overlap or leave a gap"));
    }
}

Test(grid, refuses_a_box_past_the_edge)
{
    const uint64_t offsets[] = {1, UINT64_MAX};
    for (size_t i = 0; i < G_N_ELEMENTS(offsets); i++) {
        GridBox box = {&offsets[i], (uint64_t[]){2}, NULL};
        cr_assert(strstr(grid_unsupported_reason(&(Shape){1, {2}, 2}, &box, 1), "outside"));
    }
}

Test(grid, deals_out_columns_longer_than_a_batch)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(3);
    g_autoptr(Blob) random = fixture_random(rand, (size_t)700 * 1001);
    g_autoptr(GBytes) whole = fixture_read(random);
    Tiled tiled = {.shape = {2, {700, 1001}, random->size},
                   .width = 1,
                   .whole = g_bytes_get_data(whole, NULL),
                   .boxes = {{{0, 501}, {700, 500}}, {{0, 0}, {700, 501}}},
                   .count = 2};
    g_autoptr(GPtrArray) blobs = blob_array_new();
    const char *reason = NULL;
    g_autoptr(Blob) grid = open_grid(&tiled, blobs, &reason);
    g_autoptr(GBytes) got = fixture_read(grid);
    cr_assert(g_bytes_equal(got, whole));
}

Test(stripes, any_range)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(4);
    static const char *const texts[] = {"..abc..", "..def..", "..g....", "......."};
    g_autoptr(GPtrArray) vectors = blob_array_new();
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_ptr_array_add(vectors, probe_new(fixture_blob(texts[i], strlen(texts[i]))));
    g_autoptr(Blob) stripes = stripes_new(vectors, 2, 3, 7);
    for (int i = 0; i < 100; i++)
        assert_random_read(rand, stripes, "abcdefg", vectors);
}
