#include "readahead/readahead.h"

#include "base/request.h"
#include "readahead/safetensors_mmap.h"

#define MIB ((uint64_t)1 << 20)
#define STREAMS 16
/* The kernel's own readahead arrives out of order, and a mapping is read around each fault. */
#define STREAM_SLACK (8 * MIB)
/* Reading a header proves nothing. */
#define THRESHOLD (MIB / 4)
/* How far to run ahead of a reader, for each byte that it has read so far. */
#define STREAM_GAIN 8
#define WHOLE_FILE_GAIN 48
#define MAX_STREAM_WINDOW (256 * MIB)
#define MAX_WHOLE_FILE_WINDOW (2048 * MIB)
/* What a fault in a mapping reads by the kernel's default, and by ours. */
#define LEAST_FAULT (MIB / 8)
#define MOST_FAULT ((uint64_t)KERNEL_READAHEAD_KIB << 10)
/* torch advises the kernel that its mappings are sequential, which doubles them. */
#define TORCH_FACTOR 2
/* Ask in steps large enough to make full requests, and small enough to be quick. */
#define MIN_STEP (8 * MIB)
#define MAX_STEP (256 * MIB)

typedef struct {
    uint64_t position; /* The end of its furthest read. */
    uint64_t consumed;
    uint64_t asked_to;
    uint64_t last_use;
} Stream;

struct Readahead {
    Blob *blob;
    Cache *cache;
    CancelToken *cancel;
    unsigned fan_in;
    bool weights_only;
    GMutex lock; /* Guards the fields below. */
    Stream streams[STREAMS];
    uint64_t clock, consumed;
    uint64_t last_end;
    unsigned hops; /* Faults in a row that each lay further on. */
    /* A weights file is fetched whole, once, from where its reader began and around the end. */
    uint64_t whole_start, whole_planned;
    /* A safetensors file that is too large for that is followed through both passes. */
    bool lacks_touches;
    uint64_t longest_read;
    SafetensorsMmap *touches;
};

Readahead *readahead_new(const Node *file, Cache *cache)
{
    Readahead *readahead = g_new0(Readahead, 1);
    readahead->blob = blob_ref(file->blob);
    readahead->cache = cache;
    readahead->cancel = cancel_token_new();
    readahead->fan_in = file->fan_in;
    readahead->weights_only = file->weights_only;
    readahead->lacks_touches = g_str_has_suffix(file->name, ".safetensors");
    g_mutex_init(&readahead->lock);
    return readahead;
}

void readahead_free(Readahead *readahead)
{
    cancel_token_cancel(readahead->cancel);
    cancel_token_unref(readahead->cancel);
    blob_unref(readahead->blob);
    safetensors_mmap_free(readahead->touches);
    g_mutex_clear(&readahead->lock);
    g_free(readahead);
}

static Stream *follow_stream(Readahead *readahead, uint64_t len, uint64_t offset)
{
    Stream *stream = NULL, *oldest = readahead->streams;
    for (Stream *each = readahead->streams; each < readahead->streams + STREAMS; each++) {
        if (each->last_use && offset + STREAM_SLACK >= each->position &&
            offset <= each->position + MIN(STREAM_SLACK, each->consumed))
            stream = each;
        if (each->last_use < oldest->last_use)
            oldest = each;
    }
    if (!stream) {
        stream = oldest;
        *stream = (Stream){0};
    }
    stream->consumed += len;
    stream->position = MAX(stream->position, offset + len);
    stream->last_use = ++readahead->clock;
    return stream;
}

/* How much to add to the `ahead` bytes already asked for, to fill `window`. */
static uint64_t top_up(uint64_t ahead, uint64_t window)
{
    uint64_t missing = window > ahead ? window - ahead : 0;
    return missing >= MIN(MIN_STEP, window / 2) ? MIN(missing, MAX_STEP) : 0;
}

static Range plan_stream(Stream *stream, uint64_t limit)
{
    if (stream->consumed <= THRESHOLD)
        return (Range){0};
    uint64_t window = MIN(stream->consumed * STREAM_GAIN, MIN(limit, MAX_STREAM_WINDOW));
    stream->asked_to = MAX(stream->asked_to, stream->position);
    Range range = {stream->asked_to, top_up(stream->asked_to - stream->position, window)};
    stream->asked_to += range.len;
    return range;
}

/* Loaders go by name, not by offset, so streams alone would start cold at every tensor. */
static Range plan_whole_file(Readahead *readahead, uint64_t position)
{
    uint64_t size = readahead->blob->size;
    if (readahead->consumed <= THRESHOLD || readahead->whole_planned == size)
        return (Range){0};
    if (readahead->whole_planned == 0)
        readahead->whole_start = position;
    uint64_t window = MIN(readahead->consumed * WHOLE_FILE_GAIN, MAX_WHOLE_FILE_WINDOW);
    uint64_t len = top_up(readahead->whole_planned, readahead->consumed + window);
    Range range = {.offset = (readahead->whole_start + readahead->whole_planned) % size};
    range.len = MIN(len, MIN(size - range.offset, size - readahead->whole_planned));
    readahead->whole_planned += range.len;
    return range;
}

/*
 * safetensors touches the start of every tensor, one by one, before it reads any. Where faults are
 * small, counting only their bytes would leave it a round trip for each.
 */
static uint64_t weigh(Readahead *readahead, uint64_t len, uint64_t offset)
{
    bool is_hop = offset > readahead->last_end && len >= LEAST_FAULT;
    if (offset != readahead->last_end)
        readahead->hops = is_hop ? readahead->hops + 1 : 0;
    readahead->last_end = offset + len;
    return is_hop && readahead->hops >= 2 ? MAX(len, MOST_FAULT) : len;
}

static void learn_touches(Readahead *readahead)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GArray) starts = safetensors_mmap_read_starts(readahead->blob, &error);
    readahead->lacks_touches = error_is(error, CKPT_ERROR_WOULD_BLOCK);
    bool is_raised = readahead->longest_read > TORCH_FACTOR * LEAST_FAULT;
    uint64_t fault = TORCH_FACTOR * (is_raised ? MOST_FAULT : LEAST_FAULT);
    readahead->touches = starts ? safetensors_mmap_new(starts, fault) : NULL;
}

static void add(GArray *ranges, Range range)
{
    if (range.len)
        g_array_append_val(ranges, range);
}

/* For a file that is not fetched whole. */
static void plan_parts(Readahead *readahead, Range read, uint64_t limit, GArray *ranges)
{
    if (readahead->lacks_touches && readahead->hops >= 1)
        learn_touches(readahead);
    SafetensorsMmap *touches = readahead->touches;
    if (touches && safetensors_mmap_note(touches, read)) {
        safetensors_mmap_plan(touches, MIN(limit, MAX_STREAM_WINDOW), ranges);
        return;
    }
    Stream *stream = follow_stream(readahead, read.len, read.offset);
    if (touches) {
        stream->position = safetensors_mmap_skip(touches, stream->position);
        safetensors_mmap_subtract(touches, plan_stream(stream, limit), ranges);
    } else {
        add(ranges, plan_stream(stream, limit));
    }
}

void readahead_note(Readahead *readahead, uint64_t len, uint64_t offset)
{
    /* What is fetched too early is evicted before it is read. */
    uint64_t room = cache_room(readahead->cache) / readahead->fan_in;
    g_autoptr(GArray) ranges = g_array_new(false, false, sizeof(Range));

    g_mutex_lock(&readahead->lock);
    readahead->consumed += weigh(readahead, len, offset);
    readahead->longest_read = MAX(readahead->longest_read, len);
    if (readahead->weights_only && readahead->blob->size <= room / 2) {
        add(ranges, plan_stream(follow_stream(readahead, len, offset), room / 4));
        add(ranges, plan_whole_file(readahead, offset + len));
    } else {
        plan_parts(readahead, (Range){offset, len}, room / 4, ranges);
    }
    g_mutex_unlock(&readahead->lock);

    if (ranges->len == 0)
        return;
    blob_prefetch(readahead->blob, len, offset); /* The read itself goes first. */
    context_get()->cancel = readahead->cancel;
    for (guint i = 0; i < ranges->len; i++) {
        Range range = g_array_index(ranges, Range, i);
        blob_prefetch(readahead->blob, range.len, range.offset);
    }
    context_get()->cancel = NULL;
}
