#include "readahead/readahead.h"

#include "base/request.h"
#include "readahead/dcp_load.h"
#include "readahead/safetensors_mmap.h"
#include "readahead/whole_plan.h"

#define MIB ((uint64_t)1 << 20)
#define STREAMS 16
/* The kernel's own readahead arrives out of order, and a mapping is read around each fault. */
#define STREAM_SLACK (8 * MIB)
/* Reading a header proves nothing. */
#define THRESHOLD (MIB / 4)
/* How far to run ahead of a reader, for each byte that it has read so far. */
#define STREAM_GAIN 8
#define MAX_STREAM_WINDOW (256 * MIB)
#define MAX_WHOLE_FILE_WINDOW (2048 * MIB)
/* torch advises the kernel that its mappings are sequential, which doubles them. */
#define TORCH_FACTOR 2
/* A reader that has come this far in a shard is after its tensors, not their shapes. */
#define SHARE_BEFORE_NEXT_SHARD 8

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
    LoadTracker *tracker; /* May be NULL, and then so is the path. */
    char *path;
    unsigned fan_in;
    bool weights_only;
    uint64_t shards;
    GMutex lock; /* Guards the fields below. */
    Stream streams[STREAMS];
    uint64_t clock, consumed;
    uint64_t last_end;
    unsigned hops; /* Faults in a row that each lay further on. */
    WholePlan whole;
    DcpLoad *dcp;
    uint64_t next_shard_at; /* Try to run on into the next shard once this much is consumed. */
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
    readahead->shards = 1;
    readahead->lacks_touches = g_str_has_suffix(file->name, ".safetensors");
    readahead->whole = whole_plan_new();
    whole_plan_add(&readahead->whole, (Range){0, file->blob->size});
    readahead->next_shard_at = UINT64_MAX;
    g_mutex_init(&readahead->lock);
    return readahead;
}

void readahead_track(Readahead *readahead, LoadTracker *tracker, const char *path)
{
    readahead->tracker = tracker;
    readahead->path = g_strdup(path);
    readahead->shards = load_tracker_count_mapped(path);
    readahead->next_shard_at = MAX(readahead->blob->size / SHARE_BEFORE_NEXT_SHARD, THRESHOLD);
    load_tracker_note_open(tracker, path);
    GArray *items = load_tracker_items(tracker, path);
    readahead->dcp = items ? dcp_load_new(items) : NULL;
}

void readahead_free(Readahead *readahead)
{
    cancel_token_cancel(readahead->cancel);
    cancel_token_unref(readahead->cancel);
    blob_unref(readahead->blob);
    safetensors_mmap_free(readahead->touches);
    whole_plan_clear(&readahead->whole);
    dcp_load_free(readahead->dcp);
    g_free(readahead->path);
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

static Range plan_stream(Stream *stream, uint64_t limit)
{
    if (stream->consumed <= THRESHOLD)
        return (Range){0};
    uint64_t window = MIN(stream->consumed * STREAM_GAIN, MIN(limit, MAX_STREAM_WINDOW));
    stream->asked_to = MAX(stream->asked_to, stream->position);
    Range range = {stream->asked_to, range_top_up(stream->asked_to - stream->position, window)};
    /* Or each step would end in a short request, and the next would begin with one. */
    if (range.len >= CACHE_SEGMENT)
        range.len -= (range.offset + range.len) % CACHE_SEGMENT;
    stream->asked_to += range.len;
    return range;
}

/* Loaders go by name, not by offset, so streams alone would start cold at every tensor. */
static void plan_whole_file(Readahead *readahead, uint64_t position, GArray *ranges)
{
    uint64_t window = MIN(readahead->consumed * WHOLE_PLAN_GAIN, MAX_WHOLE_FILE_WINDOW);
    if (readahead->consumed > THRESHOLD)
        whole_plan_extend(&readahead->whole, position, readahead->consumed + window, ranges);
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

/* For a file that is not fetched whole. */
static void plan_parts(Readahead *readahead, Range read, uint64_t limit, GArray *ranges)
{
    /* What is fetched beyond a shard's touches is evicted while the other shards are touched. */
    bool is_shard = readahead->shards > 1;
    if (is_shard && read.offset + read.len <= MOST_FAULT)
        return;
    if (readahead->lacks_touches && (readahead->hops >= 1 || is_shard))
        learn_touches(readahead);
    SafetensorsMmap *touches = readahead->touches;
    if (touches && safetensors_mmap_note(touches, read)) {
        safetensors_mmap_plan(touches, MIN(limit, MAX_STREAM_WINDOW), ranges);
        return;
    }
    if (is_shard && touches && !safetensors_mmap_has_strayed(touches))
        return;
    Stream *stream = follow_stream(readahead, read.len, read.offset);
    if (readahead->dcp)
        limit = MIN(limit, dcp_load_reach(readahead->dcp, stream->position));
    if (touches) {
        stream->position = safetensors_mmap_skip(touches, stream->position);
        safetensors_mmap_subtract(touches, plan_stream(stream, limit), ranges);
    } else {
        range_append(ranges, plan_stream(stream, limit));
    }
}

static void request(Readahead *readahead, Range read, const GArray *ranges)
{
    if (ranges->len == 0)
        return;
    blob_prefetch(readahead->blob, read.len, read.offset); /* The read itself goes first. */
    context_get()->cancel = readahead->cancel;
    for (guint i = 0; i < ranges->len; i++) {
        Range range = g_array_index(ranges, Range, i);
        blob_prefetch(readahead->blob, range.len, range.offset);
    }
    context_get()->cancel = NULL;
}

/* transformers opens every shard before it reads one, so the first must outlast all the others. */
static bool is_fetched_whole(const Readahead *readahead, uint64_t room)
{
    uint64_t size = readahead->blob->size;
    return readahead->weights_only && size <= room / 2 && size <= room / readahead->shards;
}

void readahead_note(Readahead *readahead, uint64_t len, uint64_t offset)
{
    /* What is fetched too early is evicted before it is read. */
    uint64_t room = cache_room(readahead->cache) / readahead->fan_in;
    g_autoptr(GArray) ranges = g_array_new(false, false, sizeof(Range));
    Range read = {offset, len};

    g_mutex_lock(&readahead->lock);
    readahead->consumed += weigh(readahead, len, offset);
    readahead->longest_read = MAX(readahead->longest_read, len);
    if (is_fetched_whole(readahead, room)) {
        range_append(ranges, plan_stream(follow_stream(readahead, len, offset), room / 4));
        plan_whole_file(readahead, offset + len, ranges);
    } else if (!readahead->dcp || !dcp_load_plan(readahead->dcp, read, room / 2, ranges)) {
        plan_parts(readahead, read, room / 4, ranges);
    }
    bool runs_on = readahead->consumed >= readahead->next_shard_at &&
                   readahead->whole.planned == readahead->whole.size;
    if (runs_on)
        readahead->next_shard_at = readahead->consumed + readahead->blob->size / 4;
    bool has_weights = readahead->dcp && dcp_load_has_finished(readahead->dcp, false);
    bool has_optimizer = readahead->dcp && dcp_load_has_finished(readahead->dcp, true);
    g_mutex_unlock(&readahead->lock);

    request(readahead, read, ranges);
    uint64_t budget = MIN(room / 4, MAX_WHOLE_FILE_WINDOW);
    if (has_weights)
        load_tracker_fetch_rest_of_rank(readahead->tracker, readahead->path, false, budget);
    if (has_optimizer)
        load_tracker_fetch_rest_of_rank(readahead->tracker, readahead->path, true, budget);
    if (runs_on)
        load_tracker_fetch_next_shard(readahead->tracker, readahead->path,
                                      MIN(room / 4, MAX_STREAM_WINDOW));
}
