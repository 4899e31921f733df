#include "saves/record.h"

#include "base/access.h"
#include "base/json_fields.h"
#include "base/memo.h"

#define FORMAT_VERSION 1
#define SIZE_LIMIT ((size_t)64 << 20)

typedef struct {
    void *value;
    GDestroyNotify destroy;
} Owned;

static void owned_free(void *data)
{
    g_autofree Owned *owned = data;
    owned->destroy(owned->value);
}

Arena *arena_new(void)
{
    return g_ptr_array_new_with_free_func(owned_free);
}

void *arena_take(Arena *arena, void *value, GDestroyNotify destroy)
{
    if (value)
        g_ptr_array_add(arena, g_memdup2(&(Owned){value, destroy}, sizeof(Owned)));
    return value;
}

const char *arena_text(Arena *arena, const char *text)
{
    return arena_take(arena, g_strdup(text), g_free);
}

GPtrArray *arena_array(Arena *arena)
{
    return arena_take(arena, g_ptr_array_new(), (GDestroyNotify)g_ptr_array_unref);
}

bool attempt_overlaps(const SaveAttempt *one, const SaveAttempt *other)
{
    return one->round && other->round && one->written >= other->since &&
           other->written >= one->since;
}

/* Counts that began at different times cannot be compared, but each one's first save since can. */
bool attempt_is_same_save(const SaveAttempt *one, const SaveAttempt *other)
{
    return attempt_overlaps(one, other) &&
           (one->round == other->round ||
            MAX(one->previous, other->previous) < MAX(one->since, other->since));
}

FileSet *file_set_new(Arena *arena)
{
    return arena_take(arena, g_tree_new((GCompareFunc)strcmp), (GDestroyNotify)g_tree_unref);
}

SavedFile *file_set_add(Arena *arena, FileSet *files, const SavedFile *file)
{
    SavedFile *copy = ARENA_COPY(arena, file);
    g_tree_replace(files, (void *)copy->path, copy);
    return copy;
}

SavedFile *file_set_find(FileSet *files, const char *path)
{
    return files ? g_tree_lookup(files, path) : NULL;
}

bool file_set_has_version(FileSet *files, const SavedFile *file)
{
    const SavedFile *own = file_set_find(files, file->path);
    return own && own->version && g_strcmp0(own->version, file->version) == 0;
}

void saved_file_describe(const SavedFile *file, Entry *entry)
{
    entry->mtime = file->mtime;
    entry->mode = (uint32_t)file->mode & 0777;
    if (file->has_owner)
        entry_set_access(entry, (Access){(uid_t)file->uid, (gid_t)file->gid, entry->mode});
}

#define ATTEMPT_FIELD(type, member, field)                                                         \
    {                                                                                              \
#field, json_type_int, offsetof(type, member) + offsetof(SaveAttempt, field)               \
    }
#define ATTEMPT_FIELDS(type, member)                                                               \
    ATTEMPT_FIELD(type, member, since), ATTEMPT_FIELD(type, member, round),                        \
        ATTEMPT_FIELD(type, member, previous), ATTEMPT_FIELD(type, member, written)

static const JsonField file_fields[] = {
    JSON_TEXT(SavedFile, path),
    JSON_TEXT(SavedFile, version),
    JSON_TEXT(SavedFile, node),
    JSON_INT(SavedFile, size),
    JSON_INT(SavedFile, mtime),
    JSON_INT(SavedFile, mode),
    JSON_INT(SavedFile, uid),
    JSON_INT(SavedFile, gid),
    JSON_FLAG(SavedFile, has_owner),
    JSON_FLAG(SavedFile, is_folder),
    JSON_FLAG(SavedFile, is_state),
    JSON_FLAG(SavedFile, is_removed),
    JSON_TEXT(SavedFile, kept_at),
    JSON_TEXT(SavedFile, kept_version),
    JSON_INT(SavedFile, kept_until),
    ATTEMPT_FIELDS(SavedFile, kept_for),
    {0},
};
static const JsonField save_fields[] = {
    JSON_INT(Save, time),
    JSON_INT(Save, revision),
    JSON_INT(Save, replaces),
    JSON_INT(Save, stored),
    JSON_FLAG(Save, is_done),
    ATTEMPT_FIELDS(Save, attempt),
    {0},
};
static const JsonField removal_fields[] = {JSON_INT(RemovalNote, time),
                                           JSON_FLAG(RemovalNote, is_restored),
                                           JSON_FLAG(RemovalNote, is_pruned),
                                           {0}};
static const JsonField access_fields[] = {JSON_INT(AccessNote, time),
                                          JSON_INT(AccessNote, mode),
                                          JSON_INT(AccessNote, uid),
                                          JSON_INT(AccessNote, gid),
                                          {0}};
static const JsonField withdrawn_fields[] = {ATTEMPT_FIELDS(Record, withdrawn), {0}};
static const JsonField record_fields[] = {
    JSON_TEXT(Record, name), JSON_TEXT(Record, node), JSON_INT(Record, slots_since), {0}};

static void print_file(json_object *object, const char *key, const SavedFile *file)
{
    if (!json_member(object, key, json_type_array))
        json_object_object_add(object, key, json_object_new_array());
    json_object_array_add(json_member(object, key, json_type_array),
                          json_fields_print(file_fields, file));
}

static void print_save(json_object *record, const char *key, const Save *save)
{
    if (!save->time)
        return;
    json_object *object = json_fields_print(save_fields, save);
    FOR_EACH_FILE(file, save->files)
    print_file(object, "files", file);
    FOR_EACH_FILE(file, save->dropped)
    print_file(object, "dropped", file);
    json_object_object_add(record, key, object);
}

GBytes *record_print(const Record *record)
{
    g_autoptr(json_object) object = json_fields_print(record_fields, record);
    json_object_object_add(object, "version", json_object_new_int(FORMAT_VERSION));
    print_save(object, "part", &record->part);
    print_save(object, "save", &record->save);
    if (record->withdrawn.round)
        json_object_object_add(object, "withdrawn", json_fields_print(withdrawn_fields, record));
    for (guint i = 0; i < record->kept->len; i++)
        print_file(object, "kept", record->kept->pdata[i]);
    if (record->removal.time)
        json_object_object_add(object, "removal",
                               json_fields_print(removal_fields, &record->removal));
    if (record->access.time)
        json_object_object_add(object, "access", json_fields_print(access_fields, &record->access));
    char *text = json_fields_line(object);
    return g_bytes_new_take(text, strlen(text));
}

static void parse_fields(Arena *arena, json_object *object, const JsonField *fields, void *value)
{
    json_fields_parse(object, fields, value);
    for (; fields->name; fields++)
        if (fields->type == json_type_string)
            arena_take(arena, G_STRUCT_MEMBER(char *, value, fields->offset), g_free);
}

/* A record must not lead a reader, or `prune`, out of its name. */
static bool is_plain_path(const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++)
        if (!**name || g_str_equal(*name, ".") || g_str_equal(*name, ".."))
            return false;
    return true;
}

static GPtrArray *parse_files(Arena *arena, json_object *object, const char *key)
{
    json_object *array = json_member(object, key, json_type_array);
    GPtrArray *files = arena_array(arena);
    for (size_t i = 0; array && i < json_object_array_length(array); i++) {
        SavedFile file = {0};
        parse_fields(arena, json_object_array_get_idx(array, i), file_fields, &file);
        if (file.path && is_plain_path(file.path) && (!file.kept_at || is_plain_path(file.kept_at)))
            g_ptr_array_add(files, ARENA_COPY(arena, &file));
    }
    return files;
}

static FileSet *parse_file_set(Arena *arena, json_object *object, const char *key)
{
    GPtrArray *files = parse_files(arena, object, key);
    FileSet *set = file_set_new(arena);
    for (guint i = 0; i < files->len; i++)
        g_tree_replace(set, (void *)((SavedFile *)files->pdata[i])->path, files->pdata[i]);
    return set;
}

static void parse_save(Arena *arena, json_object *record, const char *key, Save *save)
{
    json_object *object = json_member(record, key, json_type_object);
    parse_fields(arena, object, save_fields, save);
    save->time = CLAMP(save->time, 0, G_MAXINT64 / 2);
    save->revision = CLAMP(save->revision, 0, G_MAXINT32);
    save->files = parse_file_set(arena, object, "files");
    save->dropped = parse_file_set(arena, object, "dropped");
}

/* The arena's first value is the Record. */
static void *build_record(void *blob, size_t *cost, GError **error)
{
    const char *name = ((Blob *)blob)->name;
    g_autoptr(json_object) object = json_read(blob, SIZE_LIMIT, error);
    if (!object)
        return NULL;
    double version = 0;
    if (json_number(object, "version", &version) && version > FORMAT_VERSION)
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: is a record of format %g; use the newer ckptfs that wrote it", name,
                         version);
    g_autoptr(Arena) arena = arena_new();
    Record *record = ARENA_COPY(arena, &(Record){0});
    parse_fields(arena, object, record_fields, record);
    if (version != FORMAT_VERSION || !record->name || !record->node)
        return fail_null(error, CKPT_ERROR_FORMAT, "%s: is not a record of a save", name);
    parse_save(arena, object, "part", &record->part);
    parse_save(arena, object, "save", &record->save);
    parse_fields(arena, json_member(object, "withdrawn", json_type_object), withdrawn_fields,
                 record);
    parse_fields(arena, json_member(object, "removal", json_type_object), removal_fields,
                 &record->removal);
    record->removal.time = CLAMP(record->removal.time, 0, G_MAXINT64 / 2);
    parse_fields(arena, json_member(object, "access", json_type_object), access_fields,
                 &record->access);
    record->kept = parse_files(arena, object, "kept");
    *cost = 1024 + 4 * ((Blob *)blob)->size;
    return g_steal_pointer(&arena);
}

/* The files are shared with other readers of the record, so change only copies of them. */
Record *record_load(Arena *arena, Dir *dir, const Entry *entry, GError **error)
{
    static const MemoKind kind = {.build = build_record,
                                  .ref = (MemoRef)g_ptr_array_ref,
                                  .unref = (GDestroyNotify)arena_free};
    g_autoptr(Blob) blob = dir_open_blob(dir, entry, error);
    Arena *parsed = blob ? memo_get(&kind, blob->id, blob, error) : NULL;
    if (!arena_take(arena, parsed, (GDestroyNotify)arena_free))
        return NULL;
    Record *record = ARENA_COPY(arena, (Record *)((Owned *)parsed->pdata[0])->value);
    record->entry = *entry;
    record->entry.name = arena_text(arena, entry->name);
    record->entry.version = arena_text(arena, entry->version);
    return record;
}
