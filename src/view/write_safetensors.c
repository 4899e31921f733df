/* model.safetensors. The format is sketched in format/safetensors.c. */
#include "base/text.h"
#include "tensor/limits.h"
#include "view/compose.h"

#include <inttypes.h>

#define HEADER_ALIGNMENT 64
#define WIDEST 8

/*
 * The format allows no padding between tensors. One whose size is a multiple of the widest type
 * cannot misalign the next, so those come first, in the order of the source, which keeps a
 * sequential reader sequential. The few others follow, wider types first.
 */
static unsigned alignment_of(const Tensor *tensor)
{
    return tensor->storage->size % WIDEST == 0 ? WIDEST : dtype_info(tensor->dtype)->size;
}

static void append_name(GString *header, const char *name)
{
    g_string_append_c(header, '"');
    for (; *name; name++) {
        if (*name == '"' || *name == '\\' || g_ascii_iscntrl(*name))
            g_string_append_printf(header, "\\u%04x", *name);
        else
            g_string_append_c(header, *name);
    }
    g_string_append_c(header, '"');
}

static void append_pair(GString *json, const char *key, const char *text)
{
    g_string_append_c(json, json->len ? ',' : '{');
    append_name(json, key);
    g_string_append_c(json, ':');
    append_name(json, text);
}

char *write_metadata(const Value *stored, size_t joined, json_object *settings)
{
    /* Digests of the stored bytes, and where a rank's slices lay. */
    static Pattern outdated = {.source = "^sshs_\\w*hash$|^modelspec\\.hash_|^DCP_"};
    GString *json = g_string_new(NULL);
    if (!value_get(stored, "format"))
        append_pair(json, "format", "pt");
    for (size_t i = 0; i < value_count(stored); i++) {
        const char *key = value_key(stored, i)->text, *text = value_item(stored, i)->text;
        g_autofree char *rank = NULL;
        guint64 old = 0;
        if (g_str_equal(key, "ss_network_dim") &&
            g_ascii_string_to_unsigned(text, 10, 1, G_MAXINT, &old, NULL))
            text = rank = g_strdup_printf("%" PRIu64, old * joined);
        else if (settings && g_str_equal(key, ADAPTER_HEADER))
            text = json_object_to_json_string_ext(settings, JSON_C_TO_STRING_NOSLASHESCAPE);
        if (!pattern_matches(&outdated, key))
            append_pair(json, key, text);
    }
    return g_string_free(g_string_append_c(json, '}'), false);
}

static bool append_entry(GString *header, const Weight *entry, uint64_t offset, const char *file,
                         GError **error)
{
    const Tensor *tensor = entry->tensor;
    const DtypeInfo *info = dtype_info(tensor->dtype);
    bool is_packed = info->class == DTYPE_PACKED;
    if (!info->safetensors || (is_packed && tensor->rank == 0) ||
        g_str_equal(entry->name, "__metadata__"))
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: safetensors cannot hold the %s tensor '%s'; load checkpoint.pt instead",
                    file, info->torch, entry->name);
    g_string_append_c(header, ',');
    append_name(header, entry->name);
    uint64_t sizes[LIMIT_RANK];
    for (unsigned axis = 0; axis < tensor->rank; axis++)
        sizes[axis] = tensor->shape[axis] * (is_packed && axis + 1 == tensor->rank ? 2 : 1);
    g_autofree char *shape = tensor_shape_text(&(Tensor){.rank = tensor->rank, .shape = sizes});
    g_string_append_printf(
        header, ":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}",
        info->safetensors, shape, offset, offset + tensor->storage->size);
    return header->len <= LIMIT_HEADER_BYTES ||
           fail(error, CKPT_ERROR_LIMIT, "%s: its header would be larger than the limit of %d MiB",
                file, LIMIT_HEADER_BYTES >> 20);
}

Blob *write_safetensors(const View *view, const char *name, const char *id, GError **error)
{
    uint64_t header_len = 0, offset = 0;
    g_autoptr(GString) header = g_string_new_len((const char *)&header_len, sizeof header_len);
    g_string_append_printf(header, "{\"__metadata__\":%s", view->metadata);
    g_autoptr(GPtrArray) parts = blob_array_new();
    for (unsigned width = WIDEST; width > 0; width /= 2) {
        WEIGHTS_FOR_EACH (weight, view->weights) {
            const Tensor *tensor = weight->tensor;
            if (alignment_of(tensor) != width)
                continue;
            if (!append_entry(header, weight, offset, name, error))
                return NULL;
            g_ptr_array_add(parts, blob_ref(tensor->storage->bytes));
            offset += tensor->storage->size;
        }
    }
    g_string_append_c(header, '}');
    while (header->len % HEADER_ALIGNMENT != 0)
        g_string_append_c(header, ' ');
    header_len = header->len - sizeof header_len;
    memcpy(header->str, &header_len, sizeof header_len);
    g_autoptr(GBytes) bytes = g_string_free_to_bytes(g_steal_pointer(&header));
    g_ptr_array_insert(parts, 0, blob_from_bytes(bytes, name));
    return blob_concat(parts, name, id);
}
