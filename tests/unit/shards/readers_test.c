/* What holds for every reader, on the smallest checkpoints. The system tests use real ones. */
#include "base/memo.h"
#include "format/fixtures.h"
#include "shards/shards.h"

#define SET(key, item) key item "s"
#define W TEXT("\1", "w")
#define ONE(number) "K" number "\x85"

#define RANK_FILE(key)                                                                             \
    "}" SET(TEXT("\24", "optimizer_state_dict"),                                                   \
            "}" SET(TEXT("\17", "partition_count"), "K\2") SET(key, "]" VECTOR "a")) "."
#define MODEL_FILE                                                                                 \
    "}" SET(TEXT("\6", "module"), "}")                                                             \
        SET(TEXT("\14", "param_shapes"), "]}" SET(W, ONE("\4")) "a") "."
#define STRIPED_FILE RANK_FILE(TEXT("\20", "fp32_flat_groups"))
#define GROUPED_FILE RANK_FILE(TEXT("\37", "single_partition_of_fp32_groups"))

#define RECORD(class, attributes) "cm\n" class "\n)\x81}" attributes "b"
#define CHUNK(at)                                                                                  \
    RECORD("ChunkStorageMetadata",                                                                 \
           SET(TEXT("\7", "offsets"), ONE(at)) SET(TEXT("\5", "sizes"), ONE("\2")))                \
    "a"
#define ITEM(at)                                                                                   \
    SET(RECORD("MetadataIndex", SET(TEXT("\3", "fqn"), W) SET(TEXT("\6", "offset"), ONE(at))),     \
        RECORD("_StorageInfo", SET(TEXT("\15", "relative_path"), TEXT("\14", "__0_0.distcp")) SET( \
                                   TEXT("\6", "offset"), "K\0") SET(TEXT("\6", "length"), "h\0")))
#define DESCRIPTION                                                                                \
    "}" SET(TEXT("\12", "properties"), "}" SET(TEXT("\5", "dtype"), "ctorch\nfloat32\n"))          \
        SET(TEXT("\4", "size"), ONE("\4")) SET(TEXT("\6", "chunks"), "]" CHUNK("\2") CHUNK("\0"))
/* It starts with the length of the item, whose two bytes are filled in. */
#define METADATA                                                                                   \
    "M??q\0"                                                                                       \
    "0}" SET(TEXT("\23", "state_dict_metadata"), "}" SET(W, DESCRIPTION))                          \
        SET(TEXT("\14", "storage_data"), "}" ITEM("\0") ITEM("\2"))                                \
            SET(TEXT("\14", "planner_data"), "}" SET(W, TEXT("\6", "module") W "\x86")) "."

typedef struct {
    const char *name, *bytes; /* A pickle, unless the name says otherwise. */
    size_t len;
} File;

enum { MOST_FILES = 3 };

/* Each holds the tensor [1, 2, 1, 2], or the first half of it. */
static const struct {
    const char *path;
    size_t size;
    File files[MOST_FILES];
} samples[] = {
    {"module.w",
     16,
     {{"mp_rank_00_model_states.pt", BYTES(MODEL_FILE)},
      {"zero_pp_rank_0_mp_rank_00_optim_states.pt", BYTES(GROUPED_FILE)},
      {"zero_pp_rank_1_mp_rank_00_optim_states.pt", BYTES(GROUPED_FILE)}}},
    {"module.w",
     16,
     {{"mp_rank_00_model_states.pt", BYTES(MODEL_FILE)},
      {"zero_pp_rank_0_mp_rank_00_optim_states.pt", BYTES(STRIPED_FILE)},
      {"zero_pp_rank_1_mp_rank_00_optim_states.pt", BYTES(STRIPED_FILE)}}},
    {"module.w", 16, {{"__0_0.distcp", BYTES(VECTOR ".")}, {".metadata", BYTES(METADATA)}}},
    {"w",
     8,
     {{"pytorch_model-1-of-1.bin", BYTES("}" SET(W, VECTOR) ".")},
      {"pytorch_model.bin.index.json",
       BYTES("{\"weight_map\":{\"w\":\"pytorch_model-1-of-1.bin\"}}")}}},
};

typedef struct {
    Dir base;
    size_t sample;
    Listing *listing;
    Blob *blobs[MOST_FILES];
} Folder;

static Blob *folder_open_blob(Dir *self, const Entry *entry, G_GNUC_UNUSED GError **error)
{
    Folder *folder = (Folder *)self;
    size_t i = 0;
    while (!g_str_equal(samples[folder->sample].files[i].name, entry->name))
        i++;
    return blob_ref(folder->blobs[i]);
}

static void folder_destroy(Dir *self)
{
    Folder *folder = (Folder *)self;
    listing_unref(folder->listing);
    for (size_t i = 0; i < MOST_FILES; i++)
        blob_unref(folder->blobs[i]);
}

/* With `rand`, one byte of the file `victim` is changed. */
static Dir *stored_dir_new(size_t sample, size_t victim, GRand *rand)
{
    static const DirOps ops = {.open_blob = folder_open_blob, .destroy = folder_destroy};
    g_autofree char *id = g_uuid_string_random();
    Folder *folder = dir_new(sizeof *folder, &ops, "folder", id);
    folder->sample = sample;
    folder->listing = listing_new();
    for (size_t i = 0; i < MOST_FILES && samples[sample].files[i].name; i++) {
        const File *file = &samples[sample].files[i];
        g_autofree char *bytes = g_memdup2(file->bytes, file->len);
        bool is_metadata = *file->name == '.';
        if (is_metadata)
            memcpy(bytes + 1, &folder->blobs[0]->size, 2);
        if (rand && i == victim)
            bytes[g_rand_int_range(rand, 0, (int)file->len)] =
                (char)g_rand_int_range(rand, 0, g_rand_boolean(rand) ? 8 : 256);
        bool is_bare = is_metadata || g_str_has_suffix(file->name, ".json");
        folder->blobs[i] =
            probe_new((is_bare ? fixture_blob(bytes, file->len) : fixture_torch(bytes, file->len)));
        listing_add(folder->listing, &(Entry){.name = file->name,
                                              .size = folder->blobs[i]->size,
                                              .version = folder->blobs[i]->id});
    }
    listing_finish(folder->listing);
    return &folder->base;
}

/* NULL, and no error, if the state has no such tensor. */
static GBytes *read_tensor(Dir *dir, GError **error)
{
    const Folder *folder = (Folder *)dir;
    const ShardFormat *format = shards_detect(folder->listing);
    if (!format->check(dir, folder->listing, error))
        return NULL;
    g_autoptr(State) state = shards_open(format, dir, folder->listing, error);
    const Tensor *tensor =
        state ? value_tensor(value_at(state_root(state), samples[folder->sample].path)) : NULL;
    g_autoptr(Blob) bytes =
        tensor && !tensor_unsupported_reason(tensor) ? tensor_open(tensor) : NULL;
    return bytes ? blob_read_all(bytes, 1 << 20, error) : NULL;
}

static void assert_reads_right(Dir *dir)
{
    static const float values[] = {1, 2, 1, 2};
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) got = read_tensor(dir, &error);
    g_autoptr(GBytes) want = g_bytes_new_static(values, samples[((Folder *)dir)->sample].size);
    cr_assert(got && g_bytes_equal(got, want), "%s", error ? error->message : "other bytes");
}

/* False if the file is not read that often. */
static bool fail_one_read(size_t sample, size_t file, size_t number)
{
    g_autoptr(Dir) dir = stored_dir_new(sample, 0, NULL);
    Probe *victim = probe(((Folder *)dir)->blobs[file]);
    victim->fail_at = number;
    GError *error = NULL;
    g_autoptr(GBytes) got = read_tensor(dir, &error);
    if (victim->reads < number)
        return false;
    cr_assert_null(got);
    assert_error(&error, CKPT_ERROR_IO, "made to fail");
    assert_reads_right(dir);
    return true;
}

Test(shards, a_failed_read_is_passed_on_and_not_remembered)
{
    for (size_t sample = 0; sample < G_N_ELEMENTS(samples); sample++) {
        for (size_t file = 0; file < MOST_FILES && samples[sample].files[file].name; file++) {
            size_t number = 1;
            while (fail_one_read(sample, file, number))
                number++;
            cr_assert_gt(number, 1);
        }
    }
    memo_clear();
}

Test(shards, a_changed_byte_gives_a_state_or_a_verdict)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);
    size_t verdicts = 0;
    for (size_t round = 0; round < 6000; round++) {
        g_autoptr(Dir) dir =
            stored_dir_new(round % G_N_ELEMENTS(samples), round % MOST_FILES, rand);
        g_autoptr(GError) error = NULL;
        g_autoptr(GBytes) got = read_tensor(dir, &error);
        cr_assert(!error || (!got && error_is_permanent(error)));
        verdicts += error != NULL;
    }
    cr_assert_gt(verdicts, 1000);
    memo_clear();
}

Test(shards, opening_a_distributed_checkpoint_reads_no_chunk)
{
    g_autoptr(Dir) dir = stored_dir_new(2, 0, NULL);
    const Folder *folder = (Folder *)dir;
    g_autoptr(State) state = dcp_format.open(dir, folder->listing, NULL);
    cr_assert(state && probe(folder->blobs[0])->reads == 0);
    assert_reads_right(dir);
    memo_clear();
}
