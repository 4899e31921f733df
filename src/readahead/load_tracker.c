#include "readahead/load_tracker.h"

#include "base/path.h"
#include "base/text.h"

#define RECENT_MODELS 16
#define SAME_LOAD G_TIME_SPAN_MINUTE

typedef struct {
    guint model; /* A hash of its shards' path, without their number. */
    guint64 first_shard;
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
    guint64 number;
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
    static Pattern numbered = {.source = "-([0-9]{1,9})-of-[0-9]+\\.(?:safetensors|bin)$"};
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(pattern_regex(&numbered), path, 0, &match))
        return false;
    g_match_info_fetch_pos(match, 1, &shard->start, &shard->end);
    g_autofree char *stem = g_strndup(path, (gsize)shard->start);
    shard->model = g_str_hash(stem);
    shard->number = g_ascii_strtoull(path + shard->start, NULL, 10);
    return true;
}

void load_tracker_note_open(LoadTracker *tracker, const char *path)
{
    ShardPath shard;
    if (!parse_shard(path, &shard))
        return;
    gint64 now = g_get_monotonic_time();
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&tracker->lock);
    RecentModel *recent = &tracker->recent[shard.model % RECENT_MODELS];
    if (recent->model != shard.model || now - recent->opened > SAME_LOAD)
        *recent = (RecentModel){.model = shard.model, .first_shard = shard.number};
    recent->has_second |= shard.number != recent->first_shard;
    recent->opened = now;
}

static Blob *find_next_shard(LoadTracker *tracker, const char *path)
{
    ShardPath shard;
    if (!parse_shard(path, &shard))
        return NULL;
    g_mutex_lock(&tracker->lock);
    RecentModel recent = tracker->recent[shard.model % RECENT_MODELS];
    g_mutex_unlock(&tracker->lock);
    if (recent.model != shard.model || !recent.has_second)
        return NULL;
    g_autofree char *next =
        g_strdup_printf("%.*s%0*" G_GUINT64_FORMAT "%s", shard.start, path, shard.end - shard.start,
                        shard.number + 1, path + shard.end);
    g_autoptr(Node) node = tree_lookup(tracker->tree, next, NULL);
    return node ? g_steal_pointer(&node->blob) : NULL;
}

void load_tracker_fetch_next_shard(LoadTracker *tracker, const char *path, uint64_t len)
{
    Context outer = *context_get();
    context_get()->nonblocking = true;
    context_get()->cancel = tracker->cancel;
    g_autoptr(Blob) next = find_next_shard(tracker, path);
    if (next)
        blob_prefetch(next, len, 0);
    *context_get() = outer;
}

GArray *load_tracker_items(LoadTracker *tracker, const char *path)
{
    if (!text_has_suffix(path, ".distcp"))
        return NULL;
    Context outer = *context_get();
    context_get()->nonblocking = true;
    g_autofree char *folder = path_parent(path);
    g_autoptr(Dir) dir = tree_open_dir(tracker->tree, folder, NULL);
    GArray *items = dir ? dcp_items_of(dir, path_base_name(path), NULL) : NULL;
    *context_get() = outer;
    return items;
}
