#include "overlay/whiteout_filter.h"

#include "archive/archive.h"
#include "base/memo.h"

typedef struct {
    Dir base;
    Dir *inner;
    PathFlags *marks;
    OpenFiles *leases;
    char *path;
} WhiteoutFilter;

typedef struct {
    const WhiteoutFilter *veil;
    const Listing *stored;
    bool is_hidden;  /* The folder itself. */
    GPtrArray *open; /* Names. */
} Sifting;

static unsigned marks_of(GHashTable *children, const char *name)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(children, name));
}

static bool is_shown(const Sifting *sifting, GHashTable *children, const Entry *entry)
{
    unsigned marks = marks_of(children, entry->name);
    size_t stem_length = entry->kind == ENTRY_FILE ? archive_stem_length(entry->name) : 0;
    /* Local names are removed for real, except for the folder that an archive stands for. */
    if (sifting->veil->leases && (!stem_length || marks & MARK_WRITTEN))
        return true;
    g_autofree char *stem = g_strndup(entry->name, stem_length);
    unsigned all = (sifting->veil->leases ? 0 : marks) | marks_of(children, stem);
    if (all & (MARK_SHOWN | MARK_SHOWN_BELOW))
        return true;
    return !(all & MARK_HIDDEN) && (!sifting->is_hidden || sifting->veil->leases);
}

static void *build_listing(void *input, size_t *cost, G_GNUC_UNUSED GError **error)
{
    const Sifting *sifting = input;
    const WhiteoutFilter *veil = sifting->veil;
    g_autoptr(GHashTable) children = path_flags_children(veil->marks, veil->path);
    Listing *listing = listing_new();
    for (size_t i = 0; i < sifting->stored->count; i++) {
        Entry entry = sifting->stored->entries[i];
        if (veil->leases && marks_of(children, entry.name) & MARK_WRITTEN)
            entry.flags |= ENTRY_WRITTEN;
        if (g_ptr_array_find_with_equal_func(sifting->open, entry.name, g_str_equal, NULL))
            entry.flags |= ENTRY_OPEN;
        if (is_shown(sifting, children, &entry))
            listing_add(listing, &entry);
    }
    *cost = listing_cost(listing_finish(listing));
    return listing;
}

static Listing *veil_list(Dir *self, GError **error)
{
    static const MemoKind kind = {.build = build_listing,
                                  .ref = (MemoRef)listing_ref,
                                  .unref = (GDestroyNotify)listing_unref};
    const WhiteoutFilter *veil = (WhiteoutFilter *)self;
    /* Asked first, so that a file which is closed meanwhile is not listed with an earlier size. */
    g_autoptr(GPtrArray) open =
        veil->leases ? open_files_names(veil->leases, veil->path) : g_ptr_array_new();
    g_autoptr(Listing) stored = dir_list(veil->inner, error);
    if (!stored)
        return NULL;
    g_autoptr(GString) key = g_string_new(NULL);
    g_string_printf(key, "%s %d %" G_GUINT64_FORMAT " %s/", stored->digest, veil->leases != NULL,
                    path_flags_generation(veil->marks), veil->path);
    Sifting sifting = {veil, stored, path_flags_hide(veil->marks, veil->path), open};
    if (!sifting.is_hidden && open->len == 0 && !path_flags_any_below(veil->marks, veil->path))
        return g_steal_pointer(&stored);
    for (guint i = 0; i < open->len; i++)
        g_string_append_printf(key, "/%s", (const char *)open->pdata[i]);
    return memo_get(&kind, key->str, &sifting, error);
}

static Dir *wrap(Dir *inner, PathFlags *marks, OpenFiles *leases, const char *folder,
                 const char *name);

static Dir *veil_open_dir(Dir *self, const Entry *entry)
{
    const WhiteoutFilter *veil = (WhiteoutFilter *)self;
    return wrap(dir_open_dir(veil->inner, entry), veil->marks, veil->leases, veil->path,
                entry->name);
}

static Blob *veil_open_blob(Dir *self, const Entry *entry, GError **error)
{
    return dir_open_blob(((WhiteoutFilter *)self)->inner, entry, error);
}

static bool veil_check(Dir *self, GError **error)
{
    return dir_check(((WhiteoutFilter *)self)->inner, error);
}

static bool veil_find_packed(Dir *self, Blob **archive, GError **error)
{
    return dir_get_undecoded(((WhiteoutFilter *)self)->inner, archive, error);
}

static void veil_destroy(Dir *self)
{
    WhiteoutFilter *veil = (WhiteoutFilter *)self;
    dir_unref(veil->inner);
    g_free(veil->path);
}

static const DirOps veil_ops = {.list = veil_list,
                                .open_dir = veil_open_dir,
                                .open_blob = veil_open_blob,
                                .check = veil_check,
                                .find_packed = veil_find_packed,
                                .destroy = veil_destroy};

static Dir *wrap(Dir *inner, PathFlags *marks, OpenFiles *leases, const char *folder,
                 const char *name)
{
    WhiteoutFilter *veil = dir_new(sizeof *veil, &veil_ops, inner->name, inner->id);
    veil->base.local = inner->local;
    veil->inner = inner;
    veil->marks = marks;
    veil->leases = leases;
    veil->path = g_build_filename(folder, name, NULL);
    return &veil->base;
}

Dir *whiteout_filter_new(Dir *top, PathFlags *marks, OpenFiles *leases)
{
    return wrap(top, marks, leases, "", "");
}

Dir *whiteout_filter_archive(Dir *parent, const char *name, Dir *archive)
{
    const WhiteoutFilter *veil = (WhiteoutFilter *)parent;
    return parent->ops == &veil_ops ? wrap(archive, veil->marks, NULL, veil->path, name) : archive;
}
