#include "saves/stored_name.h"

#include "base/log.h"
#include "base/path.h"
#include "checkpoint/file_role.h"

Dir *store_folder(Dir *dir, const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    dir = dir_ref(dir);
    for (char **name = names; *name; name++) {
        g_autoptr(Dir) parent = dir;
        dir = dir_open_dir(parent, &(Entry){.name = *name, .kind = ENTRY_DIR});
    }
    return dir;
}

Listing *store_list(Dir *dir, GError **error)
{
    g_autoptr(GError) failure = NULL;
    Listing *listing = dir_list(dir, &failure);
    if (error_is(failure, CKPT_ERROR_STALE))
        return listing_finish(listing_new());
    if (!listing)
        error_propagate(error, &failure);
    return listing;
}

bool file_is_state(const char *path)
{
    FileRole role = file_role(path_base_name(path));
    return role != FILE_SIDE && role != FILE_TEMPORARY;
}

StoredName *stored_name_new(Dir *parent, const char *name)
{
    Arena *arena = arena_new();
    StoredName stored = {.arena = arena,
                         .parent = arena_take(arena, dir_ref(parent), (GDestroyNotify)dir_unref),
                         .name = arena_text(arena, name),
                         .key = arena_take(arena, record_key(name), g_free),
                         .entries = arena_array(arena),
                         .records = arena_array(arena),
                         .plain = file_set_new(arena)};
    return ARENA_COPY(arena, &stored);
}

void stored_name_free(StoredName *stored)
{
    arena_free(stored->arena);
}

bool stored_name_read_records(StoredName *stored, const Listing *listing, GError **error)
{
    Arena *arena = stored->arena;
    arena_take(arena, listing_ref((Listing *)listing), (GDestroyNotify)listing_unref);
    stored->entries =
        arena_take(arena, record_entries(listing, stored->key), (GDestroyNotify)g_ptr_array_unref);
    stored->records = arena_array(arena);
    g_autoptr(Dir) dir = store_folder(stored->parent, RECORDS_FOLDER);
    for (guint i = 0; i < stored->entries->len; i++) {
        const Entry *entry = stored->entries->pdata[i];
        g_autoptr(GError) failure = NULL;
        Record *record = record_is_summary(entry) ? NULL : record_load(arena, dir, entry, &failure);
        if (record)
            g_ptr_array_add(stored->records, record);
        else if (!failure)
            continue;
        else if (error_is(failure, CKPT_ERROR_FORMAT) || error_is(failure, CKPT_ERROR_LIMIT))
            log_warning("%s; it is ignored", failure->message);
        else if (error_is(failure, CKPT_ERROR_UNSUPPORTED))
            return fail(error, CKPT_ERROR_USAGE, "%s", failure->message);
        else
            return error_propagate(error, &failure);
    }
    return true;
}

void stored_name_add_plain(StoredName *stored, const char *path, const Entry *entry)
{
    SavedFile file = {.path = arena_text(stored->arena, path),
                      .version = arena_text(stored->arena, entry->version),
                      .size = (int64_t)entry->size,
                      .mtime = entry->mtime,
                      .mode = entry->mode,
                      .is_folder = entry->kind == ENTRY_DIR,
                      .is_state = entry->kind != ENTRY_DIR && (!*path || file_is_state(path)),
                      .stored_time = entry->mtime};
    file_set_add(stored->arena, stored->plain, &file);
}

bool stored_name_list_plain(StoredName *stored, const char *path, bool is_deep, GError **error)
{
    g_autofree char *full = path_join(stored->name, path);
    g_autoptr(Dir) dir = store_folder(stored->parent, full);
    g_autoptr(Listing) listing = store_list(dir, error);
    for (size_t i = 0; listing && i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        g_autofree char *child = path_join(path, entry->name);
        stored->has_records_inside |=
            !*path && entry->kind == ENTRY_DIR && g_str_equal(entry->name, RECORDS_FOLDER);
        if (g_str_has_prefix(entry->name, RECORDS_FOLDER) || entry->kind == ENTRY_LINK)
            continue;
        if (entry->kind == ENTRY_FILE)
            stored_name_add_plain(stored, child, entry);
        else if (is_deep && !stored_name_list_plain(stored, child, true, error))
            return false;
    }
    return listing != NULL;
}

static bool is_later(const Save *one, const Save *other)
{
    if (one->time != other->time)
        return one->time > other->time;
    if (one->revision != other->revision)
        return one->revision > other->revision;
    return g_tree_nnodes(one->files) > g_tree_nnodes(other->files);
}

const Record *stored_name_latest(const StoredName *stored, RemovalNote *removal)
{
    const Record *latest = NULL;
    *removal = (RemovalNote){0};
    for (guint i = 0; i < stored->records->len; i++) {
        const Record *record = stored->records->pdata[i];
        if (record->save.time && (!latest || is_later(&record->save, &latest->save)))
            latest = record;
        if (record->removal.time > removal->time)
            *removal = record->removal;
    }
    return latest;
}

bool stored_name_apply_access(const StoredName *stored, SavedFile *attributes)
{
    RemovalNote removal;
    const Record *holder = stored_name_latest(stored, &removal);
    int64_t since = MAX(holder ? holder->save.time : 0, removal.is_restored ? 0 : removal.time);
    AccessNote latest = {.time = since};
    for (guint i = 0; i < stored->records->len; i++) {
        const Record *record = stored->records->pdata[i];
        latest = record->access.time > latest.time ? record->access : latest;
    }
    if (latest.time == since)
        return false;
    attributes->mode = latest.mode & 0777;
    attributes->uid = latest.uid;
    attributes->gid = latest.gid;
    return attributes->has_owner = true;
}

const Record *stored_name_claimant(const StoredName *stored, const SavedFile *plain)
{
    const Record *likeliest = NULL;
    for (guint i = 0; i < stored->records->len; i++) {
        const Record *record = stored->records->pdata[i];
        if (file_set_has_version(record->part.files, plain) ||
            file_set_has_version(record->part.dropped, plain))
            return record;
        const SavedFile *named = file_set_find(record->part.files, plain->path);
        if (named && !named->version && named->size == plain->size &&
            (!likeliest || record->part.time > likeliest->part.time))
            likeliest = record;
    }
    return likeliest;
}

/* Leaves *found NULL if no copy of that version has been kept. */
static bool find_kept(StoredName *stored, const SavedFile *file, SavedFile **found, GError **error)
{
    for (guint i = 0; i < stored->records->len; i++) {
        const GPtrArray *all = ((Record *)stored->records->pdata[i])->kept;
        for (guint j = 0; j < all->len; j++) {
            const SavedFile *kept = all->pdata[j];
            if (!g_str_equal(kept->path, file->path) || !kept->kept_at ||
                g_strcmp0(kept->version, file->version) != 0)
                continue;
            g_autofree char *at = path_join(RECORDS_FOLDER, kept->kept_at),
                            *above = path_parent(at);
            g_autoptr(Dir) dir = store_folder(stored->parent, above);
            g_autoptr(Listing) listing = store_list(dir, error);
            if (!listing)
                return false;
            const Entry *entry = listing_find(listing, path_base_name(at));
            if (!entry || !entry->version || g_strcmp0(entry->version, kept->kept_version) != 0)
                continue;
            *found = file_set_add(stored->arena, stored->files, file);
            (*found)->kept_at = kept->kept_at;
            (*found)->kept_version = kept->kept_version;
            (*found)->stored_time = entry->mtime;
            return true;
        }
    }
    return true;
}

static bool is_in(const SavedFile *file, const char *subfolder)
{
    const char *rest = subfolder ? path_within(file->path, subfolder) : NULL;
    return !subfolder || (rest && !strchr(rest, '/'));
}

/* Finds each file of the save; forgets the save if one that it needs is gone. */
static bool locate_save(StoredName *stored, const char *subfolder, GError **error)
{
    const Save *save = stored->save;
    FOR_EACH_FILE(file, save->files)
    {
        if (!is_in(file, subfolder))
            continue;
        const SavedFile *plain = file_set_find(stored->plain, file->path);
        SavedFile *found = NULL;
        bool is_plain = file->is_folder || file_set_has_version(stored->plain, file);
        stored->is_exact &= is_plain;
        if (!is_plain && !find_kept(stored, file, &found, error))
            return false;
        if (found || (!plain && !file->is_folder && !file->is_state))
            continue;
        if (!is_plain && file->is_state) {
            stored->save = NULL;
            stored->files = file_set_new(stored->arena);
            return true;
        }
        found = file_set_add(stored->arena, stored->files, file);
        found->stored_time = plain ? plain->stored_time : 0;
        if (!is_plain) {
            found->version = plain->version;
            found->size = plain->size;
            found->mtime = plain->mtime;
            found->node = NULL;
        }
    }
    return true;
}

/* A file appears in one step. A folder does only once a record declares it whole. */
static bool has_arrived(const StoredName *stored, const Record *record)
{
    const SavedFile *own = file_set_find(record->part.files, "");
    return own && !own->is_folder && record->part.time > stored->removal.time;
}

/* Returns whether it has added a state file. */
static bool add_unrecorded(StoredName *stored)
{
    const Save *latest = stored->holder ? &stored->holder->save : NULL;
    bool has_state = false;
    FOR_EACH_FILE(plain, stored->plain)
    {
        if (plain->is_folder || file_set_find(stored->files, plain->path) ||
            (latest && file_set_has_version(latest->dropped, plain)))
            continue;
        stored->is_exact = false;
        const Record *claimant = stored_name_claimant(stored, plain);
        bool is_outdated =
            claimant && latest && !stored->save && claimant->part.time <= latest->time;
        if (claimant && !has_arrived(stored, claimant) && !is_outdated)
            continue;
        SavedFile *file = file_set_add(stored->arena, stored->files, plain);
        has_state |= file->is_state && !is_outdated;
        /* What was private stays so. */
        const SavedFile *named = claimant ? file_set_find(claimant->part.files, plain->path)
                                 : latest ? file_set_find(latest->files, plain->path)
                                          : NULL;
        if (named) {
            file->mode = named->mode;
            file->has_owner = named->has_owner;
            file->uid = named->uid;
            file->gid = named->gid;
        }
    }
    return has_state;
}

bool stored_name_has_parts(const StoredName *stored)
{
    for (guint i = 0; i < stored->records->len; i++)
        if (((Record *)stored->records->pdata[i])->part.time)
            return true;
    return false;
}

bool stored_name_resolve(StoredName *stored, const char *subfolder, GError **error)
{
    stored->holder = stored_name_latest(stored, &stored->removal);
    stored->save = stored->holder ? &stored->holder->save : NULL;
    stored->files = file_set_new(stored->arena);
    stored->is_exact = true;
    const SavedFile *whole = file_set_find(stored->plain, "");
    const SavedFile *saved = stored->save ? file_set_find(stored->save->files, "") : NULL;
    /* A file that has taken a name is whole, whatever was kept of its predecessor. */
    const Record *claimant = whole && whole->version ? stored_name_claimant(stored, whole) : NULL;
    if (whole && whole->version && saved && g_strcmp0(saved->version, whole->version) != 0 &&
        (!claimant || has_arrived(stored, claimant)))
        stored->save = NULL;
    if (stored->save && !locate_save(stored, subfolder, error))
        return false;
    bool is_foreign = add_unrecorded(stored);
    const RemovalNote *removal = &stored->removal;
    bool is_removed =
        !removal->is_restored && removal->time > (stored->holder ? stored->holder->save.time : 0);
    if (is_removed && !is_foreign)
        stored->state = removal->is_pruned ? SAVE_PRUNED : SAVE_REMOVED;
    else if (stored->save || is_foreign ||
             (g_tree_nnodes(stored->files) && (stored->holder || !stored_name_has_parts(stored))))
        stored->state = SAVE_SHOWN;
    else
        stored->state =
            stored_name_has_parts(stored) && !stored->holder ? SAVE_UNFINISHED : SAVE_ABSENT;
    return true;
}

Summary stored_name_summary(const StoredName *stored)
{
    Summary summary = {.state = stored->state};
    const SavedFile *whole = file_set_find(stored->files, "");
    const SavedFile *plain = file_set_find(stored->plain, "");
    if (whole)
        summary.attributes = *whole;
    stored_name_apply_access(stored, &summary.attributes);
    if (plain && plain->version)
        summary.version = record_digest_text(plain->version);
    if (stored->state == SAVE_SHOWN && stored->save) {
        summary.time = stored->save->time;
        summary.revision = stored->save->revision;
        g_strlcpy(summary.node, stored->holder->node, sizeof summary.node);
    } else if (stored->state >= SAVE_REMOVED) {
        summary.time = stored->removal.time;
    }
    return summary;
}

Blob *stored_name_open(const StoredName *stored, const SavedFile *file, GError **error)
{
    g_autofree char *path = file->kept_at ? path_join(RECORDS_FOLDER, file->kept_at)
                                          : path_join(stored->name, file->path);
    g_autofree char *above = path_parent(path);
    g_autoptr(Dir) dir = store_folder(stored->parent, above);
    Entry entry = {.name = path_base_name(path),
                   .size = (uint64_t)file->size,
                   .mtime = file->stored_time,
                   .version = file->kept_at ? file->kept_version : file->version};
    return dir_open_blob(dir, &entry, error);
}
