#include "source/prefix.h"

typedef struct {
    Dir base;
    Listing *listing;
    Dir *child;
} Prefix;

static Listing *prefix_list(Dir *self, G_GNUC_UNUSED GError **error)
{
    return listing_ref(((Prefix *)self)->listing);
}

static Dir *prefix_open_dir(Dir *self, G_GNUC_UNUSED const Entry *entry)
{
    return dir_ref(((Prefix *)self)->child);
}

static void prefix_destroy(Dir *self)
{
    Prefix *prefix = (Prefix *)self;
    listing_unref(prefix->listing);
    dir_unref(prefix->child);
}

Dir *prefix_new(const char *path, Dir *inner, Access access)
{
    static const DirOps ops = {
        .list = prefix_list, .open_dir = prefix_open_dir, .destroy = prefix_destroy};
    const char *slash = strchr(path, '/');
    g_autofree char *first = g_strndup(path, strcspn(path, "/"));
    g_autofree char *id = g_strconcat(path, "=", inner->id, NULL);
    Prefix *prefix = dir_new(sizeof *prefix, &ops, "the mount", id);
    prefix->child = slash ? prefix_new(slash + 1, inner, access) : dir_ref(inner);
    prefix->listing = listing_new();
    Entry entry = {.name = first, .kind = ENTRY_DIR};
    if (!slash)
        entry_set_access(&entry, access);
    listing_add(prefix->listing, &entry);
    listing_finish(prefix->listing);
    return &prefix->base;
}
