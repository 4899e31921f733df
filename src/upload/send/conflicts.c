/* Whether a save may take the place of what the store has. */
#include "upload/send/upload.h"

#include "base/time.h"
#include "checkpoint/name.h"

/* Stores may round a file's time up to a second, and have clocks that differ as much. */
#define TIME_SLACK (2 * NANO)

static bool has_twin(FileSet *files, const char *path)
{
    FOR_EACH_FILE(file, files)
    if (file->is_state && paths_are_twins(file->path, path))
        return true;
    return false;
}

bool conflicts_extends(const Upload *upload, FileSet *part)
{
    const StoredName *stored = upload->session->stored;
    const Save *save = stored->save;
    bool is_same = save && attempt_is_same_save(&save->attempt, &upload->attempt);
    if (!upload->is_folder || !(stored->state == SAVE_SHOWN || is_same) ||
        (!is_same && upload->name.was_emptied))
        return false;
    FOR_EACH_FILE(file, stored->files)
    {
        bool is_mine = file_set_find(part, file->path) != NULL;
        if (file->is_state && name_holds_state(file->path) && is_mine &&
            !file_set_has_version(part, file))
            return false;
        /* Of ranks that no record speaks of, only their time tells the attempt. */
        bool is_sibling =
            is_same || (!(save && save->attempt.round) && file->mtime >= upload->attempt.since);
        if (!*file->path ? !file->is_folder
                         : file->is_state && !is_mine && !is_sibling && has_twin(part, file->path))
            return false;
    }
    return true;
}

static bool is_own_file(const Session *session, const SavedFile *file)
{
    g_autofree char *path = g_build_path("/", session->path, file->path, NULL);
    g_auto(JournalEntry) entry = journal_get(session->context->journal, path);
    return session_is_own(session, file->node) ||
           (entry.owned && g_strcmp0(entry.version, file->version) == 0);
}

bool conflicts_was_seen(const Session *session, const JournalEntry *name)
{
    const StoredName *stored = session->stored;
    const Save *save = stored->save;
    bool is_native = save && save->stored;
    bool has_own = false, has_other = false;
    int64_t newest = 0;
    FOR_EACH_FILE(file, stored->files)
    {
        bool is_own = file->is_state && is_own_file(session, file);
        has_own |= is_own && (!is_native || session_is_own(session, file->node));
        has_other |= file->is_state && !is_own;
        newest = MAX(newest, file->is_state ? MIN(file->mtime, file->stored_time) : 0);
    }
    const SavedFile *whole = file_set_find(stored->files, "");
    if ((has_own && (is_native || !has_other)) || (save && save->time == name->save_time))
        return true;
    if (whole && whole->version)
        return g_strcmp0(whole->version, name->seen) == 0;
    if (g_strcmp0(name->seen, "/") != 0)
        return false;
    return is_native ? save->time == name->seen_time
                     : newest <= upload_store_time(session->context, name->began) + TIME_SLACK;
}

/* The job was preempted, and had resumed from this save's predecessor by the time it arrived. */
static bool has_come_late(const Upload *upload)
{
    const Save *save = upload->session->stored->save;
    const JournalEntry *name = &upload->name;
    int64_t since = upload->attempt.since;
    if (!save || !name->seen || save->attempt.written >= since || save->stored < since)
        return false;
    if (*name->seen)
        return save->replaces && save->replaces >= name->seen_time;
    return !save->replaces && discover_step(&upload->context->discovery, upload->unit->path,
                                            upload->unit->kind == UNIT_FOLDER) >= 0;
}

static bool fail_conflict(const Upload *upload, const char *path, const char *cause, GError **error)
{
    return fail(error, CKPT_ERROR_UNSUPPORTED,
                "%s/%s: conflict: %s, so it is not overwritten; rename the local copy, or remove "
                "it to see the stored one",
                upload->context->target->top->name, path, cause);
}

static bool replaces(const Item *item)
{
    return item->plain && !item->saved.version;
}

static bool has_item(const Upload *upload, const SavedFile *file)
{
    for (guint i = 0; i < upload->items->len; i++) {
        const SavedFile *own = &((const Item *)upload->items->pdata[i])->saved;
        if (g_str_equal(own->path, file->path))
            return g_strcmp0(own->version, file->version) == 0;
    }
    return false;
}

static const char *first_replaced(const Upload *upload)
{
    for (guint i = 0; i < upload->items->len; i++) {
        const Item *item = upload->items->pdata[i];
        if (replaces(item) && item->saved.is_state)
            return item->path;
    }
    return upload->session->path;
}

static bool check_parts(const Upload *upload, GError **error)
{
    const Session *session = upload->session;
    const StoredName *stored = session->stored;
    int64_t latest = stored->holder ? stored->holder->save.time : 0;
    for (guint i = 0; i < stored->records->len; i++) {
        const Record *record = stored->records->pdata[i];
        if (!session_is_own(session, record->node) && record->part.time > latest &&
            record->part.attempt.since > upload->attempt.written)
            return fail_conflict(upload, session->path, "a later job is saving it", error);
    }
    for (guint i = 0; i < upload->items->len; i++) {
        const Item *item = upload->items->pdata[i];
        const Record *other = replaces(item) && item->saved.is_state && !item->is_own &&
                                      !file_set_has_version(stored->files, item->plain)
                                  ? stored_name_claimant(stored, item->plain)
                                  : NULL;
        if (other && other->part.time > latest &&
            !file_set_has_version(other->part.dropped, item->plain) &&
            attempt_overlaps(&other->part.attempt, &upload->attempt))
            return fail_conflict(upload, item->path, "another node is saving it too", error);
    }
    return true;
}

bool conflicts_check_save(const Upload *upload, bool extends, GError **error)
{
    const StoredName *stored = upload->session->stored;
    const Save *save = stored->save;
    if (extends && save && attempt_is_same_save(&save->attempt, &upload->attempt))
        return true;
    /* The store has some of these very files, and no others: an upload by hand, or a lost journal.
     */
    bool adds_only = extends;
    FOR_EACH_FILE(file, stored->files)
    adds_only &= !file->is_state || has_item(upload, file);
    if (adds_only)
        return check_parts(upload, error);
    /* Under a removal, a save that was written before it still must not displace a later one. */
    bool is_later = stored->state == SAVE_REMOVED && save && save->time > upload->attempt.written &&
                    stored->removal.time > upload->attempt.written;
    bool is_own = !upload->is_folder && ((const Item *)upload->items->pdata[0])->is_own;
    /* One that has come late is another job's, so it may be replaced but not added to. */
    if ((stored->state == SAVE_SHOWN || is_later) && !is_own &&
        !conflicts_was_seen(upload->session, &upload->name) && (extends || !has_come_late(upload)))
        return fail_conflict(upload, first_replaced(upload),
                             "someone else wrote it, and this node was not showing it", error);
    return check_parts(upload, error);
}

bool conflicts_check_side_files(const Upload *upload, GError **error)
{
    const StoredName *stored = upload->session->stored;
    for (guint i = 0; i < upload->items->len; i++) {
        const Item *item = upload->items->pdata[i];
        g_auto(JournalEntry) entry = journal_get(upload->context->journal, item->path);
        bool is_dropped =
            item->plain && stored->save && file_set_has_version(stored->save->dropped, item->plain);
        if (replaces(item) && !item->is_own && !is_dropped &&
            g_strcmp0(entry.seen, item->plain->version) != 0 &&
            g_strcmp0(entry.version, item->plain->version) != 0)
            return fail_conflict(upload, item->path,
                                 "someone else wrote it, and this node was not showing it", error);
    }
    return true;
}
