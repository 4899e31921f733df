#include "readahead/load_tracker.h"

#include "base/path.h"
#include "base/text.h"
#include "readahead/range.h"

#define MOST_RECENT 4096
#define SAME_LOAD G_TIME_SPAN_MINUTE
#define MOST_FILES_OF_RANK 64
#define HEADS_AHEAD 8
#define MOST_SHARE_OF_HEAD 8

/* Of a file, a rank's files or a model's shards. */
typedef struct {
    gint64 opened;
    Load *load;
    guint64 last_shard; /* One more than its number, or 0. */
    bool has_second_shard;
} RecentLoad;

struct LoadTracker {
    Tree *tree;
    CancelToken *cancel; /* Never cancelled: a file may be closed before the next is opened. */
    GMutex lock;         /* Guards `recent`. No other lock is taken under it. */
    GHashTable *recent;  /* RecentLoad, by the file's id or by what the paths share. */
};

/* The path of a shard such as model-00002-of-00007.safetensors. */
typedef struct {
    guint64 number, count;
    int start, end; /* Of the number. */
} ShardPath;

static void recent_load_free(void *recent)
{
    g_atomic_rc_box_release(((RecentLoad *)recent)->load);
    g_free(recent);
}

LoadTracker *load_tracker_new(Tree *tree)
{
    LoadTracker *tracker = g_new0(LoadTracker, 1);
    tracker->tree = tree;
    tracker->cancel = cancel_token_new();
    tracker->recent = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, recent_load_free);
    g_mutex_init(&tracker->lock);
    return tracker;
}

void load_tracker_free(LoadTracker *tracker)
{
    g_hash_table_unref(tracker->recent);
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

static gboolean is_over(G_GNUC_UNUSED void *key, void *recent, void *now)
{
    return *(gint64 *)now - ((RecentLoad *)recent)->opened > SAME_LOAD;
}

/* Needs the lock. */
static RecentLoad *note_recent(LoadTracker *tracker, const char *key)
{
    gint64 now = g_get_monotonic_time();
    RecentLoad *recent = g_hash_table_lookup(tracker->recent, key);
    if (!recent || is_over(NULL, recent, &now)) {
        if (g_hash_table_size(tracker->recent) >= MOST_RECENT &&
            g_hash_table_foreach_remove(tracker->recent, is_over, &now) < MOST_RECENT / 2)
            g_hash_table_remove_all(tracker->recent);
        recent = g_new(RecentLoad, 1);
        *recent = (RecentLoad){.load = g_atomic_rc_box_new0(Load)};
        g_hash_table_insert(tracker->recent, g_strdup(key), recent);
    }
    recent->opened = now;
    return recent;
}

/* The path of __3_1.distcp up to the 1; NULL for any other kind of name. */
static char *rank_prefix(const char *path)
{
    static Pattern numbered = {.source = "^((?:.*/)?__[0-9]+_)[0-9]+\\.distcp$"};
    g_autoptr(GMatchInfo) match = NULL;
    return g_regex_match(pattern_regex(&numbered), path, 0, &match) ? g_match_info_fetch(match, 1)
                                                                    : NULL;
}

static void note_shard(LoadTracker *tracker, const char *path, const ShardPath *shard)
{
    g_autofree char *stem = g_strndup(path, (gsize)shard->start);
    g_mutex_lock(&tracker->lock);
    RecentLoad *model = note_recent(tracker, stem);
    bool has_moved_on = model->last_shard && model->last_shard != shard->number + 1;
    model->last_shard = shard->number + 1;
    model->has_second_shard |= has_moved_on;
    g_mutex_unlock(&tracker->lock);
    if (has_moved_on)
        fetch_heads(tracker, path, shard);
}

Load *load_tracker_note_open(LoadTracker *tracker, const char *path, const Blob *file)
{
    ShardPath shard;
    if (parse_shard(path, &shard))
        note_shard(tracker, path, &shard);
    g_autofree char *rank = rank_prefix(path);
    const char *key = rank ? rank : file->id ? file->id : path;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&tracker->lock);
    return g_atomic_rc_box_acquire(note_recent(tracker, key)->load);
}

Blob *load_tracker_next_shard(LoadTracker *tracker, const char *path)
{
    ShardPath shard;
    if (!parse_shard(path, &shard))
        return NULL;
    g_autofree char *stem = g_strndup(path, (gsize)shard.start);
    g_mutex_lock(&tracker->lock);
    const RecentLoad *model = g_hash_table_lookup(tracker->recent, stem);
    bool has_second = model && model->has_second_shard;
    g_mutex_unlock(&tracker->lock);
    return has_second ? find_shard(tracker, path, &shard, 1) : NULL;
}

static void rank_file_clear(void *data)
{
    RankFile *file = data;
    blob_unref(file->blob);
    g_array_unref(file->items);
}

GArray *load_tracker_rank_files(LoadTracker *tracker, const char *path)
{
    if (!text_has_suffix(path, ".distcp"))
        return NULL;
    g_auto(SavedContext) outer = context_make_nonblocking();
    g_autofree char *folder = path_parent(path);
    g_autoptr(Dir) dir = tree_open_dir(tracker->tree, folder, NULL);
    g_autoptr(GArray) all = dir ? dcp_files_of(dir, NULL) : NULL;
    const char *name = path_base_name(path);
    g_autofree char *rank = rank_prefix(name);
    g_autoptr(GArray) files = g_array_new(FALSE, FALSE, sizeof(RankFile));
    g_array_set_clear_func(files, rank_file_clear);
    for (guint i = 0; all && i < all->len && files->len < MOST_FILES_OF_RANK; i++) {
        const DcpFile *file = &g_array_index(all, DcpFile, i);
        bool follows = files->len > 0 && rank && g_str_has_prefix(file->name, rank);
        g_autofree char *other = follows ? path_join(folder, file->name) : NULL;
        Blob *blob = follows ? find_file(tracker, other) : NULL;
        if (blob || g_str_equal(file->name, name))
            g_array_append_vals(files, &(RankFile){blob, g_array_ref(file->items)}, 1);
    }
    return files->len ? g_steal_pointer(&files) : NULL;
}

void load_tracker_fetch(LoadTracker *tracker, Blob *file, uint64_t len, uint64_t offset)
{
    g_auto(SavedContext) outer = context_make_nonblocking();
    context_get()->cancel = tracker->cancel;
    context_get()->is_for_later = true;
    blob_prefetch(file, len, offset);
}
