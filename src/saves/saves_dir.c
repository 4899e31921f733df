/*
 * A handle keeps nothing but its place, so what a listing has learned travels in each entry:
 *
 *   origin = STATE TIME REVISION STORED-TIME FOLDER \n PATH \n VERSION \n SIZE
 *
 * FOLDER is that of a SaveId. The last three are those of a kept file, or of the record that has a
 * folder's save, below the records' folder. They may be left out.
 */
#include "saves/saves_dir.h"

#include "base/parallel.h"
#include "base/path.h"

#include <inttypes.h>

#define TRIES 4
#define REMOVED_TO_CHECK 32

typedef struct {
    Dir base;
    Dir *inner;
    Dir *parent; /* The store's folder with the records of `name`; NULL at the top. */
    char *name;
    char *subfolder; /* Within `name`. */
    char *origin;    /* NULL unless it is, or is in, a recorded save. */
} SavesDir;

static char *make_origin(const Summary *summary, uint64_t folder, const Entry *at)
{
    GString *origin = g_string_new(NULL);
    g_string_printf(origin, "%d %" PRId64 " %" PRId64 " %" PRId64 " %" PRIu64, summary->state,
                    summary->time, summary->revision, at->mtime, folder);
    g_autofree char *path = at->name ? g_uri_escape_string(at->name, "/", FALSE) : NULL;
    if (path)
        g_string_append_printf(origin, "\n%s\n%s\n%" PRIu64, path, at->version, at->size);
    return g_string_free(origin, FALSE);
}

static Summary parse_origin(const char *origin, int64_t *stored_time)
{
    char *next = (char *)(origin ? origin : "");
    Summary summary = {.state = (SaveState)g_ascii_strtoll(next, &next, 10)};
    summary.state = origin ? summary.state : SAVE_SHOWN;
    summary.time = g_ascii_strtoll(next, &next, 10);
    summary.revision = g_ascii_strtoll(next, &next, 10);
    *stored_time = g_ascii_strtoll(next, &next, 10);
    return summary;
}

Summary saves_dir_summary(const Entry *entry)
{
    int64_t unused;
    return parse_origin(entry->origin, &unused);
}

SaveId saves_dir_save_of(const Entry *entry)
{
    g_auto(GStrv) fields = g_strsplit(entry->origin ? entry->origin : "", " ", 5);
    uint64_t folder = g_strv_length(fields) == 5 ? g_ascii_strtoull(fields[4], NULL, 10) : 0;
    return (SaveId){folder, folder ? saves_dir_summary(entry).time : 0};
}

/* Sets the time in `at`; false if the origin names no file for the rest of it. */
static bool parse_place(Arena *arena, const char *origin, Entry *at)
{
    parse_origin(origin, &at->mtime);
    char **lines = arena_take(arena, g_strsplit(origin, "\n", 4), (GDestroyNotify)g_strfreev);
    if (g_strv_length(lines) < 4)
        return false;
    at->name = arena_take(arena, g_uri_unescape_string(lines[1], NULL), g_free);
    at->version = lines[2];
    at->size = g_ascii_strtoull(lines[3], NULL, 10);
    return true;
}

static void add_file(Listing *listing, const char *name, const SavedFile *file,
                     const Summary *summary, uint64_t folder)
{
    Entry at = {file->kept_at, .size = (uint64_t)file->size, .mtime = file->stored_time,
                .version = file->kept_version};
    g_autofree char *origin = make_origin(summary, folder, &at);
    Entry entry = {.name = name,
                   .size = (uint64_t)file->size,
                   .version = file->version,
                   .origin = origin,
                   .flags = summary->time ? ENTRY_RECORDED : 0};
    saved_file_describe(file, &entry);
    listing_add(listing, &entry);
}

static Listing *list_records(Dir *parent, GError **error)
{
    g_autoptr(Dir) dir = store_folder(parent, RECORDS_FOLDER);
    return store_list(dir, error);
}

/* The files of a save's folder or subfolder. */

static StoredName *read_folder(const SavesDir *dir, const Listing *records, Listing **plain,
                               GError **error)
{
    g_autoptr(StoredName) stored = stored_name_new(dir->parent, dir->name);
    listing_unref(*plain);
    *plain =
        stored_name_read_records(stored, records, error) ? store_list(dir->inner, error) : NULL;
    for (size_t i = 0; *plain && i < (*plain)->count; i++) {
        const Entry *entry = &(*plain)->entries[i];
        g_autofree char *path = path_join(dir->subfolder, entry->name);
        if (entry->kind == ENTRY_FILE && !g_str_has_prefix(entry->name, RECORDS_FOLDER))
            stored_name_add_plain(stored, path, entry);
    }
    return *plain && stored_name_resolve(stored, dir->subfolder, error) ? g_steal_pointer(&stored)
                                                                        : NULL;
}

/* Mostly the save's own record explains every file. If not, all are read, and must hold still. */
static StoredName *settle_folder(const SavesDir *dir, Listing **plain, GError **error)
{
    g_autoptr(Arena) arena = arena_new();
    g_autoptr(Listing) records = listing_new();
    Entry holder = {0};
    if (parse_place(arena, dir->origin, &holder))
        listing_add(records, &holder);
    listing_finish(records);
    for (int try = 0; try < TRIES; try++) {
        g_autoptr(GError) failure = NULL;
        g_autoptr(StoredName) stored = read_folder(dir, records, plain, &failure);
        if (!stored && !error_is(failure, CKPT_ERROR_STALE))
            return error_propagate(error, &failure), NULL;
        if (stored && stored->save && stored->is_exact)
            return g_steal_pointer(&stored);
        listing_unref(records);
        if (!(records = list_records(dir->parent, error)))
            return NULL;
        g_autoptr(GPtrArray) now = stored ? record_entries(records, stored->key) : NULL;
        if (now && record_digest(now) == record_digest(stored->entries))
            return g_steal_pointer(&stored);
    }
    return fail_null(error, CKPT_ERROR_STALE, "%s: keeps changing", dir->base.name);
}

static void add_subfolder(const SavesDir *dir, const StoredName *stored, const char *name,
                          Listing *listing)
{
    g_autofree char *path = path_join(dir->subfolder, name);
    const SavedFile *folder = file_set_find(stored->holder->save.files, path);
    Entry entry = {.name = name, .kind = ENTRY_DIR, .origin = dir->origin, .flags = ENTRY_RECORDED};
    if (folder)
        saved_file_describe(folder, &entry);
    listing_add(listing, &entry);
}

static bool has_file_below(FileSet *files, const char *folder)
{
    g_autofree char *start = g_strconcat(folder, "/", NULL);
    GTreeNode *next = files ? g_tree_lower_bound(files, start) : NULL;
    return next && g_str_has_prefix(g_tree_node_key(next), start);
}

/* Whether a plain subfolder is there only for the files of another save. */
static bool is_left_over(const StoredName *stored, const char *path)
{
    bool is_named = has_file_below(stored->holder->save.dropped, path);
    for (guint i = 0; i < stored->records->len; i++)
        is_named |= has_file_below(((Record *)stored->records->pdata[i])->part.files, path);
    return is_named && stored->save;
}

static Listing *list_names(const SavesDir *dir, GError **error);

static Listing *list_save(const SavesDir *dir, GError **error)
{
    g_autoptr(Listing) plain = NULL;
    g_autoptr(StoredName) stored = settle_folder(dir, &plain, error);
    if (!stored)
        return NULL;
    /* It has become a run, whose names have records of their own. */
    const Entry *records = listing_find(plain, RECORDS_FOLDER);
    if (records && records->kind == ENTRY_DIR)
        return list_names(dir, error);
    int64_t unused;
    if (!stored->holder || stored->holder->save.time != parse_origin(dir->origin, &unused).time)
        return fail_null(error, CKPT_ERROR_STALE, "%s: was replaced after it was listed",
                         dir->base.name);
    Summary summary = {.state = SAVE_SHOWN, .time = stored->save ? stored->save->time : 0};
    g_autofree char *whole = path_join(dir->parent->id, dir->name);
    Listing *listing = listing_new();
    FOR_EACH_FILE(file, stored->files)
    if (!file->is_folder)
        add_file(listing, path_base_name(file->path), file, &summary, record_digest_text(whole));
    g_autofree char *last = NULL;
    FOR_EACH_FILE(file, stored->save ? stored->save->files : NULL)
    {
        const char *rest = path_within(file->path, dir->subfolder);
        g_autofree char *name = rest ? g_strndup(rest, strcspn(rest, "/")) : NULL;
        if (!name || !*name || !(file->is_folder || strchr(rest, '/')) ||
            g_strcmp0(name, last) == 0)
            continue;
        add_subfolder(dir, stored, name, listing);
        g_free(last);
        last = g_steal_pointer(&name);
    }
    for (size_t i = 0; i < plain->count; i++) {
        const Entry *entry = &plain->entries[i];
        g_autofree char *path = path_join(dir->subfolder, entry->name);
        if (entry->kind == ENTRY_DIR && !g_str_equal(entry->name, RECORDS_FOLDER) &&
            !is_left_over(stored, path))
            listing_add(listing, entry);
    }
    return listing_finish(listing);
}

/* The names of any other folder. */

typedef struct {
    const char *name;
    const Entry *plain; /* NULL if only records have the name. */
    GPtrArray *entries;
    Summary summary;
    bool is_summarized, is_unsettled;
    StoredName *stored;
} Judged;

typedef struct {
    Dir *self;
    Listing *records;
    GArray *names; /* Judged */
} Judging;

static void judged_clear(void *data)
{
    Judged *judged = data;
    g_ptr_array_unref(judged->entries);
    g_clear_pointer(&judged->stored, stored_name_free);
}

static bool judge_removed_run(Dir *self, Judged *judged, GError **error)
{
    g_autoptr(Dir) dir = dir_open_dir(self, judged->plain);
    g_autoptr(Listing) inside = store_list(dir, error);
    judged->summary = inside && inside->count ? (Summary){.state = SAVE_SHOWN} : judged->summary;
    return inside != NULL;
}

static bool judge(size_t index, void *data, GError **error)
{
    const Judging *judging = data;
    Judged *judged = &g_array_index(judging->names, Judged, index);
    if (judged->is_summarized)
        return true;
    StoredName *stored = judged->stored =
        stored_name_new(((SavesDir *)judging->self)->inner, judged->name);
    if (!stored_name_read_records(stored, judging->records, error))
        return false;
    RemovalNote removal;
    const Record *holder = stored_name_latest(stored, &removal);
    const SavedFile *whole = holder ? file_set_find(holder->save.files, "") : NULL;
    bool is_folder = judged->plain && judged->plain->kind == ENTRY_DIR;
    if (holder && !judged->plain)
        judged->name = stored->name = holder->name;
    if (is_folder && whole && whole->is_folder &&
        (removal.is_restored || removal.time < holder->save.time)) {
        judged->summary = (Summary){.state = SAVE_SHOWN,
                                    .time = holder->save.time,
                                    .revision = holder->save.revision,
                                    .attributes = *whole};
        g_strlcpy(judged->summary.node, holder->node, NODE_SIZE);
        return true;
    }
    if (is_folder && !holder && !removal.time && !stored_name_has_parts(stored) &&
        stored_name_apply_access(stored, &(SavedFile){0})) {
        judged->summary = (Summary){.state = SAVE_SHOWN};
        return true;
    }
    if (judged->plain && !is_folder)
        stored_name_add_plain(stored, "", judged->plain);
    if ((is_folder && !stored_name_list_plain(stored, "", false, error)) ||
        !stored_name_resolve(stored, is_folder ? "" : NULL, error))
        return false;
    judged->summary = stored_name_summary(stored);
    judged->is_unsettled = holder && !stored->save && !is_folder && stored->state < SAVE_REMOVED;
    bool has_part = stored_name_has_parts(stored);
    if (stored->has_records_inside && (!removal.time || removal.is_restored))
        judged->summary = (Summary){.state = SAVE_SHOWN};
    else if (is_folder && ((!holder && !has_part) || stored->has_records_inside) && removal.time &&
             !removal.is_restored) {
        judged->summary = (Summary){.state = SAVE_REMOVED, .time = removal.time};
        return judge_removed_run(judging->self, judged, error);
    }
    return true;
}

static void enter_name(Judging *judging, const char *name, const char *key, const Entry *plain)
{
    Judged judged = {
        .name = name, .plain = plain, .entries = record_entries(judging->records, key)};
    uint64_t version = plain && plain->version ? record_digest_text(plain->version) : 0;
    judged.is_summarized =
        judged.entries->len == 0 || (summary_find(judged.entries, &judged.summary) &&
                                     (!plain || version == judged.summary.version));
    if (judged.entries->len == 0 || (!plain && judged.summary.state == SAVE_SHOWN))
        judged.summary = (Summary){.state = plain ? SAVE_SHOWN : SAVE_ABSENT};
    g_array_append_val(judging->names, judged);
}

static int latest_first(const void *one, const void *other)
{
    int64_t a = (*(Judged *const *)one)->summary.time, b = (*(Judged *const *)other)->summary.time;
    return (a < b) - (a > b);
}

/* No summary can tell whether another tool has since written into a removed folder. */
static void doubt_removed_folders(GArray *names)
{
    g_autoptr(GPtrArray) removed = g_ptr_array_new();
    for (guint i = 0; i < names->len; i++) {
        Judged *judged = &g_array_index(names, Judged, i);
        if (judged->summary.state >= SAVE_REMOVED && judged->plain && !judged->plain->version)
            g_ptr_array_add(removed, judged);
    }
    g_ptr_array_sort(removed, latest_first);
    for (guint i = 0; i < removed->len; i++) {
        Judged *judged = removed->pdata[i];
        judged->is_summarized &= i >= REMOVED_TO_CHECK && judged->summary.state == SAVE_REMOVED;
    }
}

static void enter_names(Judging *judging, const Listing *plain, GHashTable *keys)
{
    for (size_t i = 0; i < plain->count; i++) {
        const Entry *entry = &plain->entries[i];
        char *key = record_key(entry->name);
        if (!g_str_has_prefix(entry->name, RECORDS_FOLDER))
            enter_name(judging, entry->name, key, entry);
        g_hash_table_add(keys, key);
    }
    for (size_t i = 0; i < judging->records->count; i++) {
        g_autofree char *key = record_key_of(&judging->records->entries[i]);
        if (!key || g_hash_table_contains(keys, key))
            continue;
        enter_name(judging, key, key, NULL);
        g_hash_table_add(keys, g_steal_pointer(&key));
    }
    doubt_removed_folders(judging->names);
}

static const Entry *find_holder(const Judged *judged)
{
    g_autofree char *key = record_key(judged->name);
    for (guint i = 0; i < judged->entries->len; i++) {
        const Entry *entry = judged->entries->pdata[i];
        if (!record_is_summary(entry) &&
            g_str_has_prefix(entry->name + strlen(key) + 1, judged->summary.node))
            return entry;
    }
    return NULL;
}

static void add_judged(const Judged *judged, Listing *listing)
{
    const Summary *summary = &judged->summary;
    const Entry *plain = judged->plain;
    SavedFile file = summary->attributes;
    bool has_new_access = judged->stored && stored_name_apply_access(judged->stored, &file);
    if (summary->state != SAVE_SHOWN) {
        g_autofree char *origin = make_origin(summary, 0, &(Entry){0});
        Entry entry = {judged->name, plain ? plain->kind : ENTRY_FILE, .origin = origin};
        if (summary->state != SAVE_ABSENT)
            listing_add(listing->withheld, &entry);
    } else if (judged->stored && file.version) {
        add_file(listing, judged->name, &file, summary, 0);
    } else if (!summary->time && plain) {
        Entry entry = *plain;
        if (plain->kind == ENTRY_DIR && judged->stored && !judged->stored->holder &&
            !judged->stored->has_records_inside && stored_name_has_parts(judged->stored))
            entry.flags |= ENTRY_RECORDED;
        file.mtime = plain->mtime;
        if (has_new_access)
            saved_file_describe(&file, &entry);
        listing_add(listing, &entry);
    } else if (plain && plain->version) {
        file.version = plain->version;
        file.size = (int64_t)plain->size;
        file.stored_time = plain->mtime;
        add_file(listing, judged->name, &file, summary, 0);
    } else if (summary->time) {
        const Entry *holder = find_holder(judged);
        g_autofree char *origin = make_origin(summary, 0, holder ? holder : &(Entry){0});
        Entry entry = {judged->name, ENTRY_DIR, .origin = origin, .flags = ENTRY_RECORDED};
        saved_file_describe(&file, &entry);
        listing_add(listing, &entry);
    }
}

/* Sets *is_unsettled if a file does not match its record, as when it changed between the two. */
static Listing *apply_records(Dir *self, const Listing *plain, Listing *records, bool *is_unsettled,
                              GError **error)
{
    g_autoptr(GHashTable) keys = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GArray) names = g_array_new(FALSE, FALSE, sizeof(Judged));
    g_array_set_clear_func(names, judged_clear);
    Judging judging = {self, records, names};
    enter_names(&judging, plain, keys);
    if (!parallel_for(names->len, judge, &judging, error))
        return NULL;
    Listing *listing = listing_new();
    listing->withheld = listing_new();
    for (guint i = 0; i < names->len; i++) {
        add_judged(&g_array_index(names, Judged, i), listing);
        *is_unsettled |= g_array_index(names, Judged, i).is_unsettled;
    }
    listing_finish(listing->withheld);
    return listing_finish(listing);
}

/* A folder that had no record when it was listed is being replaced by a save that has. */
static bool check_still_unrecorded(const SavesDir *dir, GError **error)
{
    g_autoptr(Listing) records = list_records(dir->parent, error);
    g_autoptr(StoredName) stored = stored_name_new(dir->parent, dir->name);
    RemovalNote removal;
    if (!records || !stored_name_read_records(stored, records, error))
        return false;
    const Record *holder = stored_name_latest(stored, &removal);
    return !holder || removal.time > holder->save.time ||
           fail(error, CKPT_ERROR_STALE, "%s: was replaced after it was listed", dir->base.name);
}

static Listing *without_records(const Listing *plain)
{
    Listing *listing = listing_new();
    for (size_t i = 0; i < plain->count; i++)
        if (!g_str_equal(plain->entries[i].name, RECORDS_FOLDER))
            listing_add(listing, &plain->entries[i]);
    return listing_finish(listing);
}

/* Records are written before the files that they speak of, so they are listed after them. */
static Listing *list_names(const SavesDir *dir, GError **error)
{
    g_autoptr(Dir) as_run = saves_dir_new(dir->inner);
    g_autofree char *earlier = NULL;
    for (int try = 1;; try++) {
        g_autoptr(Listing) plain = dir_list(dir->inner, error);
        const Entry *folder = plain ? listing_find(plain, RECORDS_FOLDER) : NULL;
        if (!folder)
            return g_steal_pointer(&plain);
        if (folder->kind != ENTRY_DIR)
            return !dir->parent || check_still_unrecorded(dir, error) ? without_records(plain)
                                                                      : NULL;
        g_autoptr(Listing) records = list_records(dir->inner, error);
        if (!records)
            return NULL;
        g_autoptr(GError) failure = NULL;
        bool is_unsettled = false;
        g_autoptr(Listing) listing = apply_records(as_run, plain, records, &is_unsettled, &failure);
        g_autofree char *now = g_strconcat(plain->digest, records->digest, NULL);
        if (listing && (!is_unsettled || g_strcmp0(now, earlier) == 0 || try == 2 * TRIES))
            return g_steal_pointer(&listing);
        if (!listing && (!error_is(failure, CKPT_ERROR_STALE) || try == 2 * TRIES))
            return error_propagate(error, &failure), NULL;
        g_free(earlier);
        earlier = g_steal_pointer(&now);
    }
}

static Listing *saves_list(Dir *self, GError **error)
{
    SavesDir *dir = (SavesDir *)self;
    gint64 asked = g_get_monotonic_time();
    Listing *listing = dir->origin ? list_save(dir, error) : list_names(dir, error);
    if (listing)
        listing->asked = asked;
    return listing;
}

static bool is_of_save(const SavesDir *dir, const char *kept_at)
{
    g_autofree char *key = record_key(dir->name), *folder = path_join(KEPT_FOLDER, key);
    return path_is_within(kept_at, folder);
}

static Blob *saves_open_blob(Dir *self, const Entry *entry, GError **error)
{
    const SavesDir *dir = (SavesDir *)self;
    g_autoptr(Arena) arena = arena_new();
    Entry stored = *entry;
    if (!entry->origin || !parse_place(arena, entry->origin, &stored))
        return dir_open_blob(dir->inner, &stored, error);
    g_autofree char *path = path_join(RECORDS_FOLDER, stored.name), *above = path_parent(path);
    g_autoptr(Dir) kept =
        store_folder(dir->origin && is_of_save(dir, stored.name) ? dir->parent : dir->inner, above);
    stored.name = path_base_name(path);
    return dir_open_blob(kept, &stored, error);
}

static void saves_destroy(Dir *self)
{
    SavesDir *dir = (SavesDir *)self;
    dir_unref(dir->inner);
    dir_unref(dir->parent);
    g_free(dir->name);
    g_free(dir->subfolder);
    g_free(dir->origin);
}

/* A save's folder is another folder once the save is another, so that no listings are mixed. */
static Dir *saves_open_dir(Dir *self, const Entry *entry)
{
    const SavesDir *dir = (SavesDir *)self;
    Dir *inner = dir_open_dir(dir->inner, entry);
    Summary summary = saves_dir_summary(entry);
    g_autofree char *id = entry->origin ? g_strdup_printf("%s\n%" PRId64 ".%" PRId64, inner->id,
                                                          summary.time, summary.revision)
                                        : g_strdup(inner->id);
    SavesDir *child = dir_new(sizeof *child, self->ops, inner->name, id);
    bool is_subfolder = dir->origin && g_strcmp0(entry->origin, dir->origin) == 0;
    child->inner = inner;
    child->parent = dir_ref(is_subfolder ? dir->parent : dir->inner);
    child->name = g_strdup(is_subfolder ? dir->name : entry->name);
    child->subfolder = is_subfolder ? path_join(dir->subfolder, entry->name) : g_strdup("");
    child->origin = g_strdup(entry->origin);
    return &child->base;
}

Dir *saves_dir_new(Dir *store)
{
    static const DirOps ops = {.list = saves_list,
                               .open_dir = saves_open_dir,
                               .open_blob = saves_open_blob,
                               .destroy = saves_destroy};
    SavesDir *dir = dir_new(sizeof *dir, &ops, store->name, store->id);
    dir->inner = dir_ref(store);
    return &dir->base;
}
