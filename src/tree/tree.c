/* Opens the sources and stacks the layers on each. */
#include "tree/tree_private.h"

#include "archive/decompressed_blob.h"
#include "base/memo.h"
#include "base/request.h"
#include "overlay/whiteout_filter.h"
#include "source/prefix.h"
#include "tensor/block_cache.h"
#include "tree/local_layer_private.h"

/* A listing's age and an answer's life add up to no more than --refresh, or a second if local. */
#define LISTING_SHARE 0.8
#define MAX_LOCAL_AGE 0.5
#define MAX_ANSWER_LIFE 0.25

/* The length of NAME in "NAME=SOURCE", or 0. An address or an existing folder may hold "=" too. */
static size_t name_length(const char *source)
{
    size_t len = strcspn(source, "=:");
    bool is_path = *source == '/' || *source == '.' || g_file_test(source, G_FILE_TEST_IS_DIR);
    return source[len] == '=' && !is_path ? len : 0;
}

static bool check_name(const char *name, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(name, "/", -1);
    for (char **part = parts; *part; part++)
        if (strspn(*part, ".") == strlen(*part) || strlen(*part) > NAME_MAX)
            return fail(error, CKPT_ERROR_USAGE,
                        "'%s' cannot be a folder's name; write NAME=SOURCE with a plain NAME",
                        name);
    return true;
}

static bool open_writer(Tree *tree, const Dir *store, const char *name, ListingCache *listings,
                        GError **error)
{
    if (!store->local)
        return fail(error, CKPT_ERROR_USAGE,
                    "%s: --writable writes to the first source; put a local folder before this one",
                    store->name);
    tree->local = local_layer_open(store->name, name, listings, tree->options, error);
    return tree->local != NULL;
}

/* A save during an outage goes by the last listing, so there had better be one. */
static void start_listing(Dir *dir)
{
    context_get()->nonblocking = true;
    listing_unref(dir_list(dir, NULL));
    context_get()->nonblocking = false;
}

/* A source's top folder as it lies in the overlay. */
static Dir *show(const Tree *tree, guint index, Dir *top)
{
    const char *name = tree->names->pdata[index];
    const LocalLayer *local = tree->local;
    Dir *shown = *name ? prefix_new(name, top) : dir_ref(top);
    return local ? whiteout_filter_new(shown, local->marks, index == 0 ? local->open_files : NULL)
                 : shown;
}

static bool add_source(Tree *tree, const char *source, GError **error)
{
    const TreeOptions *options = tree->options;
    size_t len = name_length(source);
    g_autofree char *name = g_strndup(source, len);
    if (len && !check_name(name, error))
        return false;
    g_autoptr(Dir) store = store_open(source + (len ? len + 1 : 0), &options->store, error);
    if (!store)
        return false;
    g_autoptr(Dir) cached = store->local ? dir_ref(store) : cache_wrap(tree->cache, store);
    double age = options->refresh * LISTING_SHARE;
    age = store->local ? MIN(age, MAX_LOCAL_AGE) : age;
    ListingCache *listings =
        listing_cache_new(cached, (gint64)(age * G_TIME_SPAN_SECOND), options->allow_stale);
    g_ptr_array_add(tree->watches, listings);
    g_autoptr(Dir) top = listing_cache_open(listings);
    bool is_written = options->writable && tree->tops->len == 0;
    if (is_written && !open_writer(tree, store, name, listings, error))
        return false;
    if (tree->local)
        start_listing(top);
    g_ptr_array_add(tree->stores, dir_ref(store));
    g_ptr_array_add(tree->names, g_strdup(name));
    g_ptr_array_add(tree->tops, show(tree, tree->tops->len, top));
    return true;
}

Tree *tree_open(TreeOptions *options, GError **error)
{
    g_autoptr(Tree) tree = g_new0(Tree, 1);
    tree->options = options;
    options->store.may_be_down = options->writable;
    tree->cache = options->run.cache = cache_open(options->cache_dir, options->cache_size);
    block_cache_use_cache(tree->cache);
    tree->watches = g_ptr_array_new_with_free_func((GDestroyNotify)listing_cache_free);
    tree->stores = g_ptr_array_new_with_free_func((GDestroyNotify)dir_unref);
    tree->names = g_ptr_array_new_with_free_func(g_free);
    tree->tops = g_ptr_array_new_with_free_func((GDestroyNotify)dir_unref);
    for (guint i = 0; i < options->sources->len; i++)
        if (!add_source(tree, options->sources->pdata[i], error))
            return NULL;
    return g_steal_pointer(&tree);
}

void tree_close(Tree *tree)
{
    g_ptr_array_unref(tree->tops);
    g_ptr_array_unref(tree->stores);
    g_ptr_array_unref(tree->names);
    g_clear_pointer(&tree->local, local_layer_close);
    g_ptr_array_unref(tree->watches);
    memo_clear();
    decoded_forget_all();
    block_cache_use_cache(NULL);
    cache_close(tree->cache);
    g_free(tree);
}

Cache *tree_cache(const Tree *tree)
{
    return tree->cache;
}

const GPtrArray *tree_listing_caches(const Tree *tree)
{
    return tree->watches;
}

Dir *tree_store(const Tree *tree, guint index, const char **name)
{
    *name = tree->names->pdata[index];
    return tree->stores->pdata[index];
}

void tree_wrap_source(Tree *tree, ListingCache *listings, DirWrapper wrap, void *data)
{
    guint index = 0;
    g_ptr_array_find(tree->watches, listings, &index);
    g_autoptr(Dir) top = wrap(listing_cache_open(listings), data);
    dir_unref(tree->tops->pdata[index]);
    tree->tops->pdata[index] = show(tree, index, top);
}

LocalLayer *tree_local_layer(const Tree *tree)
{
    return tree->local;
}

double tree_attr_timeout(const Tree *tree)
{
    return MIN(tree->options->refresh * (1 - LISTING_SHARE), MAX_ANSWER_LIFE);
}
