/*
 * Row-major order within a box agrees with that of the whole tensor. So a range of the tensor takes
 * one unbroken range from each box that it touches, which is read at once and scattered in rows.
 *
 * The tensor is taken as an array of bytes: the dimensions after the last one that is cut, and the
 * bytes of an element, are folded into that one.
 */
#include "shards/grid.h"

#define MAX_CUT_DIMENSIONS 6
#define BATCH ((size_t)256 << 10) /* The most that is read to be scattered. */

typedef struct {
    Blob *bytes;
    uint64_t *offsets, *sizes;
    uint64_t first; /* Where its first byte is in the tensor. */
    uint64_t reach; /* Where the last byte is of it, or of any cell before it. */
} Cell;

typedef struct {
    Blob base;
    unsigned rank;
    uint64_t *shape; /* The cells' offsets and sizes follow it in one allocation. */
    size_t count;
    Cell cells[]; /* By `first`. */
} Grid;

/* Where byte `index` of a cell is in the tensor. */
static uint64_t position_of(const Grid *grid, const Cell *cell, uint64_t index)
{
    uint64_t position = 0, stride = 1;
    for (unsigned i = grid->rank; i-- > 0;) {
        position += (cell->offsets[i] + index % cell->sizes[i]) * stride;
        index /= cell->sizes[i];
        stride *= grid->shape[i];
    }
    return position;
}

/* How many of a cell's bytes come before `position`. */
static uint64_t bytes_before(const Grid *grid, const Cell *cell, uint64_t position)
{
    uint64_t before = 0, stride = grid->base.size, slab = cell->bytes->size;
    for (unsigned i = 0; i < grid->rank; i++) {
        stride /= grid->shape[i];
        slab /= cell->sizes[i];
        uint64_t at = position / stride;
        if (at < cell->offsets[i])
            break;
        before += MIN(at - cell->offsets[i], cell->sizes[i]) * slab;
        if (at - cell->offsets[i] >= cell->sizes[i])
            break;
        position %= stride;
    }
    return before;
}

/* Steps through the cells that a range of the tensor touches. */
typedef struct {
    const Grid *grid;
    uint64_t offset, end;
    size_t next;
    const Cell *cell;
    uint64_t from, len; /* What the range takes of `cell`. */
} Visit;

static Visit visit_start(const Grid *grid, uint64_t len, uint64_t offset)
{
    size_t low = 0, high = grid->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (grid->cells[middle].reach >= offset)
            high = middle;
        else
            low = middle + 1;
    }
    return (Visit){.grid = grid, .offset = offset, .end = offset + len, .next = low};
}

static bool visit_next(Visit *visit)
{
    const Grid *grid = visit->grid;
    while (visit->next < grid->count && grid->cells[visit->next].first < visit->end) {
        visit->cell = &grid->cells[visit->next++];
        visit->from = bytes_before(grid, visit->cell, visit->offset);
        visit->len = bytes_before(grid, visit->cell, visit->end) - visit->from;
        if (visit->len > 0)
            return true;
    }
    return false;
}

static void grid_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    for (Visit visit = visit_start((Grid *)self, len, offset); visit_next(&visit);)
        blob_prefetch(visit.cell->bytes, visit.len, visit.from);
}

/* `out` stands for the visited range. */
static bool read_cell(const Visit *visit, char *out, GError **error)
{
    const Grid *grid = visit->grid;
    const Cell *cell = visit->cell;
    uint64_t end = visit->from + visit->len, start = position_of(grid, cell, visit->from);
    if (position_of(grid, cell, end - 1) - start == visit->len - 1)
        return blob_read(cell->bytes, out + (start - visit->offset), visit->len, visit->from,
                         error);
    g_autofree char *batch = g_malloc(MIN(visit->len, BATCH));
    uint64_t row = cell->sizes[grid->rank - 1];
    for (uint64_t at = visit->from; at < end;) {
        size_t len = MIN(end - at, BATCH);
        if (!blob_read(cell->bytes, batch, len, at, error))
            return false;
        for (size_t done = 0; done < len;) {
            size_t run = MIN(len - done, row - at % row);
            memcpy(out + (position_of(grid, cell, at) - visit->offset), batch + done, run);
            done += run;
            at += run;
        }
    }
    return true;
}

static bool grid_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    bool hinted = false;
    for (Visit visit = visit_start((Grid *)self, len, offset); visit_next(&visit); hinted = true) {
        /* The cells lie in different objects, whose round trips should overlap. */
        if (!hinted && visit.len < len)
            grid_prefetch(self, len, offset);
        if (!read_cell(&visit, buf, error))
            return false;
    }
    return true;
}

static void grid_destroy(Blob *self)
{
    Grid *grid = (Grid *)self;
    for (size_t i = 0; i < grid->count; i++)
        blob_unref(grid->cells[i].bytes);
    g_free(grid->shape);
}

static int compare_numbers(const void *a, const void *b)
{
    uint64_t one = *(const uint64_t *)a, other = *(const uint64_t *)b;
    return (one > other) - (one < other);
}

/* Files the corners from dimension `axis` on by their sign. Those past the tensor's edge are moot.
 */
static void add_corners(const Shape *shape, const GridBox *box, unsigned axis, uint64_t position,
                        bool negative, GArray *const *corners)
{
    if (axis == shape->rank) {
        g_array_append_val(corners[negative], position);
        return;
    }
    uint64_t start = position * shape->sizes[axis] + box->offsets[axis];
    add_corners(shape, box, axis + 1, start, negative, corners);
    if (box->offsets[axis] + box->sizes[axis] < shape->sizes[axis])
        add_corners(shape, box, axis + 1, start + box->sizes[axis], !negative, corners);
}

/*
 * A box is the sum, with alternating signs, of the orthants that start at its corners. Distinct
 * orthants are independent, so the boxes cover every element once just if all the corners cancel,
 * save the origin.
 */
static bool tiles_exactly(const Shape *shape, const GridBox *boxes, size_t count)
{
    g_autoptr(GArray) plus = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GArray) minus = g_array_new(false, false, sizeof(uint64_t));
    g_array_append_vals(minus, &(uint64_t){0}, 1);
    for (size_t i = 0; i < count; i++)
        add_corners(shape, &boxes[i], 0, 0, false, (GArray *[]){plus, minus});
    g_array_sort(plus, compare_numbers);
    g_array_sort(minus, compare_numbers);
    return plus->len == minus->len &&
           memcmp(plus->data, minus->data, plus->len * sizeof(uint64_t)) == 0;
}

static bool is_cut(const Shape *shape, const GridBox *boxes, size_t count, unsigned axis)
{
    for (size_t i = 0; i < count; i++) {
        if (boxes[i].sizes[axis] < shape->sizes[axis])
            return true;
    }
    return false;
}

const char *grid_unsupported_reason(const Shape *shape, const GridBox *boxes, size_t count)
{
    unsigned cut = 0;
    for (unsigned axis = 0; axis < shape->rank; axis++) {
        uint64_t size = shape->sizes[axis];
        for (const GridBox *box = boxes; box < boxes + count; box++) {
            if (box->offsets[axis] > size || box->sizes[axis] > size - box->offsets[axis])
                return "has a chunk that lies outside it; save the checkpoint again";
        }
        cut += is_cut(shape, boxes, count, axis);
    }
    if (cut > MAX_CUT_DIMENSIONS)
        return "is cut in more than the limit of " G_STRINGIFY(MAX_CUT_DIMENSIONS) " dimensions";
    if (!tiles_exactly(shape, boxes, count))
        return "has chunks that overlap or leave a gap; save the checkpoint again, from all ranks";
    return NULL;
}

static int compare_cells(const void *a, const void *b)
{
    return compare_numbers(&((const Cell *)a)->first, &((const Cell *)b)->first);
}

/* Copies the grid's first dimensions, with the last of them in bytes. */
static uint64_t *fold(const Grid *grid, size_t slot, const uint64_t *numbers, uint64_t unit)
{
    uint64_t *folded =
        memcpy(grid->shape + slot * grid->rank, numbers, grid->rank * sizeof *folded);
    folded[grid->rank - 1] *= unit;
    return folded;
}

Blob *grid_new(const Shape *shape, unsigned width, const GridBox *boxes, size_t count)
{
    static const BlobOps ops = {
        .read = grid_read, .prefetch = grid_prefetch, .destroy = grid_destroy};
    unsigned rank = shape->rank;
    while (rank > 0 && !is_cut(shape, boxes, count, rank - 1))
        rank--;
    if (rank == 0)
        return blob_ref(boxes->bytes);
    uint64_t unit = width;
    for (unsigned i = rank; i < shape->rank; i++)
        unit *= shape->sizes[i];
    Grid *grid = blob_new_part(sizeof *grid + count * sizeof(Cell), &ops, shape->count * width,
                               boxes->bytes);
    grid->rank = rank;
    grid->count = count;
    grid->shape = g_new(uint64_t, (2 * count + 1) * rank);
    fold(grid, 0, shape->sizes, unit);
    for (size_t i = 0; i < count; i++) {
        Cell *cell = &grid->cells[i];
        *cell = (Cell){.bytes = blob_ref(boxes[i].bytes),
                       .offsets = fold(grid, 2 * i + 1, boxes[i].offsets, unit),
                       .sizes = fold(grid, 2 * i + 2, boxes[i].sizes, unit)};
        cell->first = position_of(grid, cell, 0);
    }
    qsort(grid->cells, count, sizeof(Cell), compare_cells);
    uint64_t reach = 0;
    for (Cell *cell = grid->cells; cell < grid->cells + count; cell++)
        reach = cell->reach = MAX(reach, position_of(grid, cell, cell->bytes->size - 1));
    return &grid->base;
}
