/*
 *   KEY/.zarray     {"shape": [4, 8], "chunks": [2, 8], "dtype": "<f4", "compressor": {"id":
 * "zstd"}, "order": "C", "filters": null, "fill_value": null, "dimension_separator": "."}
 *   KEY/zarr.json   {"shape": [4, 8], "chunk_grid": {"configuration": {"chunk_shape": [2, 8]}},
 *                    "data_type": "float32", "fill_value": 0, "codecs": [{"name": "bytes"}, ...],
 *                    "chunk_key_encoding": {"name": "default"}}
 */
#include "base/json.h"
#include "format/arrays/numpy_dtype.h"
#include "shards/orbax/zarr.h"

#define MAX_DESCRIPTION_BYTES ((size_t)1 << 20)
#define MAX_CHUNKS 100000
#define REMEDY "; save it with Orbax's default settings"

static bool is_text(json_object *object, const char *key, const char *text)
{
    return g_strcmp0(json_text(object, key), text) == 0;
}

static json_object *configuration(json_object *object)
{
    return json_member(object, "configuration", json_type_object);
}

static size_t length(json_object *list)
{
    return list ? json_object_array_length(list) : 0;
}

static json_object *item(json_object *list, size_t index)
{
    return index < length(list) ? json_object_array_get_idx(list, index) : NULL;
}

static bool read_shape(json_object *object, const char *key, Shape *shape)
{
    json_object *list = json_member(object, key, json_type_array);
    if (!list || length(list) > LIMIT_RANK)
        return false;
    shape->rank = length(list);
    for (unsigned i = 0; i < shape->rank; i++) {
        if (!json_object_is_type(item(list, i), json_type_int))
            return false;
        shape->sizes[i] = (uint64_t)json_object_get_int64(item(list, i));
    }
    return shape_count(shape->sizes, shape->rank, &shape->count);
}

static const char *blame(ZarrArray *array, json_object *found, const char *reason)
{
    g_strlcpy(array->found, json_object_to_json_string_ext(found, JSON_C_TO_STRING_PLAIN),
              sizeof array->found);
    return reason;
}

static const char *read_dtype(json_object *root, const char *key, ZarrArray *array)
{
    array->dtype = numpy_dtype_parse(json_text(root, key));
    json_object *fill = json_object_object_get(root, "fill_value");
    double number = 1;
    json_number(root, "fill_value", &number);
    array->fills_zeros =
        !fill || number == 0 ||
        (json_object_is_type(fill, json_type_boolean) && !json_object_get_boolean(fill));
    return array->dtype == DTYPE_UNKNOWN
               ? blame(array, json_object_object_get(root, key),
                       numpy_dtype_unsupported_reason(json_text(root, key)))
               : NULL;
}

static const char *describe_version_2(json_object *root, ZarrArray *array)
{
    json_object *compressor = json_object_object_get(root, "compressor");
    array->is_compressed = compressor != NULL;
    array->separator = is_text(root, "dimension_separator", "/") ? '/' : '.';
    if (compressor && !is_text(compressor, "id", "zstd"))
        return blame(array, json_object_object_get(compressor, "id"),
                     "is compressed with another codec than zstd" REMEDY);
    if (length(json_member(root, "filters", json_type_array)) > 0)
        return blame(array, json_object_object_get(root, "filters"),
                     "is stored through a zarr filter" REMEDY);
    if (!is_text(root, "order", "C"))
        return "is stored in Fortran order" REMEDY;
    return read_dtype(root, "dtype", array);
}

static bool is_little_endian_bytes(json_object *codec)
{
    return is_text(codec, "name", "bytes") && !is_text(configuration(codec), "endian", "big");
}

static const char *describe_version_3(json_object *root, ZarrArray *array)
{
    json_object *codecs = json_member(root, "codecs", json_type_array);
    json_object *keys = json_member(root, "chunk_key_encoding", json_type_object);
    array->separator = is_text(configuration(keys), "separator", ".") ? '.' : '/';
    if (!is_text(keys, "name", "default") ||
        length(json_member(root, "storage_transformers", json_type_array)) > 0)
        return "has its chunks under unusual keys" REMEDY;
    array->has_inner = length(codecs) == 1 && is_text(item(codecs, 0), "name", "sharding_indexed");
    if (array->has_inner) {
        json_object *sharding = configuration(item(codecs, 0));
        json_object *index = json_member(sharding, "index_codecs", json_type_array);
        if (!read_shape(sharding, "chunk_shape", &array->inner) || length(index) != 2 ||
            !is_little_endian_bytes(item(index, 0)) || !is_text(item(index, 1), "name", "crc32c") ||
            is_text(sharding, "index_location", "start"))
            return "has an unusual index of inner chunks" REMEDY;
        codecs = json_member(sharding, "codecs", json_type_array);
    }
    array->is_compressed = is_text(item(codecs, 1), "name", "zstd");
    size_t known = is_little_endian_bytes(item(codecs, 0)) ? 1 + array->is_compressed : 0;
    if (known == 0 || length(codecs) > known)
        return blame(array, json_object_object_get(item(codecs, known), "name"),
                     "is stored through another codec than zstd" REMEDY);
    return read_dtype(root, "data_type", array);
}

/* Whether the chunks have the array's rank, and inner ones fill them. */
static bool chunks_fit(const ZarrArray *array)
{
    const Shape *inner = array->has_inner ? &array->inner : &array->chunk;
    bool fits = array->chunk.rank == array->shape.rank && inner->rank == array->shape.rank &&
                array->chunk.count > 0 && inner->count > 0;
    for (unsigned i = 0; fits && i < inner->rank; i++)
        fits = array->chunk.sizes[i] % inner->sizes[i] == 0;
    return fits;
}

uint64_t zarr_count_chunks(const ZarrArray *array)
{
    const Shape *smallest = array->has_inner ? &array->inner : &array->chunk;
    uint64_t count = 1;
    for (unsigned i = 0; i < array->shape.rank; i++)
        count *= (array->shape.sizes[i] + smallest->sizes[i] - 1) / smallest->sizes[i];
    return count;
}

bool zarr_describe(const KeyStore *store, const char *key, bool is_version_3, ZarrArray *array,
                   GError **error)
{
    g_autofree char *path = g_strconcat(key, is_version_3 ? "/zarr.json" : "/.zarray", NULL);
    g_autoptr(Blob) file = key_store_open(store, path, error);
    g_autoptr(json_object) root = file ? json_read(file, MAX_DESCRIPTION_BYTES, error) : NULL;
    if (!root)
        return false;
    *array = (ZarrArray){.is_version_3 = is_version_3};
    array->unsupported_reason =
        (is_version_3 ? describe_version_3 : describe_version_2)(root, array);
    if (array->unsupported_reason)
        return true;
    json_object *grid = configuration(json_member(root, "chunk_grid", json_type_object));
    if (!read_shape(root, "shape", &array->shape) ||
        !read_shape(is_version_3 ? grid : root, is_version_3 ? "chunk_shape" : "chunks",
                    &array->chunk) ||
        !chunks_fit(array))
        return fail(error, CKPT_ERROR_FORMAT,
                    "%s: its shape and chunks do not fit each other or the limits; save it again",
                    file->name);
    if (zarr_count_chunks(array) > MAX_CHUNKS ||
        (array->has_inner && array->chunk.count / array->inner.count > MAX_CHUNKS))
        return fail(error, CKPT_ERROR_LIMIT,
                    "%s: has more than the limit of %d chunks; save it in larger ones", file->name,
                    MAX_CHUNKS);
    return true;
}
