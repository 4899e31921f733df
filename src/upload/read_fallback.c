#include "upload/read_fallback.h"

#include "archive/archive.h"
#include "base/path.h"
#include "store/local/dir.h"
#include "store/local/own_changes.h"
#include "upload/send/transfer.h"

static Dir *open_parent(const UploadContext *context, const char *path)
{
    g_autoptr(Dir) store = target_parent(context->target, path);
    return cache_wrap(context->discovery.options->cache, store);
}

static Blob *open_file(const UploadContext *context, const UploadFile *member,
                       const JournalEntry *record, GError **error)
{
    g_autoptr(Dir) parent = open_parent(context, member->path);
    Entry entry = {.name = path_base_name(member->path),
                   .size = (uint64_t)member->status.st_size,
                   .mtime = record->stored_time,
                   .version = record->version};
    return dir_open_blob(parent, &entry, error);
}

static Dir *open_tar(const UploadContext *context, const UploadUnit *unit, GError **error)
{
    g_autofree char *path = transfer_tar_path(unit);
    g_auto(JournalEntry) record = journal_get(context->journal, path);
    g_auto(ObjectInfo) stored = {0};
    if (!target_stat(context->target, path, &stored, error))
        return NULL;
    if (!stored.version || g_strcmp0(stored.version, record.version) != 0)
        return fail_null(error, CKPT_ERROR_STALE, "%s: has just changed in the store", path);
    g_autoptr(Dir) parent = open_parent(context, path);
    Entry entry = {.name = path_base_name(path),
                   .size = stored.size,
                   .mtime = stored.mtime,
                   .version = stored.version};
    return archive_open(parent, &entry, context->discovery.options->cache);
}

static Blob *open_below(Dir *top, const char *path, GError **error)
{
    g_autoptr(Dir) dir = dir_ref(top);
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++) {
        g_autoptr(Listing) listing = dir_list(dir, error);
        if (!listing)
            return NULL;
        const Entry *entry = listing_find(listing, *name);
        if (!entry || entry->kind != (name[1] ? ENTRY_DIR : ENTRY_FILE))
            break;
        if (!name[1])
            return dir_open_blob(dir, entry, error);
        g_autoptr(Dir) above = dir;
        dir = dir_open_dir(above, entry);
    }
    return fail_null(error, CKPT_ERROR_ABSENT, "%s: has no %s", top->name, path);
}

bool read_fallback_set(const UploadContext *context, const UploadUnit *unit, GError **error)
{
    g_autoptr(Dir) tar = NULL;
    for (guint i = 0; i < unit->files->len; i++) {
        const UploadFile *member = unit_file(unit, i);
        g_auto(JournalEntry) record = journal_get(context->journal, member->path);
        if (!record.version && !tar && !(tar = open_tar(context, unit, error)))
            return false;
        g_autoptr(GError) failure = NULL;
        g_autoptr(Blob) heir =
            record.version ? open_file(context, member, &record, &failure)
                           : open_below(tar, member->path + strlen(unit->path) + 1, &failure);
        /* What the tree leaves out of a tar, such as macOS's "._" files, no view is made of. */
        if (!heir && !error_is(failure, CKPT_ERROR_ABSENT))
            return error_propagate(error, &failure);
        char version[LOCAL_VERSION_SIZE];
        local_version(&member->status, version);
        if (heir)
            local_set_fallback(version, heir);
    }
    return true;
}
