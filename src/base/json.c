#include "base/json.h"

#include "base/text.h"

#include <math.h>

#define MAX_DEPTH 128
/* Roughly what json-c takes for each, whatever its text, and the most that a document may take. */
#define OBJECT_COST 800
#define ARRAY_COST 350
#define ITEM_COST 100
#define MAX_COST ((size_t)160 << 20)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_tokener, json_tokener_free)

static size_t estimate_cost(const char *text)
{
    size_t cost = 0;
    for (; *text; text++)
        cost += *text == '{'   ? OBJECT_COST
                : *text == '[' ? ARRAY_COST
                : *text == ',' ? ITEM_COST
                               : 0;
    return cost;
}

json_object *json_parse(const char *name, const void *bytes, size_t len, GError **error)
{
    g_autofree char *text = text_decode(name, bytes, len, error);
    if (!text)
        return NULL;
    if (estimate_cost(text) > MAX_COST)
        return fail_null(
            error, CKPT_ERROR_LIMIT,
            "%s: holds so many values that they would take more than the limit of %zu MiB", name,
            MAX_COST >> 20);
    g_autoptr(json_tokener) tokener = json_tokener_new_ex(MAX_DEPTH);
    g_autoptr(json_object) root = json_tokener_parse_ex(tokener, text, -1);
    enum json_tokener_error status = json_tokener_get_error(tokener);
    size_t end = json_tokener_get_parse_end(tokener);
    if (status != json_tokener_success)
        return fail_null(error, CKPT_ERROR_FORMAT, "%s: not valid JSON (%s at byte %zu)", name,
                         json_tokener_error_desc(status), end);
    if (!json_object_is_type(root, json_type_object))
        return fail_null(error, CKPT_ERROR_FORMAT, "%s: not a JSON object", name);
    if (end < strlen(text))
        return fail_null(error, CKPT_ERROR_FORMAT, "%s: text follows the JSON at byte %zu", name,
                         end);
    return g_steal_pointer(&root);
}

json_object *json_read(Blob *blob, size_t limit, GError **error)
{
    g_autoptr(GBytes) bytes = blob_read_all(blob, limit, error);
    if (!bytes)
        return NULL;
    return json_parse(blob->name, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), error);
}

json_object *json_member(json_object *object, const char *key, json_type type)
{
    json_object *member = NULL;
    json_object_object_get_ex(object, key, &member);
    return json_object_is_type(member, type) ? member : NULL;
}

const char *json_text(json_object *object, const char *key)
{
    return json_object_get_string(json_member(object, key, json_type_string));
}

bool json_number(json_object *object, const char *key, double *number)
{
    json_object *member = json_member(object, key, json_type_double);
    if (!member)
        member = json_member(object, key, json_type_int);
    if (member)
        *number = json_object_get_double(member);
    return member != NULL;
}

json_object *json_new_text(const char *text)
{
    if (!text)
        return NULL;
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_object_new_string(valid);
}

void json_set_text(json_object *object, const char *key, const char *text)
{
    json_object_object_add(object, key, json_new_text(text));
}

void json_set_number(json_object *object, const char *key, double number)
{
    json_object *member = NULL;
    if (isfinite(number)) {
        char text[G_ASCII_DTOSTR_BUF_SIZE];
        if (g_ascii_strtod(g_ascii_formatd(text, sizeof text, "%.15g", number), NULL) != number)
            g_ascii_dtostr(text, sizeof text, number);
        member = json_object_new_double_s(number, text);
    }
    json_object_object_add(object, key, member);
}

GBytes *json_print(json_object *object)
{
    int flags = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    char *text = g_strconcat(json_object_to_json_string_ext(object, flags), "\n", NULL);
    return g_bytes_new_take(text, strlen(text));
}
