#include "control/cache_coverage.h"

#include <math.h>

#define PIECE ((uint64_t)8 << 20)
#define READ_SIZE ((size_t)1 << 20)
#define PIECES_AHEAD 32

typedef struct {
    Blob *blob;
    uint64_t start, end;
} Span;

struct CacheCoverage {
    GArray *spans;
};

static void span_clear(void *span)
{
    blob_unref(((Span *)span)->blob);
}

CacheCoverage *cache_coverage_new(void)
{
    CacheCoverage *coverage = g_new(CacheCoverage, 1);
    coverage->spans = g_array_new(FALSE, FALSE, sizeof(Span));
    g_array_set_clear_func(coverage->spans, span_clear);
    return coverage;
}

void cache_coverage_free(CacheCoverage *coverage)
{
    g_array_unref(coverage->spans);
    g_free(coverage);
}

/* In whole units, as the cache holds them. */
static void add_span(Blob *cached, uint64_t len, uint64_t offset, void *data)
{
    uint64_t end = (offset + len + CACHE_UNIT - 1) / CACHE_UNIT * CACHE_UNIT;
    Span span = {blob_ref(cached), offset - offset % CACHE_UNIT, MIN(end, cached->size)};
    g_array_append_val(((CacheCoverage *)data)->spans, span);
}

void cache_coverage_add(CacheCoverage *coverage, Blob *file)
{
    blob_trace(file, add_span, coverage);
}

void cache_coverage_add_checkpoint(CacheCoverage *coverage, const Checkpoint *checkpoint)
{
    if (checkpoint->file)
        cache_coverage_add(coverage, checkpoint->file);
    for (guint i = 0; checkpoint->layout && i < checkpoint->layout->subdirs->len; i++) {
        const Subdir *subdir = checkpoint->layout->subdirs->pdata[i];
        for (size_t j = 0; j < subdir->listing->count; j++) {
            const Entry *entry = &subdir->listing->entries[j];
            g_autoptr(Blob) file =
                entry->kind == ENTRY_FILE ? dir_open_blob(subdir->dir, entry, NULL) : NULL;
            if (file)
                cache_coverage_add(coverage, file);
        }
    }
}

static int by_place(const void *a, const void *b)
{
    const Span *one = a, *other = b;
    int order = strcmp(one->blob->id, other->blob->id);
    return order ? order : (one->start > other->start) - (one->start < other->start);
}

/* The spans with no byte twice, cut at each multiple of PIECE. They borrow their blobs. */
static GArray *cut_pieces(CacheCoverage *coverage)
{
    g_array_sort(coverage->spans, by_place);
    GArray *pieces = g_array_new(FALSE, FALSE, sizeof(Span));
    for (guint i = 0; i < coverage->spans->len; i++) {
        Span span = g_array_index(coverage->spans, Span, i);
        Span *last = pieces->len ? &g_array_index(pieces, Span, pieces->len - 1) : NULL;
        if (last && span.start <= last->end && g_str_equal(last->blob->id, span.blob->id)) {
            last->end = CLAMP(span.end, last->end, (last->start / PIECE + 1) * PIECE);
            span.start = last->end;
        }
        while (span.start < span.end) {
            Span piece = {span.blob, span.start, MIN(span.end, (span.start / PIECE + 1) * PIECE)};
            g_array_append_val(pieces, piece);
            span.start = piece.end;
        }
    }
    return pieces;
}

static uint64_t count_held(const Span *piece)
{
    return piece->blob->ops->held(piece->blob, piece->end - piece->start, piece->start);
}

CoverageBytes cache_coverage_measure(CacheCoverage *coverage)
{
    g_autoptr(GArray) pieces = cut_pieces(coverage);
    CoverageBytes holding = {0};
    for (guint i = 0; i < pieces->len; i++) {
        const Span *piece = &g_array_index(pieces, Span, i);
        holding.size += piece->end - piece->start;
        holding.held += count_held(piece);
    }
    return holding;
}

void cache_coverage_report(CacheCoverage *coverage, json_object *object)
{
    CoverageBytes holding = cache_coverage_measure(coverage);
    json_set_number(object, "cached",
                    holding.size ? (double)holding.held / (double)holding.size : NAN);
}

static void ask_for(const Span *piece, CancelToken *cancel)
{
    context_get()->cancel = cancel;
    blob_prefetch(piece->blob, piece->end - piece->start, piece->start);
    context_get()->cancel = NULL;
}

/* Only a read can wait for bytes, and learn why they do not come. */
static bool await_piece(const Span *piece, void *buf, Call *call, GError **error)
{
    for (uint64_t at = piece->start; at < piece->end; at += READ_SIZE) {
        if (cancel_token_is_cancelled(call->cancel))
            return fail(error, CKPT_ERROR_IO, "%s: the prefetch was cancelled", piece->blob->name);
        size_t len = MIN(READ_SIZE, piece->end - at);
        if (!blob_read(piece->blob, buf, len, at, error))
            return false;
        call->done += len;
    }
    return true;
}

bool cache_coverage_fetch(CacheCoverage *coverage, Call *call, GError **error)
{
    g_autoptr(GArray) pieces = cut_pieces(coverage);
    g_autoptr(GPtrArray) missing = g_ptr_array_new();
    for (guint i = 0; i < pieces->len; i++) {
        Span *piece = &g_array_index(pieces, Span, i);
        if (count_held(piece) < piece->end - piece->start) {
            g_ptr_array_add(missing, piece);
            call->total += piece->end - piece->start;
        } else {
            ask_for(piece, call->cancel); /* Counts as a use, so the rest will not evict it. */
        }
    }
    g_autofree void *buf = g_malloc(READ_SIZE);
    for (guint i = 0, asked = 0; i < missing->len; i++) {
        for (; asked < MIN(i + PIECES_AHEAD, missing->len); asked++)
            ask_for(missing->pdata[asked], call->cancel);
        if (!await_piece(missing->pdata[i], buf, call, error))
            return false;
    }
    return true;
}
