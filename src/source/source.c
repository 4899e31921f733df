#include "source/source.h"

#include "saves/saves_dir.h"
#include "source/prefix.h"
#include "store/store.h"

/* An address or an existing folder may hold "=" too. */
char *source_parse(const char *given, const char **address, GError **error)
{
    size_t len = strcspn(given, "=:");
    bool is_path = *given == '/' || *given == '.' || g_file_test(given, G_FILE_TEST_IS_DIR);
    g_autofree char *name = g_strndup(given, given[len] == '=' && !is_path ? len : 0);
    *address = *name ? given + len + 1 : given;
    g_auto(GStrv) parts = g_strsplit(name, "/", -1);
    for (char **part = parts; *part; part++)
        if (strspn(*part, ".") == strlen(*part) || strlen(*part) > NAME_MAX)
            return fail_null(error, CKPT_ERROR_USAGE,
                             "'%s' cannot be a folder's name; write NAME=SOURCE with a plain NAME",
                             name);
    return g_steal_pointer(&name);
}

Source *source_new(const char *name, Dir *store, Cache *cache, double max_age)
{
    g_autoptr(Dir) saves = store->local ? dir_ref(store) : saves_dir_new(store);
    g_autoptr(Dir) cached = cache_wrap(cache, saves);
    Health *health = cache_health(cache, store);
    Source *source = g_new(Source, 1);
    *source = (Source){.name = g_strdup(name), .store = dir_ref(store), .health = health};
    source->listings = listing_cache_new(cached, store, name,
                                         (gint64)(max_age * G_TIME_SPAN_SECOND), &health->listings);
    return source;
}

void source_free(Source *source)
{
    listing_cache_free(source->listings);
    dir_unref(source->store);
    g_free(source->name);
    g_free(source);
}

void source_wrap(Source *source, DirWrapper wrap, void *data)
{
    source->wrap = wrap;
    source->wrap_data = data;
}

void source_expire(const Source *source)
{
    listing_cache_expire(source->listings);
}

Access source_access(const Source *source)
{
    return store_top_access(source->store);
}

Dir *source_open(const Source *source, Lookup *lookup)
{
    g_autoptr(Dir) top = listing_cache_open(source->listings, lookup);
    if (source->wrap)
        top = source->wrap(top, source->wrap_data);
    return *source->name ? prefix_new(source->name, top, source_access(source))
                         : g_steal_pointer(&top);
}
