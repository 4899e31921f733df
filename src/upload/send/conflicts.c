#include "upload/send/conflicts.h"

#include "archive/archive.h"
#include "base/path.h"
#include "checkpoint/checkpoint.h"
#include "upload/send/order.h"
#include "upload/send/transfer.h"

static char *without_digits(const char *name)
{
    GString *rest = g_string_new(NULL);
    for (; *name && *name != '/'; name++)
        if (!g_ascii_isdigit(*name))
            g_string_append_c(rest, *name);
    return g_string_free(rest, FALSE);
}

static bool shares_a_name(const UploadUnit *held, const Listing *listing)
{
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < listing->count; i++)
        g_hash_table_add(names, without_digits(listing->entries[i].name));
    for (guint i = 0; i < held->files->len; i++) {
        g_autofree char *name = without_digits(unit_file(held, i)->path + strlen(held->path) + 1);
        if (g_hash_table_contains(names, name))
            return true;
    }
    return false;
}

static bool check_against(const UploadContext *context, const UploadUnit *held, Dir *dir,
                          bool *is_addition, GError **error)
{
    Entry entry = {.name = path_base_name(held->path), .kind = ENTRY_DIR};
    g_auto(Name) name;
    name_parse(entry.name, true, context->discovery.options->pattern, &name);
    g_autoptr(GError) failure = NULL;
    g_autoptr(Checkpoint) remote =
        checkpoint_of_folder(dir, &entry, &name, context->discovery.options, &failure);
    *is_addition = remote && !shares_a_name(held, layout_top(remote->layout)->listing) &&
                   checkpoint_check(remote, &failure);
    return error_is(failure, CKPT_ERROR_STALE) || error_ignore_permanent(error, &failure);
}

static bool was_begun(const UploadContext *context, const UploadUnit *held)
{
    for (guint i = 0; i < held->files->len; i++) {
        g_auto(JournalEntry) record = journal_get(context->journal, unit_file(held, i)->path);
        if (record.version || record.sending || record.packed)
            return true;
    }
    return false;
}

static Dir *open_parent(const UploadContext *context, const UploadUnit *held)
{
    g_autoptr(Dir) store = target_parent(context->target, held->path);
    return cache_wrap(context->discovery.options->cache, store);
}

static Dir *open_folder(const UploadContext *context, const UploadUnit *held)
{
    g_autoptr(Dir) parent = open_parent(context, held);
    return dir_open_dir(parent, &(Entry){.name = path_base_name(held->path), .kind = ENTRY_DIR});
}

/* Leaves *dir alone if the store has no such tar. */
static bool open_tar(const UploadContext *context, const UploadUnit *held, Dir **dir,
                     GError **error)
{
    g_autofree char *tar = transfer_tar_path(held);
    g_auto(ObjectInfo) stored = {0};
    if (!target_stat(context->target, tar, &stored, error))
        return false;
    g_autoptr(Dir) parent = open_parent(context, held);
    Entry file = {.name = path_base_name(tar),
                  .size = stored.size,
                  .mtime = stored.mtime,
                  .version = stored.version};
    if (stored.version && *stored.version)
        *dir = archive_open(parent, &file, context->discovery.options->cache);
    return true;
}

bool overlap_is_addition(const UploadContext *context, const UploadUnit *held, bool *is_addition,
                         GError **error)
{
    *is_addition = false;
    if (held->kind != UNIT_FOLDER || order_has_parts(held) || was_begun(context, held))
        return true;
    g_autoptr(Dir) dir = NULL;
    if (!open_tar(context, held, &dir, error))
        return false;
    if (!dir)
        dir = open_folder(context, held);
    return check_against(context, held, dir, is_addition, error);
}

typedef struct {
    const UploadContext *context;
    const UploadUnit *held;
    GHashTable *paths;   /* Of the files, and of the folders that they are in. */
    bool may_have_peers; /* It has numbered state files, as one node of several would. */
    bool covers;         /* It has a state file that is stored too. */
    char *left;          /* A stored one that it lacks. */
} Comparison;

static bool is_numbered(const UploadUnit *held, const char *path)
{
    return strpbrk(path + strlen(held->path), "0123456789") != NULL;
}

static bool may_be_a_peers(const Comparison *comparison, const char *path, const Entry *entry)
{
    g_auto(JournalEntry) record = journal_get(comparison->context->journal, path);
    bool was_here =
        record.packed || (record.version && g_strcmp0(record.version, entry->version) == 0);
    return !was_here && (comparison->may_have_peers || is_numbered(comparison->held, path));
}

static bool compare(Comparison *comparison, Dir *stored, const char *folder, GError **error)
{
    g_autoptr(Listing) listing = dir_list(stored, error);
    for (size_t i = 0; listing && i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        g_autofree char *path = g_strconcat(folder, "/", entry->name, NULL);
        bool is_held = g_hash_table_contains(comparison->paths, path);
        g_autoptr(Dir) child =
            is_held && entry->kind == ENTRY_DIR ? dir_open_dir(stored, entry) : NULL;
        if (child && !compare(comparison, child, path, error))
            return false;
        if (entry->kind != ENTRY_FILE || !name_holds_state(entry->name))
            continue;
        comparison->covers |= is_held;
        if (!is_held && !comparison->left && !may_be_a_peers(comparison, path, entry))
            comparison->left = g_steal_pointer(&path);
    }
    return listing != NULL;
}

static bool check_covers_all(const UploadContext *context, const UploadUnit *held, Dir *stored,
                             GError **error)
{
    g_autoptr(GHashTable) paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Comparison comparison = {.context = context, .held = held, .paths = paths};
    for (guint i = 0; i < held->files->len; i++) {
        const char *path = unit_file(held, i)->path;
        comparison.may_have_peers |= name_holds_state(path) && is_numbered(held, path);
        for (const char *end = path + strlen(path); end; end = memrchr(path, '/', end - path))
            g_hash_table_add(paths, g_strndup(path, end - path));
    }
    g_autoptr(GError) failure = NULL;
    compare(&comparison, stored, held->path, &failure);
    g_autofree char *left = comparison.left;
    if (!error_is(failure, CKPT_ERROR_STALE) && !error_ignore_permanent(error, &failure))
        return false;
    return !(comparison.covers && left) ||
           fail(error, CKPT_ERROR_INCOMPLETE,
                "%s: is incomplete: it lacks the %s that an earlier save left in %s; let the save "
                "finish, rename the folder, or remove the stored copy",
                held->path, left + strlen(held->path) + 1, stored->name);
}

bool overlap_check_whole(const UploadContext *context, const UploadUnit *held, bool replaces,
                         GError **error)
{
    if (held->kind != UNIT_FOLDER)
        return true;
    bool packs = depot_packs(context, held);
    g_autoptr(Dir) folder = packs || replaces ? open_folder(context, held) : NULL;
    g_autoptr(Dir) tar = NULL;
    return (!folder || check_covers_all(context, held, folder, error)) &&
           (packs || open_tar(context, held, &tar, error)) &&
           (!tar || check_covers_all(context, held, tar, error));
}
