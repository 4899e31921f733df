#include "run/names/copied_names.h"

#include "base/text.h"

/* A mount lists the "@" spelling where the bare name is taken, so then that one is the copy. */
static const Entry *find_copy(const Listing *listing, const char *bare)
{
    g_autofree char *marked = g_strconcat("@", bare, NULL);
    const Entry *entry = listing_find(listing, marked);
    return entry ? entry : listing_find(listing, bare);
}

static bool is_folder(const Entry *entry)
{
    return entry && entry->kind == ENTRY_DIR && !entry->link;
}

/* Sets *links if the entry is a folder with nothing but the links that a folder of views lists. */
static bool list_links(Dir *dir, const Entry *entry, Listing **links, GError **error)
{
    static Pattern link_name = {.source = "^(?:latest|best|all|(?:last|best)-\\d+)$"};
    if (!is_folder(entry))
        return true;
    g_autoptr(Dir) folder = dir_open_dir(dir, entry);
    g_autoptr(Listing) listing = dir_list(folder, error);
    for (size_t i = 0; listing && i < listing->count; i++)
        if (!listing->entries[i].link || !pattern_matches(&link_name, listing->entries[i].name))
            return true;
    *links = g_steal_pointer(&listing);
    return *links != NULL;
}

/* The copy of a link leads where its namesake in fp32/ does. */
static const Entry *find_copied_link(const Listing *listing, const Listing *views, const char *name)
{
    const Entry *entry = find_copy(listing, name), *namesake = listing_find(views, name);
    if (!entry || !entry->link || !namesake || !g_str_has_prefix(entry->link, namesake->link))
        return NULL;
    /* Lightning's epoch=1-val/loss=0.3.ckpt is epoch=1-val there. */
    const char *rest = entry->link + strlen(namesake->link);
    return !*rest || (*rest == '/' && strchr(rest, '=')) ? entry : NULL;
}

Listing *copied_names_drop(Dir *dir, Listing *listing, bool keep_bare, GError **error)
{
    const Entry *fp32 = find_copy(listing, "fp32"), *avg = find_copy(listing, "avg");
    const Entry *weights = find_copy(listing, "weights");
    if (!is_folder(fp32) || !is_folder(avg))
        return listing_ref(listing);
    g_autoptr(Listing) in_fp32 = NULL, in_avg = NULL, in_weights = NULL;
    if (!list_links(dir, fp32, &in_fp32, error) || !list_links(dir, avg, &in_avg, error) ||
        !list_links(dir, weights, &in_weights, error))
        return NULL;
    if (!in_fp32 || !in_avg || !listing_find(in_fp32, "latest"))
        return listing_ref(listing);
    const Entry *latest = find_copied_link(listing, in_fp32, "latest");
    const Entry *best = find_copied_link(listing, in_fp32, "best");
    Listing *rest = listing_new();
    for (const Entry *entry = listing->entries; entry < listing->entries + listing->count; entry++)
        if ((keep_bare && *entry->name != '@') ||
            (entry != fp32 && entry != avg && entry != latest && entry != best &&
             (entry != weights || !in_weights)))
            listing_add(rest, entry);
    return listing_finish(rest);
}
