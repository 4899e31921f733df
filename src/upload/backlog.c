#include "upload/backlog.h"

#include "base/log.h"
#include "base/path.h"
#include "upload/courier.h"

#include <unistd.h>

/* A search that took this long stands for its folder for a moment. */
#define SLOW_SEARCH (20 * G_TIME_SPAN_MILLISECOND)
#define SEARCH_LIFE G_TIME_SPAN_SECOND

static void pending_free(void *data)
{
    Pending *pending = data;
    g_free(pending->path);
    g_clear_error(&pending->problem);
    g_free(pending);
}

bool backlog_measure(const Backlog *backlog, const Parcel *parcel, uint64_t *bytes)
{
    bool is_owed = false;
    *bytes = 0;
    for (guint i = 0; i < parcel->members->len; i++) {
        const Member *member = parcel_member(parcel, i);
        bool owes = depot_owes(backlog->depot, member);
        if (owes || depot_packs(backlog->depot, parcel))
            *bytes += (uint64_t)member->status.st_size;
        is_owed |= owes;
    }
    return is_owed;
}

static Pending *enter(Backlog *backlog, const Parcel *parcel, uint64_t bytes)
{
    Pending *pending = g_hash_table_lookup(backlog->pending, parcel->path);
    if (!pending) {
        pending = g_new0(Pending, 1);
        pending->path = g_strdup(parcel->path);
        pending->step = finder_step(&backlog->depot->finder, parcel);
        pending->since = g_get_monotonic_time();
        g_hash_table_insert(backlog->pending, pending->path, pending);
        g_cond_broadcast(&backlog->changed);
    }
    if (!pending->is_sending) {
        pending->kind = parcel->kind;
        pending->bytes = bytes;
    }
    for (guint i = 0; i < parcel->members->len; i++)
        pending->mtime = MAX(pending->mtime, member_mtime(parcel_member(parcel, i)));
    return pending;
}

static void recover(ParcelKind kind, const char *path, void *data)
{
    Backlog *backlog = data;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Parcel) held = holding_list(backlog->depot->holding, kind, path, &failure);
    uint64_t bytes = 0;
    if (held)
        backlog_measure(backlog, held, &bytes);
    if (held)
        enter(backlog, held, bytes);
    else if (error_is(failure, CKPT_ERROR_STALE))
        holding_release(backlog->depot->holding, path);
    else
        log_error("%s; the upload of %s cannot go on", failure->message, path);
}

void backlog_init(Backlog *backlog, const Depot *depot)
{
    backlog->depot = depot;
    g_mutex_init(&backlog->lock);
    g_cond_init(&backlog->changed);
    backlog->pending = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, pending_free);
    holding_recover(depot->holding, recover, backlog);
}

void backlog_clear(Backlog *backlog)
{
    g_hash_table_unref(backlog->pending);
    g_free(backlog->searched);
    g_cond_clear(&backlog->changed);
    g_mutex_clear(&backlog->lock);
}

void backlog_drop(Backlog *backlog, Pending *pending)
{
    holding_release(backlog->depot->holding, pending->path);
    g_hash_table_remove(backlog->pending, pending->path);
    g_cond_broadcast(&backlog->changed);
}

static bool is_in_source(const Depot *depot, const char *path, struct stat *status)
{
    g_autofree char *file = g_build_filename(depot->finder.top->name, path, NULL);
    return lstat(file, status) == 0;
}

static bool has_moved_to(const Depot *depot, const Pending *pending, const Parcel *local)
{
    struct stat status;
    if (pending->is_sending || pending->is_removed || is_in_source(depot, pending->path, &status))
        return false;
    g_autoptr(Parcel) held = holding_list(depot->holding, pending->kind, pending->path, NULL);
    g_autoptr(GHashTable) stamps = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < local->members->len; i++)
        g_hash_table_add(stamps, (void *)parcel_member(local, i)->stamp);
    for (guint i = 0; held && i < held->members->len; i++)
        if (!g_hash_table_contains(stamps, parcel_member(held, i)->stamp))
            return false;
    return held != NULL;
}

/* What was renamed goes under its new name only. Its old hold shows as a second link. */
static void drop_old_names(Backlog *backlog, const Parcel *local)
{
    bool is_new = false;
    for (guint i = 0; i < local->members->len && !is_new; i++) {
        const Member *member = parcel_member(local, i);
        is_new = member->status.st_nlink > 1 &&
                 !holding_has(backlog->depot->holding, local->path, member->path, &member->status);
    }
    g_autoptr(GList) all = is_new ? g_hash_table_get_values(backlog->pending) : NULL;
    for (const GList *link = all; link; link = link->next)
        if (has_moved_to(backlog->depot, link->data, local))
            backlog_drop(backlog, link->data);
}

bool backlog_has_tar_of(const Backlog *backlog, const Parcel *parcel)
{
    g_autofree char *tar = courier_tar_path(parcel);
    struct stat status;
    return depot_packs(backlog->depot, parcel) && is_in_source(backlog->depot, tar, &status);
}

static bool offer(Backlog *backlog, const Parcel *local, bool is_leaving, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&backlog->lock);
    Pending *pending = g_hash_table_lookup(backlog->pending, local->path);
    if (backlog_has_tar_of(backlog, local)) {
        if (pending && !pending->is_sending)
            backlog_drop(backlog, pending);
        return true;
    }
    uint64_t bytes;
    if (!backlog_measure(backlog, local, &bytes))
        return true;
    bool is_part = pending && pending->is_removed;
    drop_old_names(backlog, local);
    if (!holding_add(backlog->depot->holding, local, is_leaving, error))
        return false;
    pending = g_hash_table_lookup(backlog->pending, local->path);
    enter(backlog, local, is_part && pending ? MAX(bytes, pending->bytes) : bytes);
    return true;
}

bool backlog_offer(Backlog *backlog, const Parcel *local, GError **error)
{
    return offer(backlog, local, false, error);
}

/* True if `path` is held. */
static bool secure(Backlog *backlog, const char *path, const struct stat *status, bool is_removal)
{
    Holding *holding = backlog->depot->holding;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&backlog->lock);
    g_autofree char *above = g_strdup(path);
    for (char *end = above + strlen(above); end; end = strrchr(above, '/')) {
        *end = '\0';
        Pending *pending = g_hash_table_lookup(backlog->pending, above);
        if (!pending || !holding_has(holding, above, path, status))
            continue;
        g_autoptr(GError) failure = NULL;
        pending->is_removed |= is_removal;
        if (is_removal && !holding_secure(holding, above, path, &failure))
            log_error("%s; %s is removed before its upload", failure->message, path);
        return true;
    }
    return false;
}

/*
 * Keeps the removal of a large folder from listing it again for every file. A search before a
 * rename will not do for a removal, as it has missed the file's new name.
 */
static bool was_searched(Backlog *backlog, const char *folder, bool is_removal, bool *is_barren)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&backlog->lock);
    *is_barren = backlog->is_barren;
    backlog->has_renamed |= !is_removal;
    return g_get_monotonic_time() < backlog->searched_until &&
           g_str_equal(backlog->searched, folder) &&
           (*is_barren || !is_removal || !backlog->has_renamed);
}

static void note_search(Backlog *backlog, const char *folder, bool is_removal, bool is_barren)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&backlog->lock);
    g_free(backlog->searched);
    backlog->searched = g_strdup(folder);
    backlog->searched_until = g_get_monotonic_time() + SEARCH_LIFE;
    backlog->is_barren = is_barren;
    backlog->has_renamed = !is_removal;
}

static bool is_safe(Backlog *backlog, const char *path, const struct stat *status, bool is_removal,
                    bool is_barren)
{
    const Depot *depot = backlog->depot;
    char stamp[LOCAL_VERSION_SIZE];
    local_content_version(status, stamp);
    if (is_barren)
        return S_ISREG(status->st_mode) && !finder_may_hold(&depot->finder, path_base_name(path));
    return secure(backlog, path, status, is_removal) ||
           journal_has_stamp(depot->journal, path, stamp);
}

/*
 * The whole parcel is held at its first removal, whatever the state of that one file: what is left
 * at the last may no longer look like a checkpoint.
 */
void backlog_rescue(Backlog *backlog, const char *path, bool is_removal)
{
    const Depot *depot = backlog->depot;
    struct stat status;
    if (!is_in_source(depot, path, &status))
        return;
    g_autofree char *folder = path_parent(path);
    bool is_barren;
    if (was_searched(backlog, folder, is_removal, &is_barren) &&
        is_safe(backlog, path, &status, is_removal, is_barren))
        return;
    gint64 began = g_get_monotonic_time();
    g_autoptr(Parcel) local =
        finder_may_hold(&depot->finder, path) ? finder_locate(&depot->finder, path) : NULL;
    g_autoptr(GError) failure = NULL;
    if (local && local->kind != PARCEL_LOOSE && !offer(backlog, local, is_removal, &failure))
        log_error("%s; %s cannot be kept for its upload", failure->message, path);
    else if (local && g_get_monotonic_time() - began > SLOW_SEARCH)
        note_search(backlog, folder, is_removal, local->kind == PARCEL_LOOSE);
    secure(backlog, path, &status, is_removal);
}
