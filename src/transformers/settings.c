#include "transformers/settings.h"

#include "base/json.h"
#include "base/text.h"
#include "base/yaml.h"
#include "checkpoint/sidecar.h"
#include "pickle/graph.h"

#include <inttypes.h>
#include <math.h>

#define MAX_FILE_BYTES ((size_t)4 << 20)
#define MAX_KEPT_DEPTH 2 /* As in rope_parameters.rope_theta. */
#define MAX_NAME_BYTES 256
#define MAX_SETTINGS 100000

Settings *settings_new(const char *name)
{
    Settings *settings = g_new(Settings, 1);
    *settings =
        (Settings){g_strdup(name), g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    return settings;
}

void settings_free(Settings *settings)
{
    if (!settings)
        return;
    g_free(settings->name);
    g_hash_table_unref(settings->values);
    g_free(settings);
}

/* Takes over the text. */
static void put(Settings *settings, const char *name, char *text)
{
    if (text && strlen(name) <= MAX_NAME_BYTES &&
        g_hash_table_size(settings->values) < MAX_SETTINGS)
        g_hash_table_insert(settings->values, g_strdup(name), text);
    else
        g_free(text);
}

static char *spell(const Value *value)
{
    char number[G_ASCII_DTOSTR_BUF_SIZE];
    switch (value->kind) {
    case VALUE_NONE:
        return NULL;
    case VALUE_BOOL:
        return g_strdup(value->integer ? "true" : "false");
    case VALUE_INT:
        return g_strdup_printf("%" PRId64, value->integer);
    case VALUE_FLOAT:
        return g_strdup(g_ascii_dtostr(number, sizeof number, value->real));
    case VALUE_GLOBAL:
        return g_strdup(value_global_name(value));
    default:
        return g_strndup(value_text(value) ? value_text(value) : "{}", MAX_NAME_BYTES);
    }
}

void settings_add_value(Settings *settings, const Value *value)
{
    const Value *dict = value_is(value, VALUE_OBJECT) ? value->object->state : value;
    for (size_t i = 0; i < MAX_SETTINGS && value_key(dict, i); i++)
        if (value_text(value_key(dict, i)))
            put(settings, value_text(value_key(dict, i)), spell(value_item(dict, i)));
}

static char *spell_json(json_object *item)
{
    if (!json_object_is_type(item, json_type_array))
        return g_strdup(json_object_is_type(item, json_type_object) ? "{}"
                                                                    : json_object_get_string(item));
    GString *list = g_string_new(NULL);
    for (size_t i = 0; i < json_object_array_length(item); i++)
        g_string_append_printf(list, "%s ",
                               json_object_to_json_string(json_object_array_get_idx(item, i)));
    return g_string_free(list, false);
}

static void add_json(Settings *settings, json_object *object, const char *prefix, int depth)
{
    json_object_object_foreach (object, key, item) {
        g_autofree char *name = g_strconcat(prefix, key, NULL);
        put(settings, name, spell_json(item));
        if (json_object_is_type(item, json_type_object) && depth < MAX_KEPT_DEPTH &&
            strlen(name) < MAX_NAME_BYTES) {
            g_autofree char *inner = g_strconcat(name, ".", NULL);
            add_json(settings, item, inner, depth + 1);
        }
    }
}

typedef struct {
    Settings *settings;
    const char *section;
} YamlSection;

static bool add_yaml(void *data, char *const *keys, int depth, const char *scalar,
                     G_GNUC_UNUSED GError **error)
{
    static Pattern null = {.source = "^(?:null|~|)$"};
    const YamlSection *yaml = data;
    int first = yaml->section ? 1 : 0;
    if (depth <= first || depth > first + MAX_KEPT_DEPTH ||
        (yaml->section && !g_str_equal(keys[0], yaml->section)) ||
        strnlen(keys[first], MAX_NAME_BYTES + 1) > MAX_NAME_BYTES)
        return true;
    g_autofree char *name =
        g_strjoin(".", keys[first], depth - 1 > first ? keys[depth - 1] : NULL, NULL);
    if (!scalar || !pattern_matches(&null, scalar))
        put(yaml->settings, name, g_strdup(scalar ? scalar : "{}"));
    return true;
}

bool settings_add_file(Settings *settings, Blob *file, const char *section, GError **error)
{
    if (text_has_suffix(file->name, ".json")) {
        g_autoptr(json_object) root = json_read(file, MAX_FILE_BYTES, error);
        json_object *object = section ? json_member(root, section, json_type_object) : root;
        if (object)
            add_json(settings, object, "", 1);
        return root != NULL;
    }
    g_autoptr(GBytes) bytes = blob_read_all(file, MAX_FILE_BYTES, error);
    g_autofree char *text =
        bytes ? text_decode(file->name, g_bytes_get_data(bytes, NULL), file->size, error) : NULL;
    return text && yaml_walk(file->name, text, add_yaml, &(YamlSection){settings, section}, error);
}

const char *settings_text(const Settings *settings, const char *name)
{
    return settings ? g_hash_table_lookup(settings->values, name) : NULL;
}

double settings_number(const Settings *settings, const char *name)
{
    const char *text = settings_text(settings, name);
    return text ? sidecar_number(text) : NAN;
}

bool settings_is_true(const Settings *settings, const char *name)
{
    const char *text = settings_text(settings, name);
    return text && g_ascii_strcasecmp(text, "true") == 0;
}
