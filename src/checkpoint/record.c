#include "checkpoint/record.h"

#include "base/memo.h"
#include "checkpoint/sidecar.h"
#include "pickle/graph.h"

#include <math.h>

#define MAX_DEPTH 4
#define MAX_RECORDED 512
#define MAX_KEY_BYTES 256
/* Of a dict that is longer, such as a state dict, only the end is looked at. */
#define MAX_ITEMS 256
#define MAX_VISITS 20000
#define MAX_SIDE_FILES 4
#define MAX_SIDE_BYTES (1 << 20)

typedef struct {
    GArray *record;
    GString *path;
    size_t visits;
    double epoch; /* What the state records, or NaN. */
} Walk;

static void recorded_clear(void *data)
{
    g_free(((Recorded *)data)->path);
}

double record_find(const GArray *record, const char *path)
{
    for (guint i = 0; i < record->len; i++)
        if (g_str_equal(g_array_index(record, Recorded, i).path, path))
            return g_array_index(record, Recorded, i).value;
    return NAN;
}

static void add(Walk *walk, const char *path, double value)
{
    if (!isnan(value) && walk->record->len < MAX_RECORDED)
        g_array_append_vals(walk->record, &(Recorded){g_strdup(path), value}, 1);
}

/* Extends the path, unless the key is not worth following. */
static bool enter(Walk *walk, const char *key, size_t parent_len)
{
    if (!key || ++walk->visits > MAX_VISITS || strlen(key) > MAX_KEY_BYTES)
        return false;
    g_string_truncate(walk->path, parent_len);
    g_string_append_printf(walk->path, "%s%s", parent_len ? "." : "", key);
    return true;
}

bool record_take(const Value *value, double *number, GError **error)
{
    g_autoptr(GError) failure = NULL;
    double found;
    if (value_number(value, &found, &failure))
        *number = isnan(found) ? INFINITY : found;
    return error_ignore_permanent(error, &failure);
}

/* A list of scores with one for each epoch so far ends with the checkpoint's own. */
static bool walk_history(Walk *walk, const Value *list, GError **error)
{
    static Pattern ending = {.source = "(?:(?<=ss)es|(?<!s)s|[-_](?:history|hist|list|log))$"};
    static Pattern history = {.source = "hist"};
    double count = (double)value_count(list), number = NAN;
    if (count != walk->epoch && count != walk->epoch + 1)
        return true;
    g_autofree char *path =
        g_regex_replace_literal(pattern_regex(&ending), walk->path->str, -1, 0, "", 0, NULL);
    if (!path || !name_direction(path) ||
        (g_str_equal(path, walk->path->str) && !pattern_matches(&history, path)))
        return true;
    if (!record_take(value_item(list, value_count(list) - 1), &number, error))
        return false;
    add(walk, path, number);
    return true;
}

static bool walk_value(Walk *walk, const Value *dict, int depth, GError **error)
{
    size_t count = value_count(dict), parent_len = walk->path->len;
    for (size_t i = count - MIN(count, MAX_ITEMS); i < count; i++) {
        /* A checkpoint may be a tuple, such as (model, optimizer, epoch). */
        g_autofree char *index =
            depth == 1 && !value_key(dict, i) ? g_strdup_printf("%zu", i) : NULL;
        const char *key = index ? index : value_text(value_key(dict, i));
        const Value *item = value_item(dict, i);
        if (!key || strchr(key, '.') || value_is(item, VALUE_BOOL) || !enter(walk, key, parent_len))
            continue;
        if (value_count(item) > 0) {
            if (!value_key(item, 0) && !walk_history(walk, item, error))
                return false;
            if (depth < MAX_DEPTH && !pattern_matches(&settings_key, key) &&
                !walk_value(walk, item, depth + 1, error))
                return false;
            continue;
        }
        /* A tensor costs a read. */
        double number = NAN;
        bool is_wanted = !value_tensor(item) || name_direction(key) ||
                         pattern_matches(&counter_key, key) ||
                         pattern_matches(&nameless_metric, key);
        if (is_wanted && !record_take(item, &number, error))
            return false;
        if (value_text(item) && pattern_matches(&counter_key, key))
            number = sidecar_number(value_text(item));
        add(walk, walk->path->str, number);
    }
    return true;
}

static bool walk_state(Walk *walk, const State *state, GError **error)
{
    const Value *metadata = state_all_metadata(state);
    for (size_t i = 0; i < MIN(value_count(metadata), MAX_ITEMS); i++) {
        const char *text = value_text(value_item(metadata, i));
        if (text && enter(walk, value_text(value_key(metadata, i)), 0))
            add(walk, walk->path->str, sidecar_number(text));
    }
    for (const char *const *path = counter_paths; *path; path++) {
        double number = NAN;
        if (!record_take(value_at(state_root(state), *path), &number, error))
            return false;
        add(walk, *path, number);
    }
    g_string_truncate(walk->path, 0);
    walk->epoch = NAN;
    return record_take(value_get(state_root(state), "epoch"), &walk->epoch, error) &&
           walk_value(walk, state_root(state), 1, error);
}

static void walk_json(Walk *walk, json_object *object, int depth)
{
    size_t parent_len = walk->path->len;
    struct json_object_iter member;
    json_object_object_foreachC(object, member)
    {
        double number;
        if (!enter(walk, member.key, parent_len))
            continue;
        if (json_number(object, member.key, &number))
            add(walk, walk->path->str, isnan(number) ? INFINITY : number);
        else if (json_object_is_type(member.val, json_type_object) && depth < MAX_DEPTH &&
                 !pattern_matches(&settings_key, member.key))
            walk_json(walk, member.val, depth + 1);
    }
}

static int by_path(const void *a, const void *b)
{
    return strcmp(a, b);
}

static bool walk_side_file(Walk *walk, Blob *file, bool is_json, GError **error)
{
    g_autoptr(GError) failure = NULL;
    /* HF Trainer's history may be long, and none of it is needed. */
    g_autoptr(json_object) root =
        is_json ? sidecar_read_json(file, "log_history", "\1", &failure) : NULL;
    g_autoptr(GHashTable) table = !is_json ? sidecar_read_yaml(file, &failure) : NULL;
    g_string_truncate(walk->path, 0);
    if (root)
        walk_json(walk, root, 1);
    g_autoptr(GList) keys = table ? g_list_sort(g_hash_table_get_keys(table), by_path) : NULL;
    for (const GList *key = keys; key; key = key->next)
        if (enter(walk, key->data, 0))
            add(walk, key->data, sidecar_number(g_hash_table_lookup(table, key->data)));
    return error_ignore_permanent(error, &failure);
}

static bool walk_side_files(Walk *walk, const Layout *layout, GError **error)
{
    int count = 0;
    for (guint i = 0; i < layout->subdirs->len; i++) {
        const Subdir *subdir = layout->subdirs->pdata[i];
        for (size_t j = 0; j < subdir->listing->count && count < MAX_SIDE_FILES; j++) {
            const Entry *entry = &subdir->listing->entries[j];
            if (entry->kind != ENTRY_FILE || !pattern_matches(&record_file_name, entry->name) ||
                (entry->size > MAX_SIDE_BYTES && file_role(entry->name) != FILE_MARKER))
                continue;
            count++;
            g_autoptr(GError) failure = NULL;
            g_autoptr(Blob) file = dir_open_blob(subdir->dir, entry, &failure);
            if (!error_ignore_permanent(error, &failure) ||
                (file && !walk_side_file(walk, file, text_has_suffix(entry->name, ".json"), error)))
                return false;
        }
    }
    return true;
}

static void *build_record(void *input, size_t *cost, GError **error)
{
    const Checkpoint *checkpoint = input;
    g_autoptr(GArray) record = g_array_new(FALSE, FALSE, sizeof(Recorded));
    g_array_set_clear_func(record, recorded_clear);
    g_autoptr(GString) path = g_string_new(NULL);
    Walk walk = {.record = record, .path = path};
    g_autoptr(GPtrArray) states = checkpoint_states(checkpoint, error);
    for (guint i = 0; states && i < states->len; i++)
        if (!walk_state(&walk, states->pdata[i], error))
            return NULL;
    if (!states || (checkpoint->layout && !walk_side_files(&walk, checkpoint->layout, error)))
        return NULL;
    if (checkpoint->record_file && !walk_side_file(&walk, checkpoint->record_file, true, error))
        return NULL;
    *cost = (size_t)(record->len + 1) * 128;
    return g_steal_pointer(&record);
}

GArray *record_get(const Checkpoint *checkpoint, GError **error)
{
    static const MemoKind kind = {
        .build = build_record, .ref = (MemoRef)g_array_ref, .unref = (GDestroyNotify)g_array_unref};
    return memo_get(&kind, checkpoint->id, (void *)checkpoint, error);
}

bool record_read(const Checkpoint *checkpoint, const char *path, double *number, GError **error)
{
    g_autoptr(GPtrArray) states = checkpoint_states(checkpoint, error);
    *number = NAN;
    for (guint i = 0; states && i < states->len && isnan(*number); i++)
        if (!record_take(value_at(state_root(states->pdata[i]), path), number, error))
            return false;
    if (!states || !isnan(*number))
        return states != NULL;
    g_autoptr(GArray) record = record_get(checkpoint, error);
    if (record)
        *number = record_find(record, path);
    return record != NULL;
}

typedef struct {
    const Checkpoint *checkpoint;
    NumberReader read;
    const char *path;
    const char *key;
} NumberQuery;

static void *build_number(void *input, G_GNUC_UNUSED size_t *cost, GError **error)
{
    const NumberQuery *query = input;
    Cache *cache = query->checkpoint->options->cache;
    GBytes *cached = cache_get_metadata(cache, query->key);
    if (cached)
        return cached;
    double number;
    if (!query->read(query->checkpoint, query->path, &number, error))
        return NULL;
    cached = g_bytes_new(&number, sizeof number);
    cache_put_metadata(cache, query->key, cached);
    return cached;
}

bool record_number(const Checkpoint *checkpoint, NumberReader read, const char *path,
                   double *number, GError **error)
{
    static const MemoKind kind = {
        .build = build_number, .ref = (MemoRef)g_bytes_ref, .unref = (GDestroyNotify)g_bytes_unref};
    g_autofree char *key = g_strconcat("number-2 ", checkpoint->id, "\n", path, NULL);
    g_autoptr(GBytes) cached =
        memo_get(&kind, key, &(NumberQuery){checkpoint, read, path, key}, error);
    if (cached)
        memcpy(number, g_bytes_get_data(cached, NULL), sizeof *number);
    return cached != NULL;
}
