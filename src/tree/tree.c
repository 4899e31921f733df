/* Opens the cache, the sources and the local layer. */
#include "tree/tree_private.h"

#include "archive/decompressed_blob.h"
#include "base/memo.h"
#include "base/request.h"
#include "tensor/block_cache.h"
#include "tree/local_layer_private.h"

/* A listing's age and the kernel's timeout add up to --refresh at most, or a second if local. */
#define LISTING_SHARE 0.8
#define MAX_LOCAL_AGE 0.5
#define MAX_ATTR_TIMEOUT 0.25

/* A save during an outage goes by the last listing, so there had better be one. */
static void start_listing(const Source *source)
{
    g_autoptr(Lookup) lookup = lookup_new(&(LookupPlan){.started = g_get_monotonic_time()});
    g_autoptr(Dir) top = listing_cache_open(source->listings, lookup);
    g_auto(SavedContext) saved = context_make_nonblocking();
    listing_unref(dir_list(top, NULL));
}

/* `opened` may be NULL. */
static bool add_source(Tree *tree, const char *given, Dir *opened, GError **error)
{
    const TreeOptions *options = tree->options;
    const char *address;
    g_autofree char *name = source_parse(given, &address, error);
    if (!name)
        return false;
    g_autoptr(Dir) store = opened ? dir_ref(opened) : store_open(address, &options->store, error);
    if (!store)
        return false;
    double age = options->refresh * LISTING_SHARE;
    Source *source =
        source_new(name, store, tree->cache, store->local ? MIN(age, MAX_LOCAL_AGE) : age);
    g_ptr_array_add(tree->sources, source);
    if (!options->writable)
        return true;
    if (!tree->local && !(tree->local = local_layer_open(source, options, error)))
        return false;
    start_listing(source);
    return true;
}

Tree *tree_open_stores(TreeOptions *options, const GPtrArray *stores, GError **error)
{
    g_autoptr(Tree) tree = g_new0(Tree, 1);
    tree->walkers = walkers_new(tree_list_ahead, tree);
    tree->options = options;
    options->tree = tree;
    tree->settings = options->settings = settings_table_new();
    options->store.may_be_down = options->writable;
    tree->cache = options->run.cache = cache_open(&options->cache);
    block_cache_use_cache(tree->cache);
    tree->sources = g_ptr_array_new_with_free_func((GDestroyNotify)source_free);
    for (guint i = 0; i < options->sources->len; i++)
        if (!add_source(tree, options->sources->pdata[i], stores ? stores->pdata[i] : NULL, error))
            return NULL;
    return g_steal_pointer(&tree);
}

Tree *tree_open(TreeOptions *options, GError **error)
{
    return tree_open_stores(options, NULL, error);
}

void tree_close(Tree *tree)
{
    walkers_free(tree->walkers);
    g_clear_pointer(&tree->local, local_layer_close);
    g_ptr_array_unref(tree->sources);
    memo_clear();
    settings_table_free(tree->settings);
    decoded_forget_all();
    block_cache_use_cache(NULL);
    cache_close(tree->cache);
    g_free(tree);
}

Cache *tree_cache(const Tree *tree)
{
    return tree->cache;
}

const GPtrArray *tree_sources(const Tree *tree)
{
    return tree->sources;
}

void tree_expire(const Tree *tree)
{
    for (guint i = 0; i < tree->sources->len; i++)
        source_expire(tree->sources->pdata[i]);
}

bool tree_has_stalled_source(const Tree *tree)
{
    gint64 now = g_get_monotonic_time();
    for (guint i = 0; i < tree->sources->len; i++) {
        const Health *health = ((const Source *)tree->sources->pdata[i])->health;
        if (service_is_stalled(&health->listings, now) ||
            service_is_stalled(&health->transfers, now))
            return true;
    }
    return false;
}

LocalLayer *tree_local_layer(const Tree *tree)
{
    return tree->local;
}

Entry tree_describe_top(const Tree *tree)
{
    Entry top = {.name = "", .kind = ENTRY_DIR};
    for (guint i = 0; i < tree->sources->len; i++) {
        const Source *source = tree->sources->pdata[i];
        if (*source->name)
            continue;
        Access own = source_access(source), readers = access_readers(own, ENTRY_DIR);
        entry_set_access(&top,
                         i == 0 ? own : access_limit(access_of_entry(&top), ENTRY_DIR, readers));
        top.flags |= i == 0 || access_is_public(readers) ? 0 : ENTRY_NARROWED;
    }
    return top;
}

double tree_refresh(const Tree *tree)
{
    return tree->options->refresh;
}

double tree_attr_timeout(const Tree *tree)
{
    return MIN(tree->options->refresh * (1 - LISTING_SHARE), MAX_ATTR_TIMEOUT);
}
