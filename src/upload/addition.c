#include "upload/addition.h"

#include "archive/archive.h"
#include "run/checkpoint.h"
#include "upload/courier.h"
#include "upload/order.h"

static char *without_digits(const char *name)
{
    GString *rest = g_string_new(NULL);
    for (; *name && *name != '/'; name++)
        if (!g_ascii_isdigit(*name))
            g_string_append_c(rest, *name);
    return g_string_free(rest, FALSE);
}

static bool shares_a_name(const Parcel *held, const Listing *listing)
{
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < listing->count; i++)
        g_hash_table_add(names, without_digits(listing->entries[i].name));
    for (guint i = 0; i < held->members->len; i++) {
        g_autofree char *name =
            without_digits(parcel_member(held, i)->path + strlen(held->path) + 1);
        if (g_hash_table_contains(names, name))
            return true;
    }
    return false;
}

static bool check_against(const Depot *depot, const Parcel *held, Dir *dir, bool *is_addition,
                          GError **error)
{
    Entry entry = {.name = text_base_name(held->path), .kind = ENTRY_DIR};
    g_auto(Name) name;
    name_parse(entry.name, true, depot->finder.options->pattern, &name);
    g_autoptr(GError) failure = NULL;
    g_autoptr(Checkpoint) remote =
        checkpoint_of_folder(dir, &entry, &name, depot->finder.options, &failure);
    *is_addition = remote && !shares_a_name(held, layout_top(remote->layout)->listing) &&
                   checkpoint_check(remote, &failure);
    return error_is(failure, CKPT_ERROR_STALE) || error_forgive(error, &failure);
}

static bool was_begun(const Depot *depot, const Parcel *held)
{
    for (guint i = 0; i < held->members->len; i++) {
        g_auto(Record) record = journal_get(depot->journal, parcel_member(held, i)->path);
        if (record.version || record.sending || record.packed)
            return true;
    }
    return false;
}

bool addition_check(const Depot *depot, const Parcel *held, bool *is_addition, GError **error)
{
    *is_addition = false;
    if (held->kind != PARCEL_FOLDER || order_has_parts(held) || was_begun(depot, held))
        return true;
    g_autofree char *tar = courier_tar_path(held);
    g_auto(Stored) stored = {0};
    if (!target_stat(depot->target, tar, &stored, error))
        return false;
    Cache *cache = depot->finder.options->cache;
    g_autoptr(Dir) store = target_parent(depot->target, held->path);
    g_autoptr(Dir) parent = cache_wrap(cache, store);
    Entry folder = {.name = text_base_name(held->path), .kind = ENTRY_DIR};
    Entry file = {.name = text_base_name(tar),
                  .size = stored.size,
                  .mtime = stored.mtime,
                  .version = stored.version};
    g_autoptr(Dir) dir = stored.version && *stored.version ? archive_open(parent, &file, cache)
                                                           : dir_open_dir(parent, &folder);
    return check_against(depot, held, dir, is_addition, error);
}
