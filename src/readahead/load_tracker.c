#include "readahead/load_tracker.h"

#include "base/path.h"
#include "base/text.h"
#include "readahead/dcp_load.h"

#define RECENT_MODELS 16
#define SAME_LOAD G_TIME_SPAN_MINUTE
#define MOST_FILES_OF_RANK 64
#define HEADS_AHEAD 8
#define MOST_SHARE_OF_HEAD 8

typedef struct {
    guint model; /* A hash of its shards' path, without their number. */
    guint64 last_shard;
    bool has_second;
    gint64 opened;
} RecentModel;

struct LoadTracker {
    Tree *tree;
    CancelToken *cancel; /* Never cancelled: a shard may be closed before the next is opened. */
    GMutex lock;         /* Guards `recent`. No other lock is taken under it. */
    RecentModel recent[RECENT_MODELS];
};

/* The path of a shard such as model-00002-of-00007.safetensors. */
typedef struct {
    guint model;
    guint64 number, count;
    int start, end; /* Of the number. */
} ShardPath;

LoadTracker *load_tracker_new(Tree *tree)
{
    LoadTracker *tracker = g_new0(LoadTracker, 1);
    tracker->tree = tree;
    tracker->cancel = cancel_token_new();
    g_mutex_init(&tracker->lock);
    return tracker;
}

void load_tracker_free(LoadTracker *tracker)
{
    cancel_token_unref(tracker->cancel);
    g_mutex_clear(&tracker->lock);
    g_free(tracker);
}

static bool parse_shard(const char *path, ShardPath *shard)
{
    static Pattern numbered = {.source = "-([0-9]{1,9})-of-([0-9]{1,9})\\.(?:safetensors|bin)$"};
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(pattern_regex(&numbered), path, 0, &match))
        return false;
    g_match_info_fetch_pos(match, 1, &shard->start, &shard->end);
    g_autofree char *stem = g_strndup(path, (gsize)shard->start);
    shard->model = g_str_hash(stem);
    shard->number = g_ascii_strtoull(path + shard->start, NULL, 10);
    g_autofree char *count = g_match_info_fetch(match, 2);
    shard->count = g_ascii_strtoull(count, NULL, 10);
    return true;
}

uint64_t load_tracker_count_mapped(const char *path)
{
    ShardPath shard;
    return text_has_suffix(path, ".safetensors") && parse_shard(path, &shard) ? MAX(shard.count, 1)
                                                                              : 1;
}

/* NULL if there is none, or if only the store could tell. */
static Blob *find_file(LoadTracker *tracker, const char *path)
{
    g_auto(SavedContext) outer = context_make_nonblocking();
    g_autoptr(Node) node = tree_lookup(tracker->tree, path, NULL);
    return node ? g_steal_pointer(&node->blob) : NULL;
}

static Blob *find_shard(LoadTracker *tracker, const char *path, const ShardPath *shard,
                        unsigned further)
{
    g_autofree char *other =
        g_strdup_printf("%.*s%0*" G_GUINT64_FORMAT "%s", shard->start, path,
                        shard->end - shard->start, shard->number + further, path + shard->end);
    return find_file(tracker, other);
}

/* transformers maps the shards one after another, and would wait for each header in turn. */
static void fetch_heads(LoadTracker *tracker, const char *path, const ShardPath *shard)
{
    for (unsigned further = 1; further <= HEADS_AHEAD; further++) {
        g_autoptr(Blob) next = find_shard(tracker, path, shard, further);
        if (!next)
            return;
        blob_prefetch(next, MIN(MOST_FAULT, next->size / MOST_SHARE_OF_HEAD), 0);
    }
}

void load_tracker_note_open(LoadTracker *tracker, const char *path)
{
    ShardPath shard;
    if (!parse_shard(path, &shard))
        return;
    gint64 now = g_get_monotonic_time();
    g_mutex_lock(&tracker->lock);
    RecentModel *recent = &tracker->recent[shard.model % RECENT_MODELS];
    if (recent->model != shard.model || now - recent->opened > SAME_LOAD)
        *recent = (RecentModel){.model = shard.model, .last_shard = shard.number};
    bool has_moved_on = shard.number != recent->last_shard;
    *recent = (RecentModel){shard.model, shard.number, recent->has_second || has_moved_on, now};
    g_mutex_unlock(&tracker->lock);
    if (has_moved_on)
        fetch_heads(tracker, path, &shard);
}

static void fetch_for_later(LoadTracker *tracker, Blob *file, Range range)
{
    g_auto(SavedContext) outer = context_make_nonblocking();
    context_get()->cancel = tracker->cancel;
    context_get()->is_for_later = true;
    blob_prefetch(file, range.len, range.offset);
}

void load_tracker_fetch_next_shard(LoadTracker *tracker, const char *path, uint64_t len)
{
    ShardPath shard;
    if (!parse_shard(path, &shard))
        return;
    g_mutex_lock(&tracker->lock);
    RecentModel recent = tracker->recent[shard.model % RECENT_MODELS];
    g_mutex_unlock(&tracker->lock);
    if (recent.model != shard.model || !recent.has_second)
        return;
    g_autoptr(Blob) next = find_shard(tracker, path, &shard, 1);
    if (next)
        fetch_for_later(tracker, next, (Range){0, len});
}

GArray *load_tracker_items(LoadTracker *tracker, const char *path)
{
    if (!text_has_suffix(path, ".distcp"))
        return NULL;
    g_auto(SavedContext) outer = context_make_nonblocking();
    g_autofree char *folder = path_parent(path);
    g_autoptr(Dir) dir = tree_open_dir(tracker->tree, folder, NULL);
    return dir ? dcp_items_of(dir, path_base_name(path), NULL) : NULL;
}

/* False if there is no such file, or if the part is larger than what is left of `budget`. */
static bool fetch_part(LoadTracker *tracker, const char *path, bool is_optimizer, uint64_t *budget)
{
    g_autoptr(Blob) file = find_file(tracker, path);
    g_autoptr(GArray) items = file ? load_tracker_items(tracker, path) : NULL;
    if (!items)
        return false;
    WholePlan part = dcp_load_part(items, is_optimizer);
    bool fits = part.size <= *budget;
    for (guint i = 0; fits && i < part.ranges->len; i++)
        fetch_for_later(tracker, file, g_array_index(part.ranges, Range, i));
    *budget -= fits ? part.size : 0;
    whole_plan_clear(&part);
    return fits;
}

void load_tracker_fetch_rest_of_rank(LoadTracker *tracker, const char *path, bool is_optimizer,
                                     uint64_t budget)
{
    static Pattern numbered = {.source = "^((?:.*/)?__[0-9]+_)[0-9]+\\.distcp$"};
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(pattern_regex(&numbered), path, 0, &match))
        return;
    g_autofree char *rank = g_match_info_fetch(match, 1);
    for (unsigned number = 0; number < MOST_FILES_OF_RANK; number++) {
        g_autofree char *other = g_strdup_printf("%s%u.distcp", rank, number);
        if (!g_str_equal(other, path) && !fetch_part(tracker, other, is_optimizer, &budget))
            return;
    }
}
