/* Asks the store whether it still has what this node takes to be uploaded. */
#include "upload/uploader_private.h"

#include "base/log.h"
#include "base/parallel.h"
#include "base/path.h"
#include "saves/saves_dir.h"
#include "upload/copies/outdated.h"

#define AUDITS_AT_ONCE 16

typedef struct {
    UploadQueue *queue;
    Dir *folder;
    Listing *listing;
    const GPtrArray *paths; /* Of units in that folder. */
} Audit;

static bool has_all(const UploadContext *context, const UploadUnit *unit, GHashTable *versions)
{
    for (guint i = 0; i < unit->files->len; i++)
        if (!outdated_is_same(context, unit, unit_file(unit, i), versions))
            return false;
    return true;
}

static bool audit_unit(size_t index, void *data, GError **error)
{
    const Audit *audit = data;
    const UploadContext *context = audit->queue->context;
    const char *path = audit->paths->pdata[index];
    g_autoptr(GError) failure = NULL;
    outdated_check_unit(audit->queue, path, audit->folder, audit->listing, &failure);
    if (failure && !error_is(failure, CKPT_ERROR_STALE))
        return error_propagate(error, &failure);
    g_auto(JournalEntry) name = journal_get(context->journal, path);
    g_autoptr(UploadUnit) unit = discover_locate(&context->discovery, path);
    const Entry *entry = outdated_find_entry(context, audit->listing, path);
    const Entry *withheld = outdated_find_entry(context, audit->listing->withheld, path);
    if (failure || !unit || !g_str_equal(unit->path, path) || name.is_dirty ||
        name.settled > audit->listing->asked ||
        (!entry && withheld && saves_dir_summary(withheld).state >= SAVE_REMOVED))
        return true;
    /* The other parts may have come since; and if this one is gone, that is found too. */
    if (name.unfinished)
        return queue_send_again(audit->queue, unit, error);
    Summary summary = entry ? saves_dir_summary(entry) : (Summary){0};
    if (summary.time && name.save_time &&
        (summary.time != name.save_time || summary.revision != name.save_revision))
        return true;
    g_autoptr(GHashTable) versions =
        entry ? outdated_list_versions(audit->folder, entry, &failure) : NULL;
    if (failure)
        return error_is(failure, CKPT_ERROR_STALE) || error_propagate(error, &failure);
    if (versions && has_all(context, unit, versions))
        return true;
    log_warning("%s: is not what %s has of it, and goes again", path, context->target->top->name);
    return queue_doubt(audit->queue, unit, error);
}

static bool is_freed(const JournalEntry *entry)
{
    return entry->is_freed;
}

/* Its only copy was the stored one. That is said once, since nothing can be done about it. */
static void audit_freed(const Audit *audit, const char *path, GPtrArray *lost)
{
    const UploadContext *context = audit->queue->context;
    const Entry *entry = outdated_find_entry(context, audit->listing, path);
    /* On HDFS a folder outlasts its files. */
    g_autoptr(GHashTable) files =
        entry && !entry->origin ? outdated_list_versions(audit->folder, entry, NULL) : NULL;
    if (entry && (!files || g_hash_table_size(files) > 0))
        return;
    /* Whoever deletes a checkpoint and leaves its record has meant just that one. */
    g_autofree char *folder = path_parent(path), *records = path_join(folder, RECORDS_FOLDER);
    g_autofree char *key = record_key(path_base_name(path)), *start = g_strconcat(key, ".", NULL);
    g_autoptr(Listing) own = target_list(context->target, records, start, NULL);
    if (!own)
        return;
    if (own->count == 0)
        g_ptr_array_add(lost, g_strdup(path));
    else if (!outdated_find_entry(context, audit->listing->withheld, path))
        log_info("%s: has been deleted from %s by another tool", path, context->target->top->name);
    journal_edit(context->journal, path)->is_freed = false;
    journal_commit(context->journal, NULL);
}

static void add_by_folder(GTree *folders, const GPtrArray *paths)
{
    for (guint i = 0; i < paths->len; i++) {
        g_autofree char *folder = path_parent(paths->pdata[i]);
        GPtrArray *own = g_tree_lookup(folders, folder);
        if (!own)
            g_tree_insert(folders, g_steal_pointer(&folder), own = g_ptr_array_new());
        g_ptr_array_add(own, paths->pdata[i]);
    }
}

static int compare_paths(const void *one, const void *other, G_GNUC_UNUSED void *unused)
{
    return strcmp(one, other);
}

bool audit_store(Uploader *uploader, const char *path, const GPtrArray *uploaded, GPtrArray *lost,
                 GError **error)
{
    const UploadContext *context = &uploader->context;
    g_autoptr(GPtrArray) freed = journal_find(context->journal, path, is_freed);
    g_autoptr(GTree) folders =
        g_tree_new_full(compare_paths, NULL, g_free, (GDestroyNotify)g_ptr_array_unref);
    add_by_folder(folders, uploaded);
    add_by_folder(folders, freed);
    g_autoptr(Dir) top = saves_dir_new(context->target->top);
    for (GTreeNode *node = g_tree_node_first(folders); node; node = g_tree_node_next(node)) {
        g_autoptr(Dir) folder = store_folder(top, g_tree_node_key(node));
        gint64 asked = g_get_monotonic_time();
        g_autoptr(Listing) listing = store_list(folder, error);
        if (!listing)
            return false;
        listing->asked = asked;
        Audit audit = {&uploader->queue, folder, listing, g_tree_node_value(node)};
        if (!parallel_for_dedicated(audit.paths->len, AUDITS_AT_ONCE, audit_unit, &audit, error))
            return false;
        for (guint i = 0; i < audit.paths->len; i++)
            if (g_ptr_array_find(freed, audit.paths->pdata[i], NULL))
                audit_freed(&audit, audit.paths->pdata[i], lost);
    }
    hardlinks_empty_trash(context->hardlinks);
    return true;
}
