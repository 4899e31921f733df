#include "upload/copies/outdated.h"

#include "base/log.h"
#include "base/path.h"
#include "checkpoint/checkpoint.h"
#include "saves/saves_dir.h"
#include "upload/copies/evict.h"
#include "upload/local/writes.h"
#include "upload/ready.h"
#include "upload/removals.h"
#include "upload/send/upload.h"

#include <unistd.h>

const Entry *outdated_find_entry(const UploadContext *context, const Listing *listing,
                                 const char *path)
{
    const Entry *entry = listing ? listing_find(listing, path_base_name(path)) : NULL;
    g_autofree char *tar = unit_tar_path(path);
    g_auto(JournalEntry) own = journal_get(context->journal, tar);
    const Entry *packed = listing && !own.kind ? listing_find(listing, path_base_name(tar)) : NULL;
    return packed && (!entry || saves_dir_summary(packed).time > saves_dir_summary(entry).time)
               ? packed
               : entry;
}

static bool add_versions(Dir *parent, const Entry *entry, const char *path, GHashTable *versions,
                         GError **error)
{
    if (entry->kind != ENTRY_DIR) {
        g_hash_table_insert(versions, g_strdup(path), g_strdup(entry->version));
        return true;
    }
    g_autoptr(Dir) dir = dir_open_dir(parent, entry);
    g_autoptr(Listing) listing = dir_list(dir, error);
    for (size_t i = 0; listing && i < listing->count; i++) {
        g_autofree char *child = path_join(path, listing->entries[i].name);
        if (!add_versions(dir, &listing->entries[i], child, versions, error))
            return false;
    }
    return listing != NULL;
}

GHashTable *outdated_list_versions(Dir *folder, const Entry *entry, GError **error)
{
    g_autoptr(GHashTable) versions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return add_versions(folder, entry, "", versions, error) ? g_steal_pointer(&versions) : NULL;
}

bool outdated_is_same(const UploadContext *context, const UploadUnit *unit, const UploadFile *file,
                      GHashTable *versions)
{
    g_auto(JournalEntry) entry = journal_get(context->journal, file->path);
    bool is_packed = unit->kind == UNIT_FOLDER && entry.packed;
    g_autofree char *tar = is_packed ? unit_tar_path(unit->path) : NULL;
    g_auto(JournalEntry) packed = tar ? journal_get(context->journal, tar) : (JournalEntry){0};
    const char *version = is_packed ? packed.version : entry.version;
    const char *stored = g_hash_table_lookup(versions, is_packed ? "" : unit_relative(unit, file));
    return g_strcmp0(entry.stamp, file->stamp) == 0 && version && g_strcmp0(version, stored) == 0;
}

/* How a local unit stands to the stored one. */
typedef struct {
    UploadQueue *queue;
    const UploadUnit *unit;
    const JournalEntry *name;
    Summary summary;
    GHashTable *versions;
    GPtrArray *differing; /* The files that are not the stored ones, and that no upload awaits. */
    guint unsent, same;
    bool has_state, is_ahead; /* It has state files of its last round; some are not the store's. */
    bool overlaps;            /* The stored save has one of those too. */
    bool has_lost;            /* It also has one that the round wrote, and that is gone here. */
    bool began_unseen; /* It has an unsent file of a stored save that this node never showed. */
} Comparison;

static void compare_files(Comparison *comparison)
{
    const UploadContext *context = comparison->queue->context;
    const UploadUnit *unit = comparison->unit;
    const JournalEntry *name = comparison->name;
    bool is_part, is_mixed = !writes_check_one_save(context, unit, &is_part, NULL);
    for (guint i = 0; i < unit->files->len; i++) {
        const UploadFile *file = unit_file(unit, i);
        bool is_same = outdated_is_same(context, unit, file, comparison->versions);
        bool is_unsent = needs_upload(context, file);
        bool is_old = writes_is_old(context, unit, name, file);
        bool is_state = !is_old && (unit->kind != UNIT_FOLDER || name_holds_state(file->path));
        comparison->same += is_same;
        comparison->has_state |= is_state;
        if (is_state && !is_same &&
            (is_unsent || name->unfinished || (name->is_dirty && !name->closed))) {
            comparison->is_ahead = true;
            comparison->overlaps |=
                g_hash_table_contains(comparison->versions, "") ||
                g_hash_table_contains(comparison->versions, unit_relative(unit, file));
        }
        /* A new save may have been stopped before its first state file. */
        comparison->began_unseen |=
            is_unsent && g_strcmp0(name->seen, "") == 0 &&
            g_hash_table_contains(comparison->versions, unit_relative(unit, file));
        if (!is_same && (!is_unsent || (is_old && is_mixed)))
            g_ptr_array_add(comparison->differing, (void *)file);
        else
            comparison->unsent += is_unsent;
    }
    g_autoptr(GPtrArray) lost = comparison->is_ahead ? writes_find_lost(context, unit, name) : NULL;
    for (guint i = 0; lost && i < lost->len; i++)
        comparison->has_lost |=
            g_hash_table_contains(comparison->versions, path_within(lost->pdata[i], unit->path));
}

/* Whether a job could resume from the local copy alone. */
static bool is_whole_by_itself(const Comparison *comparison)
{
    const UploadContext *context = comparison->queue->context;
    const UploadUnit *unit = comparison->unit;
    bool is_part;
    if (unit->unfinished || !comparison->has_state || comparison->has_lost)
        return false;
    for (guint i = 0; i < unit->files->len; i++)
        if (!ready_check_file(unit_file(unit, i), NULL))
            return false;
    if (unit->kind != UNIT_FOLDER)
        return true;
    FormatVerdict verdict;
    g_autofree char *reason = NULL;
    if (!writes_check_one_save(context, unit, &is_part, NULL) ||
        (whole_judge_local(context, unit, &verdict, &reason, NULL) &&
         verdict == FORMATS_INCOMPLETE))
        return false;
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, comparison->versions);
    for (void *stored;
         !comparison->name->has_arrived && g_hash_table_iter_next(&iter, &stored, NULL);) {
        g_autofree char *path = path_join(unit->path, stored);
        if (*(char *)stored && file_is_state(path) && !unit_find(unit, path))
            return false;
    }
    return true;
}

static bool yield_unsaved(UploadQueue *queue, const UploadUnit *unit, Eviction how, const char *why,
                          GError **error)
{
    bool is_sent = true;
    for (guint i = 0; i < unit->files->len; i++)
        is_sent &= !needs_upload(queue->context, unit_file(unit, i));
    g_auto(JournalEntry) name = journal_get(queue->context->journal, unit->path);
    if (!queue_offer(queue, unit, error))
        return false;
    /* Holding the files has set their ctimes, which must not pass for a change. */
    g_autoptr(UploadUnit) held = discover_locate(&queue->context->discovery, unit->path);
    return held && unit_equal(held, unit) &&
           evict_unit(queue, held, NULL, is_sent && !name.is_dirty ? EVICT_STORED : how, why,
                      error);
}

/*
 * Unsent state files that the stored save lacks show beside it, as an addition or as this node's
 * rank. They are neither if the node never showed that save, and they are no rank's.
 */
static bool is_unrelated(const Comparison *comparison)
{
    const JournalEntry *name = comparison->name;
    int64_t time = comparison->summary.time;
    bool was_seen = !name->seen || (time ? time == name->seen_time || time == name->save_time
                                         : *name->seen != '\0');
    FormatVerdict verdict;
    g_autofree char *reason = NULL;
    return comparison->is_ahead && comparison->unit->kind == UNIT_FOLDER && !was_seen &&
           whole_judge_local(comparison->queue->context, comparison->unit, &verdict, &reason,
                             NULL) &&
           verdict == FORMATS_CANNOT_TELL;
}

static bool judge_ahead(const Comparison *comparison, GError **error)
{
    const UploadContext *context = comparison->queue->context;
    const JournalEntry *name = comparison->name;
    int64_t time = comparison->summary.time;
    bool replaces = comparison->overlaps || comparison->has_lost || name->was_emptied ||
                    (comparison->began_unseen && !comparison->has_state);
    if (!writes_have_ended(context, name) || !(replaces || is_unrelated(comparison)))
        return false;
    if (replaces && time != name->seen_time && time != name->save_time &&
        time > upload_store_time(context, name->last_write))
        return yield_unsaved(comparison->queue, comparison->unit, EVICT_SUPERSEDED,
                             "a later job has saved it", error);
    /* Whoever has emptied the folder may have left it to another program to fill. */
    if (!comparison->has_state && name->last_write >= context->opened &&
        upload_now() - name->last_write < REMOVAL_DELAY * 1000)
        return false;
    return comparison->unit->kind != UNIT_LOOSE && !is_whole_by_itself(comparison) &&
           yield_unsaved(comparison->queue, comparison->unit, EVICT_UNSAVED,
                         "its job has ended, and the store has a whole save of that name", error);
}

static bool judge_behind(const Comparison *comparison, GError **error)
{
    UploadQueue *queue = comparison->queue;
    const UploadContext *context = queue->context;
    const UploadUnit *unit = comparison->unit;
    const JournalEntry *name = comparison->name;
    static const char why[] = "the store has a newer one";
    bool keeps_state = false;
    for (guint i = 0; i < unit->files->len; i++)
        keeps_state |= name_holds_state(unit_file(unit, i)->path) &&
                       !g_ptr_array_find(comparison->differing, unit_file(unit, i), NULL);
    if (comparison->differing->len && !comparison->unsent && !keeps_state)
        return evict_unit(queue, unit, NULL, name->is_dirty ? EVICT_UNSAVED : EVICT_STORED, why,
                          error);
    bool has_evicted = comparison->differing->len > 0;
    if (has_evicted && !evict_unit(queue, unit, comparison->differing, EVICT_STORED, why, error))
        return false;
    /* If only those files of it showed, the next save would not be seen to replace the others. */
    if (has_evicted)
        writes_lift_whiteout(context, unit->path);
    /* The rest of the stored folder is to show through. */
    if (unit->kind == UNIT_FOLDER && comparison->same < g_hash_table_size(comparison->versions))
        local_layer_mark_written(context->local, unit->path, NULL);
    if (!name->is_dirty)
        writes_settle(
            context, unit->path, name->last_write,
            &(StoredAs){comparison->summary.time, .revision = comparison->summary.revision});
    return has_evicted;
}

/* What another tool has put there counts only if it can be used, and nothing kept the old one. */
static bool judge_foreign(UploadQueue *queue, const UploadUnit *unit, Dir *folder,
                          const Entry *entry, GError **error)
{
    g_autofree char *above = path_parent(unit->path), *stored = path_join(above, entry->name);
    g_auto(Name) name;
    const RunOptions *options = discover_parse(&queue->context->discovery, stored, false, &name);
    g_autoptr(GError) failure = NULL;
    g_autoptr(Checkpoint) checkpoint =
        unit->kind == UNIT_FILE && name.role != ROLE_NONE
            ? checkpoint_open(folder, entry, &name, options, &failure)
            : NULL;
    g_autoptr(Blob) tar = unit->kind == UNIT_FOLDER ? dir_open_blob(folder, entry, &failure) : NULL;
    if (unit->kind == UNIT_LOOSE || (checkpoint && checkpoint_check(checkpoint, &failure)) ||
        (tar && file_check(tar, &file_formats[FORMAT_TAR], &failure)))
        return evict_unit(queue, unit, NULL, EVICT_UNSAVED,
                          "something else has replaced it in the store", error);
    error_ignore_permanent(error, &failure);
    return false;
}

static bool judge_removed(UploadQueue *queue, const char *path, const JournalEntry *name,
                          int64_t removed, GError **error)
{
    const UploadContext *context = queue->context;
    if (removed <= MAX(name->save_time, upload_store_time(context, name->last_write)) ||
        (name->is_dirty && name->seen_time == removed))
        return false;
    g_autoptr(UploadUnit) unit = discover_locate(&context->discovery, path);
    if (!unit || !unit->files->len)
        return evict_empty_folder(context, path, removed);
    return g_str_equal(unit->path, path) && !(unit->kind == UNIT_LOOSE && !name->version) &&
           yield_unsaved(queue, unit, EVICT_UNSAVED, "it was removed from the store", error);
}

bool outdated_is_being_saved(const UploadContext *context, const JournalEntry *name)
{
    return name->is_dirty && !name->closed && !writes_have_ended(context, name);
}

/* Whether `entry` has taken the place of the one object that the unit went as: its file or tar. */
static bool is_replaced(const UploadContext *context, const char *path, const JournalEntry *name,
                        const Entry *entry)
{
    if (!entry->version || name->kind != 1 + UNIT_FOLDER)
        return entry->version && g_strcmp0(entry->version, name->version) != 0;
    g_autofree char *tar = unit_tar_path(path);
    g_auto(JournalEntry) packed = journal_get(context->journal, tar);
    return packed.packed && g_str_equal(entry->name, path_base_name(tar)) &&
           g_strcmp0(entry->version, packed.version) != 0;
}

bool outdated_check_unit(UploadQueue *queue, const char *path, Dir *folder, const Listing *listing,
                         GError **error)
{
    const UploadContext *context = queue->context;
    g_auto(JournalEntry) name = journal_get(context->journal, path);
    const Entry *entry = outdated_find_entry(context, listing, path);
    const Entry *withheld = entry ? NULL : outdated_find_entry(context, listing->withheld, path);
    /* This node has removed an earlier save than the one that is there now. */
    if (name.removed && entry &&
        saves_dir_summary(entry).time > upload_store_time(context, name.removed)) {
        removals_cancel(context, path, false);
        journal_entry_clear(&name);
        name = journal_get(context->journal, path);
    }
    if (listing->asked < name.settled || name.removed)
        return false;
    if (withheld && saves_dir_summary(withheld).state >= SAVE_REMOVED)
        return judge_removed(queue, path, &name, saves_dir_summary(withheld).time, error);
    Summary summary = entry ? saves_dir_summary(entry) : (Summary){0};
    bool is_settled = !name.is_dirty && !name.unfinished;
    if (!entry || outdated_is_being_saved(context, &name) ||
        (summary.time && summary.time < name.save_time) ||
        (is_settled && summary.time && summary.time == name.save_time &&
         summary.revision <= name.save_revision) ||
        (is_settled && !summary.time && !is_replaced(context, path, &name, entry)))
        return false;
    g_autoptr(UploadUnit) unit = discover_locate(&context->discovery, path);
    if (!unit || !g_str_equal(unit->path, path))
        return false;
    writes_observe(context, unit);
    journal_entry_clear(&name);
    name = journal_get(context->journal, path);
    g_autoptr(GHashTable) versions = outdated_list_versions(folder, entry, error);
    if (!versions || outdated_is_being_saved(context, &name))
        return false;
    g_autoptr(GPtrArray) differing = g_ptr_array_new();
    Comparison comparison = {queue, unit, &name, summary, versions, .differing = differing};
    compare_files(&comparison);
    if (comparison.is_ahead ||
        ((name.was_emptied || comparison.began_unseen) && !comparison.has_state && name.is_dirty) ||
        (!unit->files->len && !unit->stray))
        return judge_ahead(&comparison, error);
    if (summary.time)
        return judge_behind(&comparison, error);
    return (unit->kind != UNIT_FOLDER || is_replaced(context, path, &name, entry)) &&
           differing->len && !name.is_dirty && judge_foreign(queue, unit, folder, entry, error);
}

static bool is_unit(const JournalEntry *entry)
{
    return entry->kind != 0;
}

static void remove_empty_folders(const UploadContext *context, const char *path, const char *run)
{
    g_autofree char *above = path_parent(path);
    g_autofree char *folder = g_build_filename(context->discovery.top->name, above, NULL);
    if (path_is_within(above, run) && rmdir(folder) == 0)
        remove_empty_folders(context, above, run);
}

static bool judge_removed_run(UploadQueue *queue, const char *path, int64_t removed, GError **error)
{
    const UploadContext *context = queue->context;
    g_autoptr(GPtrArray) paths = journal_find(context->journal, path, is_unit);
    bool has_evicted = false;
    for (guint i = 0; i < paths->len; i++) {
        g_auto(JournalEntry) name = journal_get(context->journal, paths->pdata[i]);
        g_autoptr(GError) failure = NULL;
        if (!judge_removed(queue, paths->pdata[i], &name, removed, &failure)) {
            if (failure)
                return error_propagate(error, &failure);
            continue;
        }
        has_evicted = true;
        remove_empty_folders(context, paths->pdata[i], path);
    }
    return has_evicted;
}

/* Rotation hides one save. Another node may have saved that step anew, as after a rollback. */
static void show_if_saved_again(const UploadContext *context, const char *path,
                                const JournalEntry *name, const Listing *listing)
{
    const Entry *entry = name->rotated && !name->removed && name->last_write < name->rotated
                             ? outdated_find_entry(context, listing, path)
                             : NULL;
    if (!entry || saves_dir_summary(entry).time <= upload_store_time(context, name->rotated))
        return;
    writes_lift_whiteout(context, path);
    journal_edit(context->journal, path)->rotated = 0;
    journal_commit(context->journal, NULL);
}

bool outdated_check_folder(UploadQueue *queue, const char *path, const char *only,
                           const LookupPlan *plan, GError **error)
{
    const UploadContext *context = queue->context;
    g_autoptr(GPtrArray) names =
        only ? g_ptr_array_new() : journal_children(context->journal, path);
    if (only)
        g_ptr_array_add(names, (void *)only);
    if (names->len == 0)
        return false;
    g_autoptr(Lookup) lookup = lookup_new(plan);
    g_autoptr(Dir) dir = listing_cache_open(context->source->listings, lookup);
    g_autoptr(Listing) listing = dir_list(dir, error);
    for (const char *start = path; listing && *start;
         start += strcspn(start, "/"), start += *start == '/') {
        g_autofree char *own = g_strndup(path, (size_t)(start - path) + strcspn(start, "/"));
        const Entry *entry = listing_find(listing, path_base_name(own));
        const Entry *withheld =
            listing->withheld ? listing_find(listing->withheld, path_base_name(own)) : NULL;
        if (!entry && withheld && saves_dir_summary(withheld).state >= SAVE_REMOVED)
            return judge_removed_run(queue, own, saves_dir_summary(withheld).time, error);
        if (!entry || entry->kind != ENTRY_DIR)
            return false;
        g_autoptr(Dir) parent = dir;
        g_autoptr(Listing) above = listing;
        dir = dir_open_dir(parent, entry);
        listing = dir_list(dir, error);
    }
    bool has_evicted = false;
    for (guint i = 0; listing && i < names->len; i++) {
        g_autofree char *child = path_join(path, names->pdata[i]);
        g_auto(JournalEntry) name = journal_get(context->journal, child);
        const Entry *withheld =
            listing->withheld ? listing_find(listing->withheld, names->pdata[i]) : NULL;
        g_autoptr(GError) failure = NULL;
        show_if_saved_again(context, child, &name, listing);
        if ((name.kind && !name.is_freed) || name.removed)
            has_evicted |= outdated_check_unit(queue, child, dir, listing, &failure);
        else if (!name.kind && withheld && saves_dir_summary(withheld).state >= SAVE_REMOVED)
            has_evicted |=
                judge_removed_run(queue, child, saves_dir_summary(withheld).time, &failure);
        if (failure)
            return error_propagate(error, &failure) || has_evicted;
    }
    return has_evicted;
}
