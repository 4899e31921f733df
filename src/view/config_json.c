/*
 * config.json. from_pretrained() casts the weights to the type that it names, so it must name the
 * view's. Only that word is replaced: order, spacing and the spelling of numbers stay as they are.
 */
#include "base/json_scanner.h"
#include "view/view.h"

#define MAX_CONFIG_BYTES ((size_t)16 << 20)
#define MAX_NESTING 8
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct {
    Scanner json;
    const char *dtype;
    GString *out;
    const char *copied; /* How much of the input is in `out`. */
} Rewriter;

static bool starts_with(Scanner json, const char *word)
{
    return scanner_accept(&json, word);
}

static void replace_dtype(Rewriter *rewriter)
{
    const char *quote =
        memchr(rewriter->json.at, '"', (size_t)(rewriter->json.end - rewriter->json.at));
    g_autoptr(GString) old = g_string_new(NULL);
    scanner_string(&rewriter->json, old);
    g_string_append_len(rewriter->out, rewriter->copied, quote - rewriter->copied);
    g_string_append_printf(rewriter->out, "\"%s\"", rewriter->dtype);
    rewriter->copied = rewriter->json.at;
}

/* A model of several parts has a configuration for each, such as `text_config`. */
static bool names_a_part(const char *key)
{
    return g_str_has_suffix(key, "_config") && !strstr(key, "quantization");
}

static void rewrite_object(Rewriter *rewriter, unsigned depth)
{
    Scanner *json = &rewriter->json;
    g_autoptr(GString) key = g_string_new(NULL);
    for (size_t i = 0; scanner_next(json, "{}", i); i++) {
        scanner_key(json, key);
        bool is_dtype = g_str_equal(key->str, "dtype") || g_str_equal(key->str, "torch_dtype");
        if (is_dtype && starts_with(*json, "\""))
            replace_dtype(rewriter);
        else if (depth < MAX_NESTING && names_a_part(key->str) && starts_with(*json, "{"))
            rewrite_object(rewriter, depth + 1);
        else
            scanner_skip(json);
    }
}

Blob *view_config(const View *view, Blob *stored, GError **error)
{
    if (view->dtype == DTYPE_UNKNOWN || stored->size == 0)
        return blob_ref(stored);
    g_autoptr(GBytes) bytes = blob_read_all(stored, MAX_CONFIG_BYTES, error);
    if (!bytes)
        return NULL;
    const char *text = g_bytes_get_data(bytes, NULL);
    g_autoptr(GString) out = g_string_new(NULL);
    Rewriter rewriter = {.json = {.at = text, .end = text + stored->size},
                         .dtype = dtype_info(view->dtype)->torch,
                         .out = out,
                         .copied = text};
    scanner_accept(&rewriter.json, BYTE_ORDER_MARK);
    rewrite_object(&rewriter, 0);
    /* What is not JSON names no type to any loader. */
    if (!scanner_is_done(&rewriter.json) || out->len == 0)
        return blob_ref(stored);
    g_string_append_len(out, rewriter.copied, rewriter.json.end - rewriter.copied);
    g_autoptr(GBytes) rewritten = g_string_free_to_bytes(g_steal_pointer(&out));
    return blob_from_bytes(rewritten, stored->name);
}
