#include "format/twins.h"

#include "archive/zip_read.h"

/* A twin with more blobs than this share of its tensors would save little. */
#define TENSORS_PER_FILE 8

struct Original {
    GPtrArray *sets;
    GHashTable *numbers; /* Tensor -> its number, from 1. Tied ones have one. */
};

typedef struct {
    uint64_t offset; /* Of the tensor in its file; or of the header of the zip member that it is. */
    uint32_t crc;
    uint16_t name_len; /* 0 unless it is such a member. */
    uint16_t file;     /* From 1; 0 while the place is not known. */
} TwinPlace;

typedef struct {
    Blob *blob;
    uint64_t directory_offset; /* If it is a zip. */
} File;

struct Twin {
    Original *original;
    GArray *files;
    TwinPlace *places;
};

Original *original_new(GPtrArray *sets)
{
    Original *original = g_atomic_rc_box_new(Original);
    *original = (Original){g_ptr_array_ref(sets), g_hash_table_new(tensor_hash, tensor_is_tied)};
    GHashTable *numbers = original->numbers;
    for (guint i = 0; i < sets->len; i++)
        WEIGHTS_FOR_EACH (weight, (const Weights *)sets->pdata[i])
            if (!g_hash_table_contains(numbers, weight->tensor))
                g_hash_table_insert(numbers, (void *)weight->tensor,
                                    GUINT_TO_POINTER(g_hash_table_size(numbers) + 1));
    return original;
}

static void original_clear(void *data)
{
    g_hash_table_unref(((Original *)data)->numbers);
    g_ptr_array_unref(((Original *)data)->sets);
}

void original_unref(Original *original)
{
    g_atomic_rc_box_release_full(original, original_clear);
}

static TwinPlace *place_of(const Twin *twin, const Tensor *like)
{
    guint number = GPOINTER_TO_UINT(g_hash_table_lookup(twin->original->numbers, like));
    g_assert(number > 0);
    return &twin->places[number - 1];
}

static uint64_t size_of(const Tensor *tensor)
{
    return tensor_count(tensor) * dtype_info(tensor->dtype)->size;
}

static bool are_alike(const Tensor *one, const Tensor *other)
{
    Tensor moved = *other;
    moved.storage = one->storage;
    moved.start = one->start;
    return tensor_is_tied(one, &moved);
}

/* `numbers` maps blobs to their numbers among the twin's files. */
static bool add_tensor(Twin *twin, GHashTable *numbers, const Tensor *like, const Tensor *tensor)
{
    Blob *bytes = tensor->storage->bytes;
    ZipPlace member;
    /* A storage that several tensors are cut from is kept, so that its checksum is still checked.
     */
    bool is_member = tensor->start == 0 && size_of(tensor) == bytes->size &&
                     zip_find_place(bytes, &member) && member.name_len > 0;
    File file = is_member ? (File){member.file, member.directory_offset} : (File){bytes, 0};
    guint number = GPOINTER_TO_UINT(g_hash_table_lookup(numbers, file.blob));
    if (number == 0) {
        blob_ref(file.blob);
        number = g_array_append_val(twin->files, file)->len;
        g_hash_table_insert(numbers, file.blob, GUINT_TO_POINTER(number));
    }
    if (number >
        MIN(g_hash_table_size(twin->original->numbers) / TENSORS_PER_FILE + 1, G_MAXUINT16))
        return false;
    TwinPlace place = is_member
                          ? (TwinPlace){member.header_offset, member.crc, member.name_len, number}
                          : (TwinPlace){.offset = tensor->start, .file = number};
    TwinPlace *slot = place_of(twin, like);
    if (slot->file)
        return slot->file == place.file && slot->offset == place.offset;
    *slot = place;
    return true;
}

static bool add_set(Twin *twin, GHashTable *numbers, const Weights *like, const Weights *set)
{
    if (set->items->len != like->items->len || !g_str_equal(set->path, like->path) ||
        !set->place != !like->place)
        return false;
    for (guint i = 0; i < set->items->len; i++) {
        const Weight *one = weights_at(like, i), *other = weights_at(set, i);
        if (!g_str_equal(one->name, other->name) || !are_alike(one->tensor, other->tensor) ||
            !add_tensor(twin, numbers, one->tensor, other->tensor))
            return false;
    }
    return true;
}

Twin *twin_new(Original *original, const GPtrArray *sets)
{
    Twin *twin = g_atomic_rc_box_new(Twin);
    *twin = (Twin){g_atomic_rc_box_acquire(original), g_array_new(false, false, sizeof(File)),
                   g_new0(TwinPlace, g_hash_table_size(original->numbers) + 1)};
    g_autoptr(GHashTable) numbers = g_hash_table_new(NULL, NULL);
    bool fits = sets->len == original->sets->len;
    for (guint i = 0; fits && i < sets->len; i++)
        fits = add_set(twin, numbers, original->sets->pdata[i], sets->pdata[i]);
    if (fits)
        return twin;
    twin_unref(twin);
    return NULL;
}

Twin *twin_ref(Twin *twin)
{
    return g_atomic_rc_box_acquire(twin);
}

static void twin_clear(void *data)
{
    Twin *twin = data;
    for (guint i = 0; i < twin->files->len; i++)
        blob_unref(g_array_index(twin->files, File, i).blob);
    g_array_unref(twin->files);
    g_free(twin->places);
    original_unref(twin->original);
}

void twin_unref(Twin *twin)
{
    if (twin)
        g_atomic_rc_box_release_full(twin, twin_clear);
}

void twin_find(const Twin *twin, const Tensor *like, TwinTensor *found)
{
    const TwinPlace *place = place_of(twin, like);
    const File *file = &g_array_index(twin->files, File, place->file - 1);
    ZipPlace member = {file->blob, place->offset, file->directory_offset, place->name_len,
                       place->crc};
    Blob *bytes = place->name_len ? zip_open_place(&member, size_of(like)) : blob_ref(file->blob);
    found->storage = (Storage){.bytes = bytes, .size = bytes->size, .dtype = like->dtype};
    found->tensor = *like;
    found->tensor.storage = &found->storage;
    found->tensor.start = place->name_len ? 0 : place->offset;
}
