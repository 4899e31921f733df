#include "checkpoint/sidecar.h"

#include "base/json_scanner.h"
#include "base/parse_limit.h"
#include "base/yaml.h"
#include "checkpoint/checkpoint.h"

#include <math.h>

#define MAX_YAML_KEYS 100000
#define MAX_LINES 1000000

static char *read_text(Blob *file, ParseSlot *slot, GError **error)
{
    if (file->size <= SIDECAR_LIMIT && !parse_slot_acquire(slot, file->size, error))
        return NULL;
    g_autoptr(GBytes) bytes = blob_read_all(file, SIDECAR_LIMIT, error);
    return bytes ? text_decode(file->name, g_bytes_get_data(bytes, NULL), file->size, error) : NULL;
}

static bool add_top_scalar(void *table, char *const *keys, int depth, const char *scalar,
                           GError **error)
{
    if (depth == 1 && scalar && *keys[0])
        g_hash_table_insert(table, g_strdup(keys[0]), g_strdup(scalar));
    return g_hash_table_size(table) <= MAX_YAML_KEYS ||
           fail(error, CKPT_ERROR_LIMIT, "has more than the limit of %d keys", MAX_YAML_KEYS);
}

GHashTable *sidecar_read_yaml(Blob *file, GError **error)
{
    g_auto(ParseSlot) slot = {.kind = PARSE_READ};
    g_autofree char *text = read_text(file, &slot, error);
    g_autoptr(GHashTable) table = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return text && yaml_walk(file->name, text, add_top_scalar, table, error)
               ? g_steal_pointer(&table)
               : NULL;
}

GStrv sidecar_read_lines(Blob *file, GError **error)
{
    g_auto(ParseSlot) slot = {.kind = PARSE_READ};
    g_autofree char *text = read_text(file, &slot, error);
    if (!text)
        return NULL;
    g_autoptr(GStrvBuilder) lines = g_strv_builder_new();
    char *rest = NULL;
    size_t count = 0;
    for (char *line = strtok_r(text, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest)) {
        if (++count > MAX_LINES)
            return fail_null(error, CKPT_ERROR_LIMIT, "%s: has more than the limit of %d lines",
                             file->name, MAX_LINES);
        if (*g_strstrip(line))
            g_strv_builder_add(lines, line);
    }
    return g_strv_builder_end(lines);
}

/* An escape could spell the word. */
static bool may_mention(const char *start, size_t len, const char *word)
{
    return memmem(start, len, word, strlen(word)) || memchr(start, '\\', len);
}

static void blank_items(Scanner *json, const char *word)
{
    bool any_kept = false;
    char *end_of_last = NULL;
    for (size_t i = 0; scanner_next(json, "[]", i); i++) {
        char *start = (char *)json->at;
        scanner_skip(json);
        bool is_kept = json->failed || may_mention(start, (size_t)(json->at - start), word);
        /* The comma before it stays only between two that do. */
        if (end_of_last && !(is_kept && any_kept))
            *end_of_last = ' ';
        if (!is_kept)
            memset(start, ' ', (size_t)(json->at - start));
        any_kept |= is_kept;
        end_of_last = (char *)json->at;
    }
}

/* Whether the text has the outline of an object. Blanks nothing if `word` is NULL. */
static bool scan_object(char *text, const char *list, const char *word)
{
    Scanner json = {.at = text, .end = text + strlen(text)};
    g_autoptr(GString) key = g_string_new(NULL);
    for (size_t i = 0; scanner_next(&json, "{}", i); i++) {
        scanner_key(&json, key);
        Scanner ahead = json;
        if (word && g_str_equal(key->str, list) && scanner_accept(&ahead, "["))
            blank_items(&json, word);
        else
            scanner_skip(&json);
    }
    return scanner_is_done(&json);
}

bool sidecar_check_json(Blob *file, GError **error)
{
    g_auto(ParseSlot) slot = {.kind = PARSE_READ};
    g_autofree char *text = read_text(file, &slot, error);
    if (!text || scan_object(text, NULL, NULL))
        return text != NULL;
    /* The full parser forgives a comment or a last comma, and says where the fault is. */
    g_autoptr(GError) failure = NULL;
    g_autoptr(json_object) root = json_parse(file->name, text, strlen(text), &failure);
    if (error_is(failure, CKPT_ERROR_LIMIT))
        return fail(error, CKPT_ERROR_FORMAT, "%s: not valid JSON", file->name);
    return root || error_propagate(error, &failure);
}

json_object *sidecar_read_json(Blob *file, const char *list, const char *word, GError **error)
{
    g_auto(ParseSlot) slot = {.kind = PARSE_READ};
    g_autofree char *text = read_text(file, &slot, error);
    if (!text)
        return NULL;
    if (scan_object(text, NULL, NULL))
        scan_object(text, list, word);
    return json_parse(file->name, text, strlen(text), error);
}

double sidecar_number(const char *text)
{
    char *end = NULL;
    double number = g_ascii_strtod(text, &end);
    return end != text && !*end ? number : NAN;
}
