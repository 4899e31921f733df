#include "readahead/readahead.h"

#include "base/request.h"
#include "format/file_format.h"
#include "readahead/dcp_load.h"
#include "readahead/safetensors_mmap.h"
#include "readahead/streams.h"

#define MAX_WHOLE_FILE_WINDOW ((uint64_t)2 << 30)
/* What the kernel makes of a program's read() of a header. A fault in a mapping can be more. */
#define MOST_HEADER_READ (MOST_FAULT / 2)
/* torch.load begins with a pickle at the start and a zip directory at the end, usually in this. */
#define TORCH_ENDS ((uint64_t)256 << 10)
/* torch advises the kernel that its mappings are sequential, which doubles them. */
#define TORCH_FACTOR 2
/* A reader that has come this far in a shard is after its tensors, not their shapes. */
#define SHARE_BEFORE_NEXT_SHARD 8

struct Readahead {
    Blob *blob;
    Cache *cache;
    CancelToken *cancel;
    LoadTracker *tracker; /* May be NULL, and then so is the path. */
    char *path;
    Load *load;
    unsigned fan_in;
    bool weights_only;
    uint64_t shards;
    GMutex lock; /* Guards the fields below. */
    bool lacks_ends;
    Streams streams;
    uint64_t last_end;
    unsigned hops;   /* Faults in a row that each lay further on. */
    Plan *whole;     /* NULL until a file of weights is being loaded. */
    bool has_run_on; /* Into the next shard, if there is one. */
    DcpLoad *dcp;
    /* A safetensors file that is too large to fetch whole is followed through both passes. */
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
    readahead->load = g_atomic_rc_box_new0(Load);
    readahead->fan_in = file->fan_in;
    readahead->weights_only = file->weights_only;
    readahead->shards = 1;
    readahead->lacks_ends = !file->is_virtual && file->blob->size > 2 * TORCH_ENDS &&
                            file_format_of(file->name) == &file_formats[FORMAT_TORCH];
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
    plan_free(readahead->whole);
    dcp_load_free(readahead->dcp);
    g_atomic_rc_box_release(readahead->load);
    g_free(readahead->path);
    g_mutex_clear(&readahead->lock);
    g_free(readahead);
}

/* What is fetched too early is evicted before it is read. */
static uint64_t room_of(const Readahead *readahead)
{
    return cache_room(readahead->cache) / readahead->fan_in;
}

/* transformers opens every shard before it reads one, so the first must outlast all the others. */
static bool is_fetched_whole(const Readahead *readahead, uint64_t room)
{
    uint64_t size = readahead->blob->size;
    return readahead->weights_only && size <= room / 2 && size <= room / readahead->shards;
}

/* Loaders go by name, not by offset, so streams alone would start cold at every tensor. */
static void plan_whole_file(Readahead *readahead, uint64_t position, uint64_t room, GArray *steps)
{
    uint64_t consumed = readahead->load->evidence[0], size = readahead->blob->size;
    if (consumed <= MOST_HEADER_READ)
        return;
    if (!readahead->whole) {
        readahead->whole = plan_new();
        plan_add(readahead->whole, NULL, (Range){position, size - position});
        plan_add(readahead->whole, NULL, (Range){0, position});
    }
    if (readahead->tracker && !readahead->has_run_on &&
        consumed >= size / SHARE_BEFORE_NEXT_SHARD) {
        readahead->has_run_on = true;
        g_autoptr(Blob) next = load_tracker_next_shard(readahead->tracker, readahead->path);
        if (next)
            plan_add(readahead->whole, next, (Range){0, MIN(room / 4, MAX_WINDOW)});
    }
    plan_extend(readahead->whole, consumed, consumed, MAX_WHOLE_FILE_WINDOW, steps);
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
        safetensors_mmap_plan(touches, MIN(limit, MAX_WINDOW), ranges);
        return;
    }
    if (is_shard && touches && !safetensors_mmap_has_strayed(touches))
        return;
    Stream *stream = streams_follow(&readahead->streams, read);
    if (touches) {
        stream->position = safetensors_mmap_skip(touches, stream->position);
        safetensors_mmap_subtract(touches, stream_plan(stream, limit), ranges);
    } else {
        range_append(ranges, stream_plan(stream, limit));
    }
}

static void request(Readahead *readahead, Blob *other, Range range)
{
    if (other) {
        load_tracker_fetch(readahead->tracker, other, range.len, range.offset);
        return;
    }
    context_get()->cancel = readahead->cancel;
    blob_prefetch(readahead->blob, range.len, range.offset);
    context_get()->cancel = NULL;
}

static void request_steps(Readahead *readahead, const GArray *steps)
{
    for (guint i = 0; i < steps->len; i++) {
        const FileRange *step = &g_array_index(steps, FileRange, i);
        request(readahead, step->file, step->range);
    }
}

void readahead_track(Readahead *readahead, LoadTracker *tracker, const char *path)
{
    readahead->tracker = tracker;
    readahead->path = g_strdup(path);
    readahead->shards = load_tracker_count_mapped(path);
    g_atomic_rc_box_release(readahead->load);
    readahead->load = load_tracker_note_open(tracker, path, readahead->blob);
    GArray *files = load_tracker_rank_files(tracker, path);
    readahead->dcp = files ? dcp_load_new(files, readahead->load) : NULL;

    /* safetensors opens a file again, and closes the open through which it began to read. */
    uint64_t room = room_of(readahead);
    g_autoptr(GArray) steps = g_array_new(false, false, sizeof(FileRange));
    if (is_fetched_whole(readahead, room) && readahead->load->evidence[0] < readahead->blob->size)
        plan_whole_file(readahead, 0, room, steps);
    request_steps(readahead, steps);
}

void readahead_note(Readahead *readahead, uint64_t len, uint64_t offset)
{
    uint64_t room = room_of(readahead);
    g_autoptr(GArray) ranges = g_array_new(false, false, sizeof(Range));
    g_autoptr(GArray) steps = g_array_new(false, false, sizeof(FileRange));
    Range read = {offset, len};

    g_mutex_lock(&readahead->lock);
    uint64_t weight = weigh(readahead, len, offset);
    readahead->longest_read = MAX(readahead->longest_read, len);
    if (readahead->lacks_ends && offset == 0) {
        readahead->lacks_ends = false;
        range_append(ranges, (Range){0, TORCH_ENDS});
        range_append(ranges, (Range){readahead->blob->size - TORCH_ENDS, TORCH_ENDS});
    }
    if (is_fetched_whole(readahead, room)) {
        readahead->load->evidence[0] += weight;
        range_append(ranges, stream_plan(streams_follow(&readahead->streams, read), room / 4));
        plan_whole_file(readahead, offset + len, room, steps);
    } else if (!readahead->dcp || !dcp_load_plan(readahead->dcp, read, room / 4, steps)) {
        plan_parts(readahead, read, room / 4, ranges);
    }
    g_mutex_unlock(&readahead->lock);

    if (ranges->len + steps->len > 0)
        blob_prefetch(readahead->blob, len, offset); /* The read itself goes first. */
    for (guint i = 0; i < ranges->len; i++)
        request(readahead, NULL, g_array_index(ranges, Range, i));
    request_steps(readahead, steps);
}
