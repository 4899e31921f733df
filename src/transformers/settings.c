#include "transformers/settings.h"

#include "base/json.h"
#include "base/text.h"
#include "checkpoint/sidecar.h"
#include "pickle/graph.h"

#include <inttypes.h>
#include <math.h>
#include <yaml.h>

#define MAX_FILE_BYTES ((size_t)4 << 20)
#define MAX_DEPTH 64
#define MAX_KEPT_DEPTH 2 /* As in rope_parameters.rope_theta. */
#define MAX_NAME_BYTES 256
#define MAX_SETTINGS 100000

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_parser_t, yaml_parser_delete)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_event_t, yaml_event_delete)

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

/* One open mapping or sequence. */
typedef struct {
    bool is_mapping, at_value;
    char key[MAX_NAME_BYTES];
} Level;

static char *spell_yaml(const yaml_event_t *event)
{
    static Pattern null = {.source = "^(?:null|~|)$"};
    if (event->type != YAML_SCALAR_EVENT)
        return g_strdup("{}");
    const char *text = (const char *)event->data.scalar.value;
    return pattern_matches(&null, text) ? NULL : g_strdup(text);
}

/* For a key or a value that starts within levels[depth - 1]. */
static void add_yaml_node(Settings *settings, const char *section, Level *levels, int depth,
                          const yaml_event_t *event)
{
    Level *level = &levels[depth - 1];
    if (!level->is_mapping)
        return;
    level->at_value = !level->at_value;
    if (level->at_value) {
        g_strlcpy(level->key,
                  event->type == YAML_SCALAR_EVENT ? (const char *)event->data.scalar.value : "",
                  sizeof level->key);
        return;
    }
    int first = section ? 1 : 0;
    if (depth <= first || depth > first + MAX_KEPT_DEPTH ||
        (section && !g_str_equal(levels[0].key, section)))
        return;
    g_autofree char *name =
        g_strjoin(".", levels[first].key, depth - 1 > first ? level->key : NULL, NULL);
    put(settings, name, spell_yaml(event));
}

static bool add_yaml(Settings *settings, const char *name, const char *text, const char *section,
                     GError **error)
{
    g_auto(yaml_parser_t) parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
    g_autofree Level *levels = g_new(Level, MAX_DEPTH);
    for (int depth = 0; depth < MAX_DEPTH;) {
        g_auto(yaml_event_t) event;
        if (!yaml_parser_parse(&parser, &event))
            break;
        if (event.type == YAML_STREAM_END_EVENT)
            return true;
        bool is_mapping = event.type == YAML_MAPPING_START_EVENT;
        bool opens = is_mapping || event.type == YAML_SEQUENCE_START_EVENT;
        if (depth > 0 &&
            (opens || event.type == YAML_SCALAR_EVENT || event.type == YAML_ALIAS_EVENT))
            add_yaml_node(settings, section, levels, depth, &event);
        if (opens)
            levels[depth++] = (Level){.is_mapping = is_mapping};
        depth -= event.type == YAML_MAPPING_END_EVENT || event.type == YAML_SEQUENCE_END_EVENT;
    }
    return fail(error, CKPT_ERROR_FORMAT, "%s: not valid YAML (%s on line %zu); copy it again",
                name, parser.problem ? parser.problem : "nested too deeply", parser.mark.line + 1);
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
    return text && add_yaml(settings, file->name, text, section, error);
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
