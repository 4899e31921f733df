/*
 * R is a data-parallel rank, and S a slice of the model: 00, unless the model itself was cut.
 *
 *   mp_rank_S_model_states.pt                        the model file, below stage 3
 *   zero_pp_rank_R_mp_rank_S_model_states.pt         at stage 3, one for each rank
 *   [bf16_]zero_pp_rank_R_mp_rank_S_optim_states.pt  a rank's master weights and moments
 */
#include "shards/deepspeed/files.h"

#include "base/text.h"

#include <inttypes.h>

#define TENSOR_PARALLEL "tensor parallel"
#define PIPELINE_PARALLEL "pipeline parallel"
#define EXPERT_PARALLEL "expert parallel (mixture of experts)"

/* The earliest releases left out the underscore before "optim". */
static Pattern file_name = {.source = "^(?:(bf16_)?zero_pp_rank_(\\d{1,7})_)?mp_rank_(\\d{1,7})_?"
                                      "(?:model|(optim))_states\\.pt$"};

static struct {
    Pattern name;
    const char *layout;
} odd_files[] = {
    {{.source = "^(?:(?:layer_\\d+_)?expert_\\d+|expp_rank_\\d+)_mp_rank_\\d+_\\w+_states\\.pt$"},
     EXPERT_PARALLEL},
    {{.source = "^layer_\\d+(?:-model_\\d+)?-model_states\\.pt$"}, PIPELINE_PARALLEL},
};

/* In the model file. A number shows the layout if it is above 1, a list if it is not empty. */
static const struct {
    const char *path, *layout;
    bool counts_slices;
} odd_keys[] = {
    {"checkpoint_parallel_dimensions.pp_degree", PIPELINE_PARALLEL, true},
    {"checkpoint_parallel_dimensions.tp_degree", TENSOR_PARALLEL, true},
    {"mp_world_size", TENSOR_PARALLEL, true},
    {"num_experts", EXPERT_PARALLEL, false},
    {"ds_autoep_layers", EXPERT_PARALLEL, false},
    {"autoep_layers", EXPERT_PARALLEL, false},
};

static const char *odd_layout(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(odd_files); i++) {
        if (pattern_matches(&odd_files[i].name, name))
            return odd_files[i].layout;
    }
    return NULL;
}

static bool is_own_file(const Entry *entry)
{
    return entry->kind == ENTRY_FILE && text_has_suffix(entry->name, "_states.pt") &&
           (pattern_matches(&file_name, entry->name) || odd_layout(entry->name));
}

bool zero_files_detect(const Listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        if (is_own_file(&listing->entries[i]))
            return true;
    }
    return false;
}

/* The first sign counts. */
static void note_layout(ZeroFiles *files, const char *layout, const char *sign)
{
    if (layout && !files->layout) {
        files->layout = layout;
        files->sign = sign;
    }
}

/* The name that a current release gives the file. */
static char *usual_name(ZeroKind kind, uint64_t slice, uint64_t rank)
{
    if (kind == ZERO_MODEL)
        return g_strdup_printf("mp_rank_%02" PRIu64 "_model_states.pt", slice);
    return g_strdup_printf("%szero_pp_rank_%" PRIu64 "_mp_rank_%02" PRIu64 "_%s_states.pt",
                           kind == ZERO_RANK_BF16 ? "bf16_" : "", rank, slice,
                           kind == ZERO_RANK_MODEL ? "model" : "optim");
}

/* The number that a group of the match spells, or 0 for a word; -1 if it matched nothing. */
static int64_t group_number(const GMatchInfo *match, int group)
{
    g_autofree char *text = g_match_info_fetch(match, group);
    return text && *text ? g_ascii_strtoll(text, NULL, 10) : -1;
}

static void place_file(ZeroFiles *files, const Entry *entry)
{
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(pattern_regex(&file_name), entry->name, 0, &match))
        return;
    int64_t rank = group_number(match, 2), slice = group_number(match, 3);
    ZeroKind kind = rank < 0 ? ZERO_MODEL : ZERO_RANK_MODEL;
    if (group_number(match, 4) == 0) {
        if (rank < 0)
            return;
        kind = group_number(match, 1) == 0 ? ZERO_RANK_BF16 : ZERO_RANK;
    }
    files->counts[kind]++;
    files->slices = MAX(files->slices, (uint64_t)slice + 1);
    g_hash_table_insert(files->places, usual_name(kind, slice, rank), (void *)entry);
}

static const Entry *find_file(const ZeroFiles *files, ZeroKind kind, uint64_t slice, uint64_t rank,
                              GError **error)
{
    g_autofree char *name = usual_name(kind, slice, rank);
    const Entry *entry = g_hash_table_lookup(files->places, name);
    if (entry)
        return entry;
    return fail_null(error, CKPT_ERROR_INCOMPLETE,
                     "%s: this %s checkpoint lacks %s; let the save finish, or gather the files of "
                     "all nodes",
                     files->dir->name, files->layout ? files->layout : "DeepSpeed", name);
}

static ZeroKind model_kind(const ZeroFiles *files)
{
    return files->counts[ZERO_RANK_MODEL] ? ZERO_RANK_MODEL : ZERO_MODEL;
}

static ZeroKind rank_kind(const ZeroFiles *files)
{
    return files->counts[ZERO_RANK_BF16] ? ZERO_RANK_BF16 : ZERO_RANK;
}

static bool has_folder(const ZeroFiles *files, const char *name)
{
    const Entry *entry = listing_find(files->listing, name);
    return entry && entry->kind == ENTRY_DIR;
}

/* A tag that was converted in place still has its rank files. */
static bool is_universal(const ZeroFiles *files)
{
    return has_folder(files, "zero") && files->counts[rank_kind(files)] == 0;
}

static void study_model(ZeroFiles *files)
{
    const Value *root = state_root(files->model);
    if (value_is(value_get(root, "module"), VALUE_NONE))
        note_layout(files, PIPELINE_PARALLEL, "a model file without a module");
    for (size_t i = 0; i < G_N_ELEMENTS(odd_keys); i++) {
        const Value *value = value_at(root, odd_keys[i].path);
        uint64_t number = 0;
        if ((value_size(value, &number) && number > 1) || value_count(value) > 0)
            note_layout(files, odd_keys[i].layout, odd_keys[i].path);
        if (odd_keys[i].counts_slices)
            files->slices = MAX(files->slices, number);
    }
    if (files->slices > 1)
        note_layout(files, TENSOR_PARALLEL, "mp_rank_01");
}

bool zero_files_open(ZeroFiles *files, Dir *dir, const Listing *listing, GError **error)
{
    *files = (ZeroFiles){.dir = dir,
                         .listing = listing,
                         .entries = g_ptr_array_new(),
                         .places = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    for (const Entry *entry = listing->entries; entry < listing->entries + listing->count;
         entry++) {
        if (!is_own_file(entry))
            continue;
        g_ptr_array_add(files->entries, (void *)entry);
        note_layout(files, odd_layout(entry->name), entry->name);
        place_file(files, entry);
    }
    if (is_universal(files))
        note_layout(files, "universal", "the folder zero/");
    if (has_folder(files, "offloaded_tensors"))
        note_layout(files, "NVMe offload", "the folder offloaded_tensors/");
    const Entry *entry = find_file(files, model_kind(files), 0, 0, error);
    files->model = entry ? shard_open(dir, entry, error) : NULL;
    if (files->model)
        study_model(files);
    return files->model != NULL;
}

static bool needs_ranks(const ZeroFiles *files)
{
    const Value *root = state_root(files->model), *shapes = value_get(root, "param_shapes");
    if (files->counts[rank_kind(files)] || files->counts[ZERO_RANK_MODEL])
        return true;
    /* Before 0.6, only the lack of an optimizer in the model file shows that it is elsewhere. */
    return shapes ? shapes->kind != VALUE_NONE : value_is(value_get(root, "optimizer"), VALUE_NONE);
}

const Value *zero_rank_get(const State *rank, const char *key)
{
    return value_get(value_get(state_root(rank), "optimizer_state_dict"), key);
}

uint64_t zero_rank_count(const State *rank, bool *even)
{
    const Value *counts = zero_rank_get(rank, "partition_count");
    uint64_t most = 0;
    value_size(counts, &most);
    *even = true;
    for (size_t i = 0; i < value_count(counts); i++) {
        uint64_t count = 0;
        value_size(value_item(counts, i), &count);
        *even &= i == 0 || count == most;
        most = MAX(most, count);
    }
    return most;
}

static bool count_ranks(ZeroFiles *files, GError **error)
{
    const Entry *entry = find_file(files, rank_kind(files), 0, 0, error);
    files->first_rank = entry ? shard_open(files->dir, entry, error) : NULL;
    if (!files->first_rank)
        return false;
    bool even;
    files->ranks = zero_rank_count(files->first_rank, &even);
    if (!even)
        note_layout(files, EXPERT_PARALLEL, "partition_count");
    if (files->ranks == 0)
        value_size(value_get(state_root(files->model), "dp_world_size"), &files->ranks);
    return files->ranks > 0 ||
           fail(error, CKPT_ERROR_FORMAT,
                "%s: does not say how many ranks there are; save the checkpoint again",
                state_name(files->first_rank));
}

bool zero_files_find_ranks(ZeroFiles *files, GError **error)
{
    if (is_universal(files))
        return true;
    if (needs_ranks(files) && !count_ranks(files, error))
        return false;
    /* However large the numbers, this ends at the first file that is not there. */
    for (uint64_t slice = 0; slice < files->slices; slice++) {
        if (!find_file(files, model_kind(files), slice, 0, error))
            return false;
        for (uint64_t rank = 0; rank < files->ranks; rank++) {
            if (!find_file(files, rank_kind(files), slice, rank, error) ||
                !find_file(files, model_kind(files), slice, rank, error))
                return false;
        }
    }
    return true;
}

bool zero_files_check_layout(const ZeroFiles *files, GError **error)
{
    if (files->layout)
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: DeepSpeed's %s layout (shown by %s) cannot be merged; convert it with the "
                    "trainer's own tool",
                    files->dir->name, files->layout, files->sign);
    const size_t *counts = files->counts;
    bool mixed = counts[ZERO_RANK] + counts[ZERO_RANK_BF16] > files->ranks ||
                 (counts[ZERO_MODEL] && counts[ZERO_RANK_MODEL]);
    return !mixed || fail(error, CKPT_ERROR_UNSUPPORTED,
                          "%s: has more files than one save by %" PRIu64
                          " ranks makes; remove those that an earlier save left",
                          files->dir->name, files->ranks);
}

State *zero_files_open_rank(const ZeroFiles *files, bool model, uint64_t rank, GError **error)
{
    const Entry *entry =
        find_file(files, model ? ZERO_RANK_MODEL : rank_kind(files), 0, rank, error);
    if (entry && rank == 0)
        return state_ref(model ? files->model : files->first_rank);
    g_autoptr(Blob) file = entry ? dir_open_blob(files->dir, entry, error) : NULL;
    return file ? shard_open_once(file, error) : NULL;
}

void zero_files_clear(ZeroFiles *files)
{
    g_clear_pointer(&files->entries, g_ptr_array_unref);
    g_clear_pointer(&files->places, g_hash_table_unref);
    state_unref(files->model);
    state_unref(files->first_rank);
}
