#include "overlay/merge.h"

#include "archive/archive.h"
#include "base/access.h"
#include "base/memo.h"
#include "base/parallel.h"
#include "base/request.h"
#include "checkpoint/name.h"

#include <sys/stat.h>

/* One damaged archive must not make all of its group look like something else. */
#define MAX_SAMPLES 3

typedef struct {
    const GArray *layers;
    bool is_relisted, guesses;
} MergeArgs;

/* The files of one layer whose names differ only in their numbers. */
typedef struct {
    const Layer *layer;
    bool *flags; /* The layer's. */
    GArray *indexes;
    const MergeArgs *args;
} NameGroup;

static void group_free(void *data)
{
    g_array_unref(((NameGroup *)data)->indexes);
    g_free(data);
}

static void *build_content(void *file, G_GNUC_UNUSED size_t *cost, GError **error)
{
    Content content;
    return archive_detect(file, &content, error) ? g_atomic_rc_box_dup(sizeof content, &content)
                                                 : NULL;
}

static bool detect(const Layer *layer, const Entry *entry, Content *content, GError **error)
{
    static const MemoKind kind = {
        .build = build_content, .ref = g_atomic_rc_box_acquire, .unref = g_atomic_rc_box_release};
    g_autoptr(Blob) file = dir_open_blob(layer->dir, entry, error);
    Content *known = file ? memo_get(&kind, file->id, file, error) : NULL;
    if (!known)
        return false;
    *content = *known;
    g_atomic_rc_box_release(known);
    return true;
}

static bool judge_group(size_t index, void *data, GError **error)
{
    const NameGroup *group = ((GPtrArray *)data)->pdata[index];
    const Entry *entry = NULL;
    Content content = {CONTENT_UNKNOWN};
    bool was_read = false;
    for (guint i = 0; i < MIN(group->indexes->len, MAX_SAMPLES) && !content.kind; i++) {
        entry = &group->layer->listing->entries[g_array_index(group->indexes, size_t, i)];
        g_autoptr(GError) failure = NULL;
        was_read |= detect(group->layer, entry, &content, &failure);
        error_stale_to_incomplete(failure, group->args->is_relisted);
        bool is_out_of_reach = error_is(failure, CKPT_ERROR_DENIED) ||
                               (group->args->guesses && error_is(failure, CKPT_ERROR_WOULD_BLOCK));
        if (!is_out_of_reach && !error_ignore_permanent(error, &failure))
            return false;
    }
    bool is_archive = content.kind == CONTENT_TAR || content.kind == CONTENT_ZIP;
    /* Files that are out of reach or still growing have only their suffix to go by. */
    if (!was_read && entry) {
        const FileFormat *format = file_format_of(entry->name);
        is_archive = !format || format->is_ambiguous;
    }
    for (guint i = 0; i < group->indexes->len; i++)
        group->flags[g_array_index(group->indexes, size_t, i)] = is_archive;
    return true;
}

static char *group_key(const char *name)
{
    GString *key = g_string_new(NULL);
    for (; *name; name++)
        if (!g_ascii_isdigit(*name) || !g_ascii_isdigit(name[1]))
            g_string_append_c(key, g_ascii_isdigit(*name) ? '0' : g_ascii_tolower(*name));
    return g_string_free(key, FALSE);
}

static void add_groups(const Layer *layer, bool *flags, const MergeArgs *args, GPtrArray *all)
{
    g_autoptr(GHashTable) by_key = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < layer->listing->count; i++) {
        const Entry *entry = &layer->listing->entries[i];
        if (entry->kind != ENTRY_FILE || entry->flags & ENTRY_WRITTEN ||
            !archive_stem_length(entry->name))
            continue;
        char *key = group_key(entry->name);
        NameGroup *group = g_hash_table_lookup(by_key, key);
        if (!group) {
            group = g_new(NameGroup, 1);
            *group = (NameGroup){layer, flags, g_array_new(FALSE, FALSE, sizeof(size_t)), args};
            g_ptr_array_add(all, group);
        }
        g_hash_table_insert(by_key, key, group);
        g_array_append_val(group->indexes, i);
    }
}

/* `shown` maps names to entries. The first copy wins, but is no more readable than the others. */
static EntryKind show(GHashTable *shown, const Entry *entry)
{
    Entry *first = g_hash_table_lookup(shown, entry->name);
    if (!first) {
        first = g_memdup2(entry, sizeof *entry);
        char *name = g_strdup(entry->name);
        first->name = name;
        g_hash_table_insert(shown, name, first);
    } else if (first->kind == entry->kind && !access_is_public(entry_readers(entry))) {
        entry_set_access(first,
                         access_limit(access_of_entry(first), first->kind, entry_readers(entry)));
        first->flags |= ENTRY_NARROWED;
    }
    return first->kind;
}

static void add_layer(GHashTable *shown, const Listing *listing, bool *is_archive)
{
    for (size_t i = 0; i < listing->count; i++)
        if (!is_archive[i])
            show(shown, &listing->entries[i]);
    for (size_t i = 0; i < listing->count; i++) {
        const Entry *file = &listing->entries[i];
        if (!is_archive[i])
            continue;
        g_autofree char *stem = g_strndup(file->name, archive_stem_length(file->name));
        Entry folder = {.name = stem, .kind = ENTRY_DIR, .mtime = file->mtime};
        Access access = entry_readers(file);
        access.mode |= access.mode >> 2 | S_IWUSR;
        entry_set_access(&folder, access);
        /* If a file has the folder's name, the archive stays a file too. */
        is_archive[i] = show(shown, &folder) == ENTRY_DIR;
        if (!is_archive[i])
            show(shown, file);
    }
}

static void add_shown(G_GNUC_UNUSED void *name, void *entry, void *listing)
{
    listing_add(listing, entry);
}

static void merge_clear(void *data)
{
    Merge *merge = data;
    listing_unref(merge->listing);
    g_ptr_array_unref(merge->archives);
}

void merge_unref(Merge *merge)
{
    g_atomic_rc_box_release_full(merge, merge_clear);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Merge, merge_unref)

static Merge *make_merge(const MergeArgs *args, GError **error)
{
    const GArray *layers = args->layers;
    g_autoptr(Merge) merge = g_atomic_rc_box_new0(Merge);
    merge->archives = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) groups = g_ptr_array_new_with_free_func(group_free);
    for (guint i = 0; i < layers->len; i++) {
        const Layer *layer = &g_array_index(layers, Layer, i);
        g_ptr_array_add(merge->archives, g_new0(bool, layer->listing->count + 1));
        add_groups(layer, merge->archives->pdata[i], args, groups);
    }
    if (!parallel_for(groups->len, judge_group, groups, error))
        return NULL;

    if (layers->len == 1 && groups->len == 0) {
        merge->listing = listing_ref(g_array_index(layers, Layer, 0).listing);
    } else {
        g_autoptr(GHashTable) shown =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
        merge->listing = listing_new();
        for (guint i = 0; i < layers->len; i++)
            add_layer(shown, g_array_index(layers, Layer, i).listing, merge->archives->pdata[i]);
        g_hash_table_foreach(shown, add_shown, merge->listing);
        listing_finish(merge->listing);
    }
    return g_steal_pointer(&merge);
}

static void *build_merge(void *args, size_t *cost, GError **error)
{
    Merge *merge = make_merge(args, error);
    if (merge)
        *cost = listing_cost(merge->listing);
    return merge;
}

Merge *merge_guess(const GArray *layers, GError **error)
{
    g_auto(SavedContext) saved = context_make_nonblocking();
    return make_merge(&(MergeArgs){layers, .guesses = true}, error);
}

Merge *merge_get(const GArray *layers, bool is_relisted, GError **error)
{
    static const MemoKind kind = {
        .build = build_merge, .ref = g_atomic_rc_box_acquire, .unref = (GDestroyNotify)merge_unref};
    g_autoptr(GString) key = g_string_new(NULL);
    for (guint i = 0; i < layers->len; i++) {
        const Layer *layer = &g_array_index(layers, Layer, i);
        g_string_append_printf(key, "%s %s\n", layer->listing->digest, layer->dir->id);
    }
    return memo_get(&kind, key->str, &(MergeArgs){layers, .is_relisted = is_relisted}, error);
}

bool merge_is_archive(const Merge *merge, guint layer, size_t index)
{
    return ((const bool *)merge->archives->pdata[layer])[index];
}
