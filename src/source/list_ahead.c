#include "source/list_ahead.h"

#include "base/parallel.h"
#include "base/path.h"
#include "saves/saves_dir.h"
#include "store/s3/dir.h"

typedef struct {
    const ListAhead *ahead;
    GHashTable *listings; /* A folder's path in the store -> its stored Listing. */
    GHashTable *wanted;   /* Those paths, and the ones above them. */
} Stretch;

/* The store as the stretch has it. A folder outside that cannot be listed, and so is not empty. */
typedef struct {
    Dir base;
    const Stretch *stretch;
    Dir *inner;
    char *path;
} StretchDir;

static Listing *stretch_list(Dir *self, GError **error)
{
    const StretchDir *dir = (StretchDir *)self;
    Listing *listing = g_hash_table_lookup(dir->stretch->listings, dir->path);
    return listing ? listing_ref(listing)
                   : fail_null(error, CKPT_ERROR_IO, "%s: was not listed ahead", self->name);
}

static Dir *wrap(const Stretch *stretch, Dir *inner, char *path);

static Dir *stretch_open_dir(Dir *self, const Entry *entry)
{
    const StretchDir *dir = (StretchDir *)self;
    return wrap(dir->stretch, dir_open_dir(dir->inner, entry), path_join(dir->path, entry->name));
}

static Blob *stretch_open_blob(Dir *self, const Entry *entry, GError **error)
{
    return dir_open_blob(((StretchDir *)self)->inner, entry, error);
}

static void stretch_destroy(Dir *self)
{
    dir_unref(((StretchDir *)self)->inner);
    g_free(((StretchDir *)self)->path);
}

/* Takes `inner` and `path`. */
static Dir *wrap(const Stretch *stretch, Dir *inner, char *path)
{
    static const DirOps ops = {.list = stretch_list,
                               .open_dir = stretch_open_dir,
                               .open_blob = stretch_open_blob,
                               .destroy = stretch_destroy};
    StretchDir *dir = dir_new(sizeof *dir, &ops, inner->name, inner->id);
    dir->stretch = stretch;
    dir->inner = inner;
    dir->path = path;
    return &dir->base;
}

typedef struct {
    const Stretch *stretch;
    Dir *dir;
    const char *path;
    GPtrArray *children; /* Entry */
} Visit;

static void visit(const Stretch *stretch, Dir *dir, const char *path);

static bool visit_child(size_t index, void *data, G_GNUC_UNUSED GError **error)
{
    const Visit *parent = data;
    const Entry *entry = parent->children->pdata[index];
    g_autoptr(Dir) dir = dir_open_dir(parent->dir, entry);
    g_autofree char *path = path_join(parent->path, entry->name);
    visit(parent->stretch, dir, path);
    return true;
}

/* Side by side, because each recorded save costs the read of its record. */
static void visit(const Stretch *stretch, Dir *dir, const char *path)
{
    const ListAhead *ahead = stretch->ahead;
    if (g_get_monotonic_time() > ahead->expires)
        return;
    g_autoptr(Listing) listing =
        g_hash_table_contains(stretch->listings, path) ? dir_list(dir, NULL) : NULL;
    if (listing) {
        listing->asked = ahead->asked;
        ahead->keep(dir->id, listing, ahead->data);
    } else if (!(listing = ahead->peek(dir->id, ahead->data))) {
        return;
    }
    g_autoptr(GPtrArray) children = g_ptr_array_new();
    for (size_t i = 0; i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        g_autofree char *child = entry->kind == ENTRY_DIR ? path_join(path, entry->name) : NULL;
        if (child && g_hash_table_contains(stretch->wanted, child))
            g_ptr_array_add(children, (void *)entry);
    }
    parallel_for(children->len, visit_child, &(Visit){stretch, dir, path, children}, NULL);
}

static gboolean is_of_records(void *path, G_GNUC_UNUSED void *listing, G_GNUC_UNUSED void *data)
{
    return strstr(path, RECORDS_FOLDER "/") != NULL;
}

static gboolean has_changed(void *path, void *listing, void *again)
{
    const Listing *later = g_hash_table_lookup(again, path);
    return !later || !g_str_equal(later->digest, ((const Listing *)listing)->digest);
}

/* Records and files must be of one moment. What two listings agree on was so between them. */
static GHashTable *list_still(ListAhead *ahead, unsigned *pages)
{
    g_autoptr(Dir) root = store_folder(ahead->store, ahead->root);
    g_autoptr(GHashTable) folders = s3_list_subtree(root, &ahead->range, NULL);
    *pages = ahead->range.pages;
    if (!folders || !g_hash_table_find(folders, is_of_records, NULL))
        return g_steal_pointer(&folders);
    SubtreeRange same = {ahead->range.from, ahead->range.pages, .deadline = ahead->expires};
    g_autoptr(GHashTable) again = s3_list_subtree(root, &same, NULL);
    *pages += same.pages;
    if (!again)
        return NULL;
    g_hash_table_foreach_remove(folders, has_changed, again);
    return g_steal_pointer(&folders);
}

static void add_listing(void *prefix, void *listing, void *data)
{
    Stretch *stretch = data;
    const char *below = prefix;
    /* No path leads to the keys below an empty name. */
    if (*below == '/' || strstr(below, "//"))
        return;
    g_autofree char *relative = g_strndup(below, *below ? strlen(below) - 1 : 0);
    char *path = path_join(stretch->ahead->root, relative);
    g_hash_table_insert(stretch->listings, g_strdup(path), listing);
    while (g_hash_table_add(stretch->wanted, path) && *path)
        path = path_parent(path);
}

bool list_ahead_is_possible(const Dir *store)
{
    return s3_is_dir(store);
}

unsigned list_ahead(ListAhead *ahead)
{
    unsigned pages;
    g_autoptr(GHashTable) folders = list_still(ahead, &pages);
    if (!folders)
        return pages;
    g_autoptr(GHashTable) listings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) wanted = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Stretch stretch = {ahead, listings, wanted};
    g_hash_table_foreach(folders, add_listing, &stretch);
    g_autoptr(Dir) stored = wrap(&stretch, dir_ref(ahead->store), g_strdup(""));
    g_autoptr(Dir) top = saves_dir_new(stored);
    visit(&stretch, top, "");
    return pages;
}
