#include "tree/settings/folder_settings.h"

#include "base/ini.h"
#include "base/memo.h"
#include "base/text.h"
#include "tree/settings/known_settings.h"
#include "tree/settings/values.h"

#define SIZE_LIMIT 65536
#define MAX_LAG 1000000

struct SettingsTable {
    GMutex lock;
    GHashTable *made; /* By the options above, and the file's name and text. */
};

static void options_free(void *data)
{
    TreeOptions *options = data;
    g_clear_pointer(&options->run.pattern, g_regex_unref);
    g_free(options->run.metric);
    g_free(options->run.weights_key);
    g_free(options->run.ema_key);
    g_free(options->base);
    g_ptr_array_unref(options->trainable);
    g_free(options->unusable);
    g_free(options);
}

static TreeOptions *options_copy(const TreeOptions *above)
{
    TreeOptions *options = g_memdup2(above, sizeof *above);
    options->run.pattern = above->run.pattern ? g_regex_ref(above->run.pattern) : NULL;
    options->run.metric = g_strdup(above->run.metric);
    options->run.weights_key = g_strdup(above->run.weights_key);
    options->run.ema_key = g_strdup(above->run.ema_key);
    options->base = g_strdup(above->base);
    options->trainable = g_ptr_array_new_with_free_func((GDestroyNotify)g_regex_unref);
    for (guint i = 0; i < above->trainable->len; i++)
        g_ptr_array_add(options->trainable, g_regex_ref(above->trainable->pdata[i]));
    return options;
}

SettingsTable *settings_table_new(void)
{
    SettingsTable *table = g_new(SettingsTable, 1);
    g_mutex_init(&table->lock);
    table->made = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, options_free);
    return table;
}

void settings_table_free(SettingsTable *table)
{
    g_hash_table_unref(table->made);
    g_mutex_clear(&table->lock);
    g_free(table);
}

static bool parse_text(const char *text, void *field, G_GNUC_UNUSED GError **error)
{
    g_free(*(char **)field);
    *(char **)field = g_strdup(text);
    return true;
}

static bool parse_lag(const char *text, void *field, GError **error)
{
    guint64 lag;
    if (!g_ascii_string_to_unsigned(text, 10, 0, MAX_LAG, &lag, NULL))
        return fail(error, CKPT_ERROR_USAGE, "give a number of checkpoints, such as 1");
    *(unsigned *)field = (unsigned)lag;
    return true;
}

/* Files add to each other's patterns, and together take the place of the mount's. */
static bool parse_trainable(const char *text, void *field, GError **error)
{
    TreeOptions *options = field;
    if (!options->has_folder_trainable)
        g_ptr_array_set_size(options->trainable, 0);
    options->has_folder_trainable = true;
    return option_append_regex(text, &options->trainable, error);
}

static bool apply_line(const IniLine *line, void *data, GError **error)
{
    TreeOptions *options = data;
    const struct {
        const char *name;
        bool (*parse)(const char *text, void *field, GError **error);
        void *field;
    } keys[] = {
        {"pattern", option_parse_pattern, &options->run.pattern},
        {"order", option_parse_order, &options->run.by_mtime},
        {"metric", option_parse_metric, &options->run},
        {"metric-lag", parse_lag, &options->run.metric_lag},
        {"weights-key", parse_text, &options->run.weights_key},
        {"ema-key", parse_text, &options->run.ema_key},
        {"trainable", parse_trainable, options},
        {"base", parse_text, &options->base},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        if (g_ascii_strcasecmp(line->name, keys[i].name) != 0)
            continue;
        if (!line->value || !*line->value)
            return fail(error, CKPT_ERROR_USAGE, "%s has no value; give one after =", line->name);
        if (keys[i].parse(line->value, keys[i].field, error))
            return true;
        g_prefix_error(error, "%s: ", line->name);
        return false;
    }
    return fail(error, CKPT_ERROR_USAGE,
                "'%s' cannot be set here; use pattern, order, metric, metric-lag, weights-key, "
                "ema-key, trainable or base",
                line->name);
}

static void *decode(void *input, size_t *cost, GError **error)
{
    Blob *file = input;
    g_autoptr(GBytes) bytes = blob_read_all(file, SIZE_LIMIT, error);
    if (!bytes)
        return NULL;
    size_t len = g_bytes_get_size(bytes);
    g_autofree char *text =
        text_decode(file->name, len ? g_bytes_get_data(bytes, NULL) : "", len, error);
    *cost = len;
    return text ? g_ref_string_new(text) : NULL;
}

typedef struct {
    const Overlay *folder;
    GRefString *text;
    GError *failure; /* Why there is no text, unless the store did not answer. */
} Reading;

static bool read_text(void *data, GError **error)
{
    static const MemoKind kind = {.build = decode,
                                  .ref = (MemoRef)g_ref_string_acquire,
                                  .unref = (GDestroyNotify)g_ref_string_release};
    Reading *reading = data;
    GError **failure = &reading->failure;
    FileCopy copy;
    g_autoptr(Blob) file = overlay_find_file(reading->folder, SETTINGS_NAME, &copy, failure)
                               ? dir_open_blob(copy.dir, copy.entry, failure)
                               : NULL;
    reading->text = file ? memo_get(&kind, file->id, file, failure) : NULL;
    return reading->text || error_is_permanent(*failure) || error_is(*failure, CKPT_ERROR_DENIED) ||
           error_is(*failure, CKPT_ERROR_USAGE) || error_propagate(error, failure);
}

/* Exactly one of `text` and `fault` is given. */
static const TreeOptions *derive(const TreeOptions *above, const char *name, const char *text,
                                 const char *fault)
{
    SettingsTable *table = above->settings;
    g_autoptr(GString) key = g_string_new(NULL);
    g_string_printf(key, "%p", (const void *)above);
    text_append_field(key, name);
    text_append_field(key, text);
    text_append_field(key, fault);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&table->lock);
    TreeOptions *options = g_hash_table_lookup(table->made, key->str);
    if (options)
        return options;
    options = options_copy(above);
    g_autoptr(GError) failure = NULL;
    if (text)
        ini_parse(name, text, apply_line, options, &failure);
    options->unusable = g_strdup(failure ? failure->message : fault);
    g_hash_table_insert(table->made, g_strdup(key->str), options);
    return options;
}

const TreeOptions *folder_settings(const Overlay *folder, const TreeOptions *above, GError **error)
{
    const Entry *entry = listing_find(folder->listing, SETTINGS_NAME);
    if (!entry || entry->kind == ENTRY_DIR || folder->kind != OVERLAY_MERGED || above->unusable)
        return above;
    Reading reading = {.folder = folder};
    if (!copies_try(folder->folder, read_text, &reading, error))
        return NULL;
    g_autoptr(GRefString) text = reading.text;
    g_autoptr(GError) failure = reading.failure;
    g_autofree char *name = g_strconcat(folder->choice.dir->name, "/" SETTINGS_NAME, NULL);
    g_autofree char *skipped =
        g_strconcat(name, ": its store does not answer; try again later", NULL);
    return derive(above, name, text, text ? NULL : failure ? failure->message : skipped);
}
