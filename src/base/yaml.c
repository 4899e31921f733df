#include "base/yaml.h"

#include <yaml.h>

#define MAX_DEPTH 64

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_parser_t, yaml_parser_delete)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(yaml_event_t, yaml_event_delete)

bool yaml_walk(const char *name, const char *text, YamlVisit visit, void *data, GError **error)
{
    g_auto(yaml_parser_t) parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
    /* For each mapping or sequence that is open. */
    g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
    enum { NEXT_ITEM, NEXT_KEY, NEXT_VALUE } next[MAX_DEPTH + 1] = {NEXT_ITEM};
    for (int depth = 0; depth < MAX_DEPTH; depth = (int)keys->len) {
        g_auto(yaml_event_t) event;
        if (!yaml_parser_parse(&parser, &event))
            break;
        if (event.type == YAML_STREAM_END_EVENT)
            return true;
        const char *scalar =
            event.type == YAML_SCALAR_EVENT ? (const char *)event.data.scalar.value : NULL;
        if (event.type == YAML_MAPPING_END_EVENT || event.type == YAML_SEQUENCE_END_EVENT) {
            g_ptr_array_set_size(keys, depth - 1);
        } else if (next[depth] == NEXT_KEY) {
            g_ptr_array_set_size(keys, depth - 1);
            g_ptr_array_add(keys, g_strdup(scalar ? scalar : ""));
            next[depth] = NEXT_VALUE;
        } else if (next[depth] == NEXT_VALUE) {
            if (!visit(data, (char **)keys->pdata, depth, scalar, error)) {
                g_prefix_error(error, "%s: ", name);
                return false;
            }
            next[depth] = NEXT_KEY;
        }
        if (event.type == YAML_MAPPING_START_EVENT || event.type == YAML_SEQUENCE_START_EVENT) {
            g_ptr_array_add(keys, g_strdup(""));
            next[depth + 1] = event.type == YAML_MAPPING_START_EVENT ? NEXT_KEY : NEXT_ITEM;
        }
    }
    return fail(error, CKPT_ERROR_FORMAT, "%s: not valid YAML (%s on line %zu); copy it again",
                name, parser.problem ? parser.problem : "nested too deeply", parser.mark.line + 1);
}
