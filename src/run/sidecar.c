#include "run/sidecar.h"

#include "run/checkpoint.h"

#include <math.h>
#include <yaml.h>

#define MAX_YAML_DEPTH 64

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_parser_t, yaml_parser_delete)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_event_t, yaml_event_delete)

static char *read_text(Blob *file, GError **error)
{
    g_autoptr(GBytes) bytes = blob_read_all(file, SIDECAR_LIMIT, error);
    return bytes ? text_decode(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)) : NULL;
}

GHashTable *sidecar_read_yaml(Blob *file, GError **error)
{
    g_autofree char *text = read_text(file, error);
    if (!text)
        return NULL;
    g_auto(yaml_parser_t) parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));

    g_autoptr(GHashTable) table = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autofree char *key = NULL;
    bool at_value = false;
    for (int depth = 0; depth < MAX_YAML_DEPTH;) {
        g_auto(yaml_event_t) event;
        if (!yaml_parser_parse(&parser, &event))
            break;
        if (event.type == YAML_STREAM_END_EVENT)
            return g_steal_pointer(&table);
        bool opens =
            event.type == YAML_MAPPING_START_EVENT || event.type == YAML_SEQUENCE_START_EVENT;
        bool closes = event.type == YAML_MAPPING_END_EVENT || event.type == YAML_SEQUENCE_END_EVENT;
        depth += opens - closes;
        if (depth != 1 || opens)
            continue;
        /* A whole key or value has gone by. */
        char *scalar =
            event.type == YAML_SCALAR_EVENT ? g_strdup((char *)event.data.scalar.value) : NULL;
        if (at_value && key && scalar)
            g_hash_table_insert(table, g_steal_pointer(&key), g_steal_pointer(&scalar));
        g_free(key);
        key = scalar;
        at_value = !at_value;
    }
    return fail_null(error, CKPT_ERROR_FORMAT, "%s: not valid YAML (%s on line %zu)", file->name,
                     parser.problem ? parser.problem : "nested too deeply", parser.mark.line + 1);
}

GStrv sidecar_read_lines(Blob *file, GError **error)
{
    g_autofree char *text = read_text(file, error);
    if (!text)
        return NULL;
    g_autoptr(GStrvBuilder) lines = g_strv_builder_new();
    char *rest = NULL;
    for (char *line = strtok_r(text, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest))
        if (*g_strstrip(line))
            g_strv_builder_add(lines, line);
    return g_strv_builder_end(lines);
}

double sidecar_number(const char *text)
{
    char *end = NULL;
    double number = g_ascii_strtod(text, &end);
    return end != text && !*end ? number : NAN;
}
