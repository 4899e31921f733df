#include "upload/send/session.h"

#include "base/path.h"

#define TRIES 8
#define MOST_SUMMARIZED_REVISIONS 16

const char *session_file_path(Session *session, const char *within_name)
{
    return arena_take(session->arena, path_join(session->path, within_name), g_free);
}

const char *session_record_path(Session *session, const char *within_records)
{
    g_autofree char *records = path_join(session->folder, RECORDS_FOLDER);
    return arena_take(session->arena, path_join(records, within_records), g_free);
}

bool session_is_own(const Session *session, const char *node)
{
    return g_strcmp0(node, journal_sender(session->context->journal)) == 0;
}

static Listing *list_records(Session *session, const char *key, GError **error)
{
    g_autofree char *start = g_strconcat(key, ".", NULL);
    return target_list(session->context->target, session_record_path(session, ""), start, error);
}

static uint64_t digest_of_others(const Session *session, const GPtrArray *entries)
{
    g_autofree char *key = record_key(session->own.name);
    g_autofree char *own = record_object_name(key, session->own.node);
    g_autoptr(GPtrArray) others = g_ptr_array_new();
    for (guint i = 0; i < entries->len; i++)
        if (!g_str_equal(((const Entry *)entries->pdata[i])->name, own))
            g_ptr_array_add(others, entries->pdata[i]);
    return record_digest(others);
}

static bool read_plain(Session *session, StoredName *stored, GError **error)
{
    g_auto(ObjectInfo) info = {0};
    if (!stored_name_list_plain(stored, "", true, error) ||
        (g_tree_nnodes(stored->plain) == 0 &&
         !target_stat(session->context->target, session->path, &info, error)))
        return false;
    if (info.version && *info.version)
        stored_name_add_plain(
            stored, "", &(Entry){.size = info.size, .mtime = info.mtime, .version = info.version});
    return true;
}

static StoredName *new_snapshot(Session *session)
{
    g_autoptr(Dir) parent = store_folder(session->context->target->top, session->folder);
    return arena_take(session->arena, stored_name_new(parent, session->own.name),
                      (GDestroyNotify)stored_name_free);
}

/* The files count as read if the others' records were the same before and after. */
bool session_reload(Session *session, bool *has_changed, GError **error)
{
    *has_changed = false;
    for (int try = 0; try < TRIES; try++) {
        StoredName *before = session->stored, *stored = new_snapshot(session);
        g_autoptr(Listing) listing = list_records(session, stored->key, error);
        g_autoptr(GError) failure = NULL;
        if (!listing)
            return false;
        if (!stored_name_read_records(stored, listing, &failure)) {
            if (!error_is(failure, CKPT_ERROR_STALE))
                return error_propagate(error, &failure);
            continue;
        }
        session->stored = stored;
        if (before && digest_of_others(session, before->entries) ==
                          digest_of_others(session, stored->entries)) {
            stored->plain = before->plain;
            return stored_name_resolve(stored, NULL, error);
        }
        *has_changed = true;
        if (session->ignores_files) {
            stored->holder = stored_name_latest(stored, &stored->removal);
            return true;
        }
        if (!read_plain(session, stored, error))
            return false;
        if (g_tree_nnodes(stored->plain) == 0 && stored->records->len == 0)
            return stored_name_resolve(stored, NULL, error);
    }
    return fail(error, CKPT_ERROR_STALE, "%s: keeps changing in the store", session->path);
}

static Session *open_session(const UploadContext *context, const char *path, RecordKind kind,
                             bool ignores_files, GError **error)
{
    Arena *arena = arena_new();
    char *node =
        g_strconcat(kind == RECORD_OF_REMOVALS ? "r" : "", journal_sender(context->journal), NULL);
    Session fresh = {.context = context,
                     .arena = arena,
                     .ignores_files = ignores_files,
                     .path = arena_text(arena, path),
                     .folder = arena_take(arena, path_parent(path), g_free),
                     .own = {.name = arena_text(arena, path_base_name(path)),
                             .node = arena_take(arena, node, g_free),
                             .kept = arena_array(arena)}};
    g_autoptr(Session) session = ARENA_COPY(arena, &fresh);
    bool has_changed;
    if (!session_reload(session, &has_changed, error))
        return NULL;
    const StoredName *stored = session->stored;
    g_autofree char *file = record_object_name(stored->key, node);
    GPtrArray *kept = session->own.kept;
    for (guint i = 0; i < stored->records->len; i++) {
        const Record *record = stored->records->pdata[i];
        if (!g_str_equal(record->entry.name, file))
            continue;
        session->own = *record;
        session->own.kept = kept;
        g_ptr_array_extend(kept, record->kept, NULL, NULL);
    }
    /* Even a damaged record has to be replaced. */
    for (guint i = 0; i < stored->entries->len; i++)
        if (g_str_equal(((const Entry *)stored->entries->pdata[i])->name, file))
            session->own.entry = *(const Entry *)stored->entries->pdata[i];
    session->written =
        arena_take(arena, record_print(&session->own), (GDestroyNotify)g_bytes_unref);
    return g_steal_pointer(&session);
}

Session *session_open(const UploadContext *context, const char *path, RecordKind kind,
                      GError **error)
{
    return open_session(context, path, kind, false, error);
}

Session *session_open_records(const UploadContext *context, const char *path, GError **error)
{
    return open_session(context, path, RECORD_OF_REMOVALS, true, error);
}

void session_free(Session *session)
{
    arena_free(session->arena);
}

/* What is kept of a folder is as private as that is. */
uint32_t session_folder_mode(const char *folder, void *data)
{
    const Session *session = data;
    g_autofree char *kept =
        g_build_path("/", session->folder, RECORDS_FOLDER, KEPT_FOLDER, session->stored->key, NULL);
    const char *path = path_is_within(folder, kept) ? session->path : folder;
    const Save *save = session->stored->save;
    const SavedFile *old = path != folder && save ? file_set_find(save->files, "") : NULL;
    const char *within = path_within(path, session->path);
    const SavedFile *own = file_set_find(session->own.part.files, within ? within : "/");
    struct stat status;
    if (old && old->is_folder && old->has_owner)
        return (uint32_t)old->mode;
    if (upload_stat(session->context, path, &status) && S_ISDIR(status.st_mode))
        return status.st_mode & 0777;
    return own && own->is_folder ? (uint32_t)own->mode : 0;
}

static bool forget_upload_id(G_GNUC_UNUSED const char *id, G_GNUC_UNUSED void *data,
                             G_GNUC_UNUSED GError **error)
{
    return true;
}

bool session_put_bytes(Session *session, const char *path, GBytes *bytes, const char *replaces,
                       ObjectInfo *stored, GError **error)
{
    g_autofree char *seed = g_strconcat(session->own.node, " ", path, NULL);
    g_autofree char *tag = text_digest(seed, strlen(seed));
    g_autoptr(Blob) content = blob_from_bytes(bytes, path);
    _Atomic uint64_t sent = 0;
    Put put = {.path = path,
               .content = content,
               .replaces = replaces,
               .owner_tag = tag,
               .keep_upload_id = forget_upload_id,
               .data = session,
               .folder_mode = session_folder_mode,
               .sent = &sent,
               .allows_gap = true};
    return target_put(session->context->target, &put, stored, error);
}

static const Save *latest_save(const Session *session)
{
    const Record *holder = session->stored->holder;
    const Save *own = &session->own.save;
    return !holder || own->time > holder->save.time ||
                   (own->time == holder->save.time && own->revision > holder->save.revision)
               ? own
               : &holder->save;
}

bool session_may_be_completed(const Session *session, const SaveAttempt *attempt)
{
    for (guint i = 0; i < session->stored->records->len; i++) {
        const Record *record = session->stored->records->pdata[i];
        if (!session_is_own(session, record->node) && record->part.is_done &&
            record->part.time > latest_save(session)->time &&
            attempt_is_same_save(&record->part.attempt, attempt))
            return true;
    }
    return false;
}

bool session_write(Session *session, GError **error)
{
    Record *own = &session->own;
    const Save *latest = latest_save(session);
    for (guint i = own->kept->len; i-- > 0;) {
        const SavedFile *kept = own->kept->pdata[i];
        if (!file_set_has_version(latest->files, kept) && latest->time >= kept->kept_until &&
            !session_may_be_completed(session, &kept->kept_for))
            g_ptr_array_remove_index(own->kept, i);
    }
    GBytes *bytes = arena_take(session->arena, record_print(own), (GDestroyNotify)g_bytes_unref);
    if (g_bytes_equal(bytes, session->written))
        return true;
    g_autofree char *file = record_object_name(session->stored->key, own->node);
    g_auto(ObjectInfo) stored = {0};
    if (!session_put_bytes(session, session_record_path(session, file), bytes, own->entry.version,
                           &stored, error))
        return false;
    own->entry.version = arena_text(session->arena, stored.version);
    session->written = bytes;
    return true;
}

bool session_summarize(Session *session, GError **error)
{
    const StoredName *stored = session->stored;
    const Save *save = stored->save;
    Summary summary = stored_name_summary(stored), present;
    bool is_settled = stored->state == SAVE_SHOWN && save && !save->replaces &&
                      save->revision < MOST_SUMMARIZED_REVISIONS && !summary.attributes.kept_at;
    if ((!is_settled && stored->state < SAVE_REMOVED) || summary_find(stored->entries, &present))
        return true;
    g_autofree char *file = summary_file_name(stored->key, stored->entries, &summary);
    g_autoptr(GBytes) nothing = g_bytes_new(NULL, 0);
    g_auto(ObjectInfo) info = {0};
    g_autoptr(GError) failure = NULL;
    /* Another node may have just written the same. */
    return session_put_bytes(session, session_record_path(session, file), nothing, NULL, &info,
                             &failure) ||
           error_is(failure, CKPT_ERROR_STALE) || error_propagate(error, &failure);
}

int64_t session_next_time(const Session *session)
{
    return MAX(latest_save(session)->time, session->stored->removal.time) + 1;
}

Save *session_revise(Session *session)
{
    const StoredName *stored = session->stored;
    Save save = stored->save ? *stored->save : (Save){.time = session_next_time(session)};
    save.revision += stored->save != NULL;
    save.files = file_set_new(session->arena);
    save.dropped = file_set_new(session->arena);
    int64_t newest = 0;
    FOR_EACH_FILE(shown, stored->files)
    {
        SavedFile *file = file_set_add(session->arena, save.files, shown);
        file->kept_at = file->kept_version = NULL;
        newest = MAX(newest, file->is_state ? file->stored_time : 0);
    }
    FOR_EACH_FILE(file, stored->holder ? stored->holder->save.dropped : NULL)
    if (file_set_has_version(stored->plain, file))
        file_set_add(session->arena, save.dropped, file);
    if (!file_set_find(save.files, ""))
        file_set_add(session->arena, save.files, &(SavedFile){.path = "", .is_folder = true});
    if (!stored->save) {
        save.time = MAX(save.time, newest);
        save.replaces = stored->holder ? stored->holder->save.time : 0;
    }
    session->own.save = save;
    return &session->own.save;
}

void session_adopt(Session *session)
{
    const StoredName *stored = session->stored;
    bool is_recorded = stored->save != NULL;
    FOR_EACH_FILE(file, is_recorded ? stored->files : NULL)
    is_recorded &= file->is_folder || file_set_has_version(stored->save->files, file);
    if (!is_recorded && g_tree_nnodes(stored->files) > 0)
        session_revise(session);
}

void session_remove_empty_folders(Session *session, const char *path, const char *top)
{
    Target *target = session->context->target;
    g_autofree char *above = g_strdup(path);
    for (char *slash; (slash = strrchr(above, '/')) && (size_t)(slash - above) > strlen(top);) {
        *slash = '\0';
        g_auto(ObjectInfo) info = {0};
        if (!target_stat(target, above, &info, NULL) || !info.version || *info.version)
            return;
        g_autoptr(Listing) listing = target_list(target, above, "", NULL);
        if (!listing || listing->count || !target_remove(target, above, NULL))
            return;
    }
}
