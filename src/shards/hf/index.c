/*
 * Hugging Face's shards: ordinary files that each hold whole tensors, and an index of them.
 *
 *   model.safetensors.index.json        {"weight_map": {NAME: FILE, ...}, ...}
 *   model-00001-of-00003.safetensors    or pytorch_model-*.bin, diffusion_pytorch_model-*
 */
#include "base/json_scanner.h"
#include "base/parse_limit.h"
#include "base/text.h"
#include "shards/common.h"
#include "shards/shards.h"

/* The likeliest first. A variant is named as in model.safetensors.index.fp16.json. */
static Pattern index_names[] = {
    {.source = "^(?:(?:diffusion_)?pytorch_)?model\\.safetensors\\.index\\.json$"},
    {.source = "^(?:diffusion_)?pytorch_model\\.bin\\.index\\.json$"},
    {.source = "^(?!\\.|.*optim).*\\.safetensors\\.index(?:\\.\\w+)?\\.json$"},
    {.source = "^(?!\\.|.*optim).*\\.bin\\.index(?:\\.\\w+)?\\.json$"},
};
static Pattern shard_name = {
    .source = "^(?!\\.).*model(?:\\.\\w+)?-\\d+-of-\\d+(?:\\.\\w+)?\\.(?:safetensors|bin)$"};

typedef struct {
    Dir *dir;
    const Listing *listing;
    const Entry *entry;  /* Of the index. */
    GHashTable *homes;   /* A tensor's name to its shard's Entry. */
    GPtrArray *shards;   /* Entry, by name. */
    GPtrArray *states;   /* Of each shard, once they are open. */
    uint64_t total_size; /* Of the tensors, by the index; 0 if it does not say. */
} Index;

static void index_clear(Index *index)
{
    g_clear_pointer(&index->homes, g_hash_table_unref);
    g_clear_pointer(&index->shards, g_ptr_array_unref);
    g_clear_pointer(&index->states, g_ptr_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Index, index_clear)

static const Entry *find_file(const Listing *listing, Pattern *pattern)
{
    for (size_t i = 0; i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        if (entry->kind != ENTRY_DIR && pattern_matches(pattern, entry->name))
            return entry;
    }
    return NULL;
}

const Entry *hf_find_index(const Listing *listing)
{
    const Entry *entry = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(index_names) && !entry; i++)
        entry = find_file(listing, &index_names[i]);
    return entry;
}

static bool hf_detect(const Listing *listing)
{
    return hf_find_index(listing) || find_file(listing, &shard_name);
}

static bool scan_weight_map(Index *index, Scanner *json, GError **error)
{
    g_autoptr(GString) name = g_string_new(NULL);
    g_autoptr(GString) file = g_string_new(NULL);
    for (size_t i = 0; scanner_next(json, "{}", i); i++) {
        scanner_key(json, name);
        scanner_string(json, file);
        if (json->failed)
            break;
        const Entry *shard = shard_find(index->dir, index->listing, file->str, error);
        if (!shard)
            return false;
        if (g_hash_table_size(index->homes) == LIMIT_TENSORS)
            return fail(error, CKPT_ERROR_LIMIT, "%s/%s: names more than the limit of %d tensors",
                        index->dir->name, index->entry->name, LIMIT_TENSORS);
        g_hash_table_insert(index->homes, g_strdup(name->str), (void *)shard);
    }
    return true;
}

static void scan_metadata(Index *index, Scanner *json)
{
    Scanner ahead = *json;
    g_autoptr(GString) key = g_string_new(NULL);
    for (size_t i = 0; scanner_next(&ahead, "{}", i); i++) {
        scanner_key(&ahead, key);
        if (g_str_equal(key->str, "total_size"))
            index->total_size = scanner_size(&ahead);
        else
            scanner_skip(&ahead);
    }
}

static bool scan_index(Index *index, const char *text, GError **error)
{
    Scanner json = {.at = text, .end = text + strlen(text)};
    g_autoptr(GString) key = g_string_new(NULL);
    for (size_t i = 0; scanner_next(&json, "{}", i); i++) {
        scanner_key(&json, key);
        if (g_str_equal(key->str, "metadata"))
            scan_metadata(index, &json);
        if (!g_str_equal(key->str, "weight_map"))
            scanner_skip(&json);
        else if (!scan_weight_map(index, &json, error))
            return false;
    }
    if (!scanner_is_done(&json))
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s/%s: is cut short or is not valid JSON at byte %td; let the save finish or "
                    "copy it again",
                    index->dir->name, index->entry->name, json.at - text);
    return g_hash_table_size(index->homes) > 0 ||
           fail(error, CKPT_ERROR_FORMAT, "%s/%s: has no weight_map; save the model again",
                index->dir->name, index->entry->name);
}

static void list_shards(Index *index)
{
    const Listing *listing = index->listing;
    g_autofree bool *named = g_new0(bool, listing->count);
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, index->homes);
    for (void *shard; g_hash_table_iter_next(&iter, NULL, &shard);)
        named[(const Entry *)shard - listing->entries] = true;
    for (size_t i = 0; i < listing->count; i++) {
        if (named[i])
            g_ptr_array_add(index->shards, (void *)&listing->entries[i]);
    }
}

static bool index_read(Index *index, Dir *dir, const Listing *listing, GError **error)
{
    *index = (Index){.dir = dir,
                     .listing = listing,
                     .entry = hf_find_index(listing),
                     .homes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                     .shards = g_ptr_array_new()};
    if (!index->entry)
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s: has shards but no index, such as model.safetensors.index.json; let the "
                    "save finish or copy the checkpoint again",
                    dir->name);
    g_autoptr(Blob) file = dir_open_blob(dir, index->entry, error);
    g_auto(ParseSlot) slot = {.kind = PARSE_READ};
    if (!file || !parse_slot_acquire(&slot, file->size, error))
        return false;
    g_autoptr(GBytes) bytes = blob_read_all(file, LIMIT_HEADER_BYTES, error);
    if (!bytes)
        return false;
    g_autofree char *text =
        text_decode(file->name, g_bytes_get_data(bytes, NULL), file->size, error);
    g_clear_pointer(&bytes, g_bytes_unref);
    if (!text || !scan_index(index, text, error))
        return false;
    list_shards(index);
    return true;
}

static bool hf_check(Dir *dir, const Listing *listing, GError **error)
{
    g_auto(Index) index = {0};
    return index_read(&index, dir, listing, error) && shard_check_files(dir, index.shards, error);
}

/*
 * Like from_pretrained(), takes also what the index does not name. Of two tensors with one name,
 * the index chooses. Adds the names that it confirms to `found`.
 */
static void add_shard(const Index *index, guint number, Graph *graph, Value *dict,
                      GHashTable *found)
{
    State *state = index->states->pdata[number];
    const Value *root = state_root(state);
    shard_keep(graph, state);
    for (size_t i = 0; value_key(root, i); i++) {
        const char *name = value_text(value_key(root, i));
        const Entry *home = name ? g_hash_table_lookup(index->homes, name) : NULL;
        if (home && home != index->shards->pdata[number])
            continue;
        if (home)
            g_hash_table_add(found, (char *)name);
        graph_put(graph, dict, value_key(root, i), value_item(root, i));
    }
}

static bool check_all_found(const Index *index, GHashTable *found, GError **error)
{
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, index->homes);
    for (void *name, *shard; g_hash_table_iter_next(&iter, &name, &shard);) {
        if (!g_hash_table_contains(found, name))
            return fail(error, CKPT_ERROR_FORMAT,
                        "%s/%s: lacks the tensor '%s', which %s puts there; copy the index and the "
                        "shards from one save",
                        index->dir->name, ((const Entry *)shard)->name, (char *)name,
                        index->entry->name);
    }
    return true;
}

/*
 * torch's HuggingFaceStorageWriter, given each rank's slices but not save_distributed, lets every
 * rank write the same files. The index still counts the bytes of the whole tensors.
 */
static bool check_not_overwritten(const Index *index, const Value *tensors, GError **error)
{
    uint64_t size = 0;
    for (size_t i = 0; i < value_count(tensors); i++) {
        const Tensor *tensor = value_sound_tensor(value_item(tensors, i));
        if (tensor)
            size += tensor_count(tensor) * dtype_info(tensor->dtype)->size;
    }
    for (guint i = 0; size < index->total_size && i < index->states->len; i++) {
        const State *shard = index->states->pdata[i];
        if (value_get(state_all_metadata(shard), "DCP_SHARDING_INFO"))
            return fail(error, CKPT_ERROR_FORMAT,
                        "%s: holds only one rank's slices, as several ranks wrote this same file; "
                        "save with save_distributed=True and consolidate the shards",
                        state_name(shard));
    }
    return true;
}

static State *hf_open(Dir *dir, const Listing *listing, GError **error)
{
    g_auto(Index) index = {0};
    if (!index_read(&index, dir, listing, error) ||
        !(index.states = shard_open_all(dir, index.shards, shard_open, error)))
        return NULL;
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(GHashTable) found = g_hash_table_new(g_str_hash, g_str_equal);
    Value *dict = graph_value(graph, VALUE_DICT);
    for (guint i = 0; i < index.shards->len; i++)
        add_shard(&index, i, graph, dict, found);
    if (!check_all_found(&index, found, error) || !check_not_overwritten(&index, dict, error) ||
        !graph_check_size(graph, dir->name, error))
        return NULL;
    return shard_state(g_steal_pointer(&graph), dict, state_all_metadata(index.states->pdata[0]),
                       dir, listing, "hf");
}

const ShardFormat hf_format = {
    .detect = hf_detect, .check = hf_check, .open = hf_open, .open_values = shard_open_no_values};
