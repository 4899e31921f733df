#include "overlay/whiteout_filter.h"

#include "archive/archive.h"
#include "base/memo.h"

#define MOST_LISTINGS 16

typedef struct {
    Dir base;
    Dir *inner;
    PathFlags *marks;
    OpenFiles *open_files;
    char *path;
} WhiteoutFilter;

typedef struct {
    const WhiteoutFilter *filter;
    const Listing *stored;
    bool is_hidden;  /* The folder itself. */
    GPtrArray *open; /* Names. */
} FilterArgs;

static unsigned marks_of(GHashTable *children, const char *name)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(children, name));
}

static bool is_shown(const FilterArgs *args, GHashTable *children, const Entry *entry)
{
    unsigned marks = marks_of(children, entry->name);
    size_t stem_length = entry->kind == ENTRY_FILE ? archive_stem_length(entry->name) : 0;
    /* Local names are removed for real, except for the folder that an archive stands for. */
    if (args->filter->open_files && (!stem_length || marks & MARK_WRITTEN))
        return true;
    g_autofree char *stem = g_strndup(entry->name, stem_length);
    unsigned all = (args->filter->open_files ? 0 : marks) | marks_of(children, stem);
    if (all & (MARK_SHOWN | MARK_SHOWN_BELOW))
        return true;
    return !(all & MARK_WHITEOUT) && (!args->is_hidden || args->filter->open_files);
}

static void *build_listing(void *input, size_t *cost, G_GNUC_UNUSED GError **error)
{
    const FilterArgs *args = input;
    const WhiteoutFilter *filter = args->filter;
    g_autoptr(GHashTable) children = path_flags_children(filter->marks, filter->path);
    Listing *listing = listing_new();
    for (size_t i = 0; i < args->stored->count; i++) {
        Entry entry = args->stored->entries[i];
        if (filter->open_files && marks_of(children, entry.name) & MARK_WRITTEN)
            entry.flags |= ENTRY_WRITTEN;
        if (g_ptr_array_find_with_equal_func(args->open, entry.name, g_str_equal, NULL))
            entry.flags |= ENTRY_OPEN;
        if (is_shown(args, children, &entry))
            listing_add(listing, &entry);
    }
    *cost = listing_cost(listing_finish(listing));
    return listing;
}

static Listing *list_once(const WhiteoutFilter *filter, GError **error)
{
    static const MemoKind kind = {.build = build_listing,
                                  .ref = (MemoRef)listing_ref,
                                  .unref = (GDestroyNotify)listing_unref};
    /* Asked first, so that a file which is closed meanwhile is not listed with an earlier size. */
    g_autoptr(GPtrArray) open =
        filter->open_files ? open_files_names(filter->open_files, filter->path) : g_ptr_array_new();
    g_autoptr(Listing) stored = dir_list(filter->inner, error);
    if (!stored)
        return NULL;
    g_autoptr(GString) key = g_string_new(NULL);
    g_string_printf(key, "%s %d %" G_GUINT64_FORMAT " %s/", stored->digest,
                    filter->open_files != NULL, path_flags_generation(filter->marks), filter->path);
    FilterArgs args = {filter, stored, path_flags_hide(filter->marks, filter->path), open};
    if (!args.is_hidden && open->len == 0 && !path_flags_any_below(filter->marks, filter->path))
        return g_steal_pointer(&stored);
    for (guint i = 0; i < open->len; i++)
        g_string_append_printf(key, "/%s", (const char *)open->pdata[i]);
    return memo_get(&kind, key->str, &args, error);
}

/* A whiteout is lifted once the store has the removal, which an earlier listing does not show. */
static Listing *filter_list(Dir *self, GError **error)
{
    const WhiteoutFilter *filter = (WhiteoutFilter *)self;
    for (int count = 1;; count++) {
        guint64 lifts = path_flags_lifts(filter->marks);
        Listing *listing = list_once(filter, error);
        if (!listing || lifts == path_flags_lifts(filter->marks) || count == MOST_LISTINGS)
            return listing;
        listing_unref(listing);
    }
}

static Dir *wrap(Dir *inner, PathFlags *marks, OpenFiles *open_files, const char *folder,
                 const char *name);

static Dir *filter_open_dir(Dir *self, const Entry *entry)
{
    const WhiteoutFilter *filter = (WhiteoutFilter *)self;
    return wrap(dir_open_dir(filter->inner, entry), filter->marks, filter->open_files, filter->path,
                entry->name);
}

static Blob *filter_open_blob(Dir *self, const Entry *entry, GError **error)
{
    return dir_open_blob(((WhiteoutFilter *)self)->inner, entry, error);
}

static bool filter_check(Dir *self, GError **error)
{
    return dir_check(((WhiteoutFilter *)self)->inner, error);
}

static bool filter_get_undecoded(Dir *self, Blob **archive, GError **error)
{
    return dir_get_undecoded(((WhiteoutFilter *)self)->inner, archive, error);
}

static void filter_destroy(Dir *self)
{
    WhiteoutFilter *filter = (WhiteoutFilter *)self;
    dir_unref(filter->inner);
    g_free(filter->path);
}

static const DirOps filter_ops = {.list = filter_list,
                                  .open_dir = filter_open_dir,
                                  .open_blob = filter_open_blob,
                                  .check = filter_check,
                                  .find_packed = filter_get_undecoded,
                                  .destroy = filter_destroy};

static Dir *wrap(Dir *inner, PathFlags *marks, OpenFiles *open_files, const char *folder,
                 const char *name)
{
    WhiteoutFilter *filter = dir_new(sizeof *filter, &filter_ops, inner->name, inner->id);
    filter->base.local = inner->local;
    filter->inner = inner;
    filter->marks = marks;
    filter->open_files = open_files;
    filter->path = g_build_filename(folder, name, NULL);
    return &filter->base;
}

Dir *whiteout_filter_new(Dir *top, PathFlags *marks, OpenFiles *open_files)
{
    return wrap(top, marks, open_files, "", "");
}

Dir *whiteout_filter_archive(Dir *parent, const char *name, Dir *archive)
{
    const WhiteoutFilter *filter = (WhiteoutFilter *)parent;
    return parent->ops == &filter_ops ? wrap(archive, filter->marks, NULL, filter->path, name)
                                      : archive;
}
