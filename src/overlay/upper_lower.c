#include "overlay/upper_lower.h"

#include "base/time.h"
#include "checkpoint/name.h"

typedef struct {
    Dir base;
    Dir *upper, *lower;
    Lookup *lookup;
} UpperLower;

static Listing *upper_lower_list(Dir *self, GError **error)
{
    const UpperLower *pair = (UpperLower *)self;
    g_autoptr(Listing) upper = dir_list(pair->upper, error);
    if (!upper)
        return NULL;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Listing) lower = dir_list(pair->lower, &failure);
    if (!lookup_may_skip_source(pair->lookup, failure) && !error_ignore_permanent(error, &failure))
        return NULL;
    Listing *listing = listing_new();
    for (size_t i = 0; i < upper->count; i++) {
        Entry entry = upper->entries[i];
        const Entry *under = lower ? listing_find(lower, entry.name) : NULL;
        if (under && under->kind == ENTRY_DIR && entry.kind == ENTRY_DIR)
            entry.flags |= ENTRY_BOTH;
        listing_add(listing, &entry);
    }
    for (size_t i = 0; lower && i < lower->count; i++) {
        Entry entry = lower->entries[i];
        entry.flags |= ENTRY_LOWER;
        if (!listing_find(upper, entry.name))
            listing_add(listing, &entry);
    }
    return listing_finish(listing);
}

Dir *upper_lower_holder(Dir *dir, const Entry *entry)
{
    if (!upper_lower_is(dir))
        return dir;
    return entry->flags & ENTRY_LOWER ? ((UpperLower *)dir)->lower : ((UpperLower *)dir)->upper;
}

static Dir *upper_lower_open_dir(Dir *self, const Entry *entry)
{
    g_autoptr(Dir) child = dir_open_dir(upper_lower_holder(self, entry), entry);
    if (!(entry->flags & ENTRY_BOTH))
        return g_steal_pointer(&child);
    g_autoptr(Dir) lower = dir_open_dir(((UpperLower *)self)->lower, entry);
    return upper_lower_new(child, lower, ((UpperLower *)self)->lookup);
}

static Blob *upper_lower_open_blob(Dir *self, const Entry *entry, GError **error)
{
    return dir_open_blob(upper_lower_holder(self, entry), entry, error);
}

/* Names of weights files, owned. */
typedef struct {
    char *replaced, *left;
} Mix;

/* An uploaded file is no newer than its remote copy. Stores and tars keep whole seconds. */
static bool replaces(const Entry *own, const Entry *other)
{
    if (other->flags & ENTRY_RECORDED)
        return own->size != other->size || own->mtime != other->mtime;
    return own->size != other->size || own->mtime / NANO > other->mtime / NANO;
}

static bool find_mix(Dir *upper, Dir *lower, Mix *mix, GError **error)
{
    g_autoptr(Listing) above = dir_list(upper, error);
    g_autoptr(Listing) under = above ? dir_list(lower, error) : NULL;
    for (size_t i = 0; under && i < under->count; i++) {
        const Entry *other = &under->entries[i], *own = listing_find(above, other->name);
        if (own && own->kind == ENTRY_DIR && other->kind == ENTRY_DIR && !own->link) {
            g_autoptr(Dir) own_dir = dir_open_dir(upper, own);
            g_autoptr(Dir) other_dir = dir_open_dir(lower, other);
            if (!find_mix(own_dir, other_dir, mix, error))
                return false;
        }
        char **slot = own ? &mix->replaced : &mix->left;
        /* A recorded save's marker or index vouches for its own files only. */
        bool counts = name_holds_state(other->name) || (!own && other->flags & ENTRY_RECORDED &&
                                                        file_role(other->name) != FILE_SIDE);
        if (other->kind == ENTRY_FILE && counts && !*slot && (!own || replaces(own, other)))
            *slot = g_strdup(other->name);
    }
    return under != NULL;
}

static bool upper_lower_check(Dir *self, GError **error)
{
    const UpperLower *pair = (UpperLower *)self;
    Mix mix = {0};
    g_autoptr(GError) failure = NULL;
    find_mix(pair->upper, pair->lower, &mix, &failure);
    g_autofree char *replaced = mix.replaced, *left = mix.left;
    if (!error_ignore_permanent(error, &failure))
        return false;
    if (replaced && left)
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s: %s was saved anew, but %s is still that of %s; let the save finish, or "
                    "remove the older file",
                    self->name, replaced, left, pair->lower->name);
    return dir_check(pair->upper, error) && (!left || dir_check(pair->lower, error));
}

static void upper_lower_destroy(Dir *self)
{
    dir_unref(((UpperLower *)self)->upper);
    dir_unref(((UpperLower *)self)->lower);
    lookup_unref(((UpperLower *)self)->lookup);
}

static const DirOps upper_lower_ops = {.list = upper_lower_list,
                                       .open_dir = upper_lower_open_dir,
                                       .open_blob = upper_lower_open_blob,
                                       .check = upper_lower_check,
                                       .destroy = upper_lower_destroy};

bool upper_lower_is(const Dir *dir)
{
    return dir->ops == &upper_lower_ops;
}

Dir *upper_lower_new(Dir *upper, Dir *lower, Lookup *lookup)
{
    g_autofree char *id = g_strconcat(upper->id, " over ", lower->id, NULL);
    UpperLower *pair = dir_new(sizeof *pair, &upper_lower_ops, upper->name, id);
    pair->upper = dir_ref(upper);
    pair->lower = dir_ref(lower);
    pair->lookup = lookup_ref(lookup);
    return &pair->base;
}
