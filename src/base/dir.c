#include "base/dir.h"

#include "base/text.h"

#include <limits.h>

Listing *listing_new(void)
{
    Listing *listing = g_atomic_rc_box_new0(Listing);
    listing->array = g_array_new(FALSE, FALSE, sizeof(Entry));
    listing->strings = g_string_chunk_new(512);
    return listing;
}

static const char *keep(Listing *listing, const char *text)
{
    return text ? g_string_chunk_insert(listing->strings, text) : NULL;
}

void listing_add(Listing *listing, const Entry *entry)
{
    const char *name = entry->name;
    if (!*name || g_str_equal(name, ".") || g_str_equal(name, "..") || strchr(name, '/') ||
        strlen(name) > NAME_MAX)
        return;
    Entry copy = *entry;
    copy.name = keep(listing, name);
    copy.version = keep(listing, entry->version);
    copy.link = keep(listing, entry->link);
    copy.origin = keep(listing, entry->origin);
    g_array_append_val(listing->array, copy);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const Entry *)a)->name, ((const Entry *)b)->name);
}

Listing *listing_finish(Listing *listing)
{
    g_array_sort(listing->array, compare_names); /* Stable. */
    Entry *entries = (Entry *)(void *)listing->array->data;
    size_t count = 0;
    for (guint i = 0; i < listing->array->len; i++) {
        if (count == 0 || compare_names(&entries[count - 1], &entries[i]) != 0)
            entries[count++] = entries[i];
        else if (entries[i].kind == ENTRY_DIR && entries[count - 1].kind != ENTRY_DIR)
            entries[count - 1] = entries[i];
    }
    listing->entries = entries;
    listing->count = count;

    g_autoptr(GString) all = g_string_new(NULL);
    for (size_t i = 0; i < count; i++) {
        g_string_append(all, entries[i].name);
        g_string_append(all, entries[i].kind == ENTRY_DIR ? "//" : "/");
    }
    listing->names_digest = text_digest(all->str, all->len);
    for (size_t i = 0; i < count; i++) {
        const Entry *entry = &entries[i];
        const uint64_t numbers[] = {
            entry->kind,  entry->mode,      entry->size, (uint64_t)entry->mtime,
            entry->flags, entry->has_owner, entry->uid,  entry->gid};
        g_string_append_len(all, (const char *)numbers, sizeof numbers);
        g_string_append(all, entry->version ? entry->version : "");
        g_string_append_c(all, '\0');
        g_string_append(all, entry->link ? entry->link : "");
        g_string_append(all, entry->origin ? entry->origin : "");
        g_string_append_c(all, '\0');
    }
    listing->digest = text_digest(all->str, all->len);
    return listing;
}

size_t listing_lower_bound(const Listing *listing, const char *name)
{
    size_t low = 0, high = listing->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(listing->entries[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const Entry *listing_find(const Listing *listing, const char *name)
{
    size_t index = listing_lower_bound(listing, name);
    bool found = index < listing->count && g_str_equal(listing->entries[index].name, name);
    return found ? &listing->entries[index] : NULL;
}

size_t listing_cost(const Listing *listing)
{
    return 1024 + listing->count * (sizeof(Entry) + 96) +
           (listing->withheld ? listing_cost(listing->withheld) : 0);
}

Listing *listing_ref(Listing *listing)
{
    return g_atomic_rc_box_acquire(listing);
}

static void listing_clear(void *data)
{
    Listing *listing = data;
    listing_unref(listing->withheld);
    g_array_unref(listing->array);
    g_string_chunk_free(listing->strings);
    g_free(listing->digest);
    g_free(listing->names_digest);
}

void listing_unref(Listing *listing)
{
    if (listing)
        g_atomic_rc_box_release_full(listing, listing_clear);
}

void *dir_new(size_t struct_size, const DirOps *ops, const char *name, const char *id)
{
    Dir *dir = g_malloc0(struct_size);
    dir->ops = ops;
    dir->name = g_strdup(name);
    dir->id = g_strdup(id);
    g_atomic_ref_count_init(&dir->refs);
    return dir;
}

void *dir_new_child(size_t struct_size, const Dir *parent, const char *child)
{
    g_autofree char *name = g_build_path("/", parent->name, child, NULL);
    g_autofree char *id = g_build_path("/", parent->id, child, NULL);
    Dir *dir = dir_new(struct_size, parent->ops, name, id);
    dir->local = parent->local;
    return dir;
}

Dir *dir_ref(Dir *dir)
{
    g_atomic_ref_count_inc(&dir->refs);
    return dir;
}

void dir_unref(Dir *dir)
{
    if (!dir || !g_atomic_ref_count_dec(&dir->refs))
        return;
    if (dir->ops->destroy)
        dir->ops->destroy(dir);
    g_free(dir->name);
    g_free(dir->id);
    g_free(dir);
}

bool dir_check(Dir *dir, GError **error)
{
    return !dir->ops->check || dir->ops->check(dir, error);
}

bool dir_get_undecoded(Dir *dir, Blob **archive, GError **error)
{
    *archive = NULL;
    return !dir->ops->find_packed || dir->ops->find_packed(dir, archive, error);
}

Listing *dir_list(Dir *dir, GError **error)
{
    return dir->ops->list(dir, error);
}

Dir *dir_open_dir(Dir *dir, const Entry *entry)
{
    g_assert(entry->kind == ENTRY_DIR);
    return dir->ops->open_dir(dir, entry);
}

Blob *dir_open_blob(Dir *dir, const Entry *entry, GError **error)
{
    if (entry->kind != ENTRY_FILE)
        return fail_null(error, CKPT_ERROR_INCOMPLETE, "%s/%s: is %s, where a file should be",
                         dir->name, entry->name,
                         entry->kind == ENTRY_DIR ? "a folder" : "a broken link");
    return dir->ops->open_blob(dir, entry, error);
}
