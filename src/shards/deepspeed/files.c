/*
 * R is a data-parallel rank, and S a slice of the model: 00, unless the model itself was cut.
 *
 *   mp_rank_S_model_states.pt                        the model file, below stage 3
 *   zero_pp_rank_R_mp_rank_S_model_states.pt         at stage 3, one for each rank
 *   [bf16_]zero_pp_rank_R_mp_rank_S_optim_states.pt  a rank's master weights and moments
 *   layer_NN-[model_MM-]model_states.pt              a pipeline's layer, or a slice of one
 *   layer_L_expert_E_mp_rank_S_model_states.pt       an expert
 *   expp_rank_E_mp_rank_S_optim_states.pt            the experts' optimizer, without ZeRO
 *   zero/NAME/fp32.pt                                a whole parameter of a universal checkpoint
 */
#include "shards/deepspeed/files.h"

#include "base/text.h"

#include <inttypes.h>

#define TENSOR_PARALLEL "tensor parallel"
#define PIPELINE_PARALLEL "pipeline parallel"
#define EXPERT_PARALLEL "expert parallel"

/* The earliest releases left out the underscore before "optim". */
static Pattern file_name = {.source = "^(?:(bf16_)?zero_pp_rank_(\\d{1,7})_)?mp_rank_(\\d{1,7})_?"
                                      "(?:model|(optim))_states\\.pt$"};

static Pattern layer_name = {.source =
                                 "^layer_(\\d{1,7})(?:-model_(\\d{1,7}))?-model_states\\.pt$"};
static Pattern expert_name = {.source =
                                  "^(?:layer_\\d+_)?expert_\\d+_mp_rank_\\d+_model_states\\.pt$"};
static Pattern expert_optimizer_name = {.source =
                                            "^expp_rank_\\d+_mp_rank_\\d+_optim_states\\.pt$"};

bool zero_is_expert_file(const Entry *entry)
{
    return entry->kind == ENTRY_FILE && pattern_matches(&expert_name, entry->name);
}

static int64_t layer_name_number(const Entry *entry, int group)
{
    g_autoptr(GMatchInfo) match = NULL;
    return entry->kind == ENTRY_FILE &&
                   g_regex_match(pattern_regex(&layer_name), entry->name, 0, &match)
               ? shard_name_number(match, group)
               : -1;
}

int64_t zero_layer_number(const Entry *entry)
{
    return layer_name_number(entry, 1);
}

static bool is_own_file(const Entry *entry)
{
    return entry->kind == ENTRY_FILE && text_has_suffix(entry->name, "_states.pt") &&
           (pattern_matches(&file_name, entry->name) || zero_layer_number(entry) >= 0 ||
            zero_is_expert_file(entry) || pattern_matches(&expert_optimizer_name, entry->name));
}

bool zero_files_detect(const Listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        if (is_own_file(&listing->entries[i]))
            return true;
    }
    return false;
}

static bool has_folder(const Listing *listing, const char *name)
{
    const Entry *entry = listing_find(listing, name);
    return entry && entry->kind == ENTRY_DIR;
}

/* A tag that was converted in place still has its rank files. */
bool zero_files_detect_universal(const Listing *listing)
{
    if (!has_folder(listing, "zero"))
        return false;
    for (size_t i = 0; i < listing->count; i++)
        if (text_has_suffix(listing->entries[i].name, "optim_states.pt"))
            return false;
    return zero_files_detect(listing);
}

/* The first sign counts. */
static void refuse(ZeroFiles *files, const char *layout, const char *sign)
{
    if (!files->refused) {
        files->refused = layout;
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

static void place_file(ZeroFiles *files, const Entry *entry)
{
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(pattern_regex(&file_name), entry->name, 0, &match))
        return;
    int64_t rank = shard_name_number(match, 2), slice = shard_name_number(match, 3);
    ZeroKind kind = rank < 0 ? ZERO_MODEL : ZERO_RANK_MODEL;
    if (shard_name_number(match, 4) == 0) {
        if (rank < 0)
            return;
        kind = shard_name_number(match, 1) == 0 ? ZERO_RANK_BF16 : ZERO_RANK;
    }
    files->counts[kind]++;
    files->slices = MAX(files->slices, (uint64_t)slice + 1);
    g_hash_table_insert(files->places, usual_name(kind, slice, rank), (void *)entry);
}

static const char *layout_name(const ZeroFiles *files)
{
    if (files->is_universal)
        return "universal";
    if (files->is_pipeline)
        return PIPELINE_PARALLEL;
    if (files->has_experts)
        return EXPERT_PARALLEL;
    return files->slices > 1 ? TENSOR_PARALLEL : "DeepSpeed";
}

const Entry *zero_files_find(const ZeroFiles *files, const char *name, GError **error)
{
    const Entry *entry = g_hash_table_lookup(files->places, name);
    entry = entry ? entry : listing_find(files->listing, name);
    if (entry && entry->kind == ENTRY_FILE)
        return entry;
    return fail_null(error, CKPT_ERROR_INCOMPLETE,
                     "%s: this %s checkpoint lacks %s; let the save finish, or gather the files of "
                     "all nodes",
                     files->dir->name, layout_name(files), name);
}

static const Entry *find_file(const ZeroFiles *files, ZeroKind kind, uint64_t slice, uint64_t rank,
                              GError **error)
{
    g_autofree char *name = usual_name(kind, slice, rank);
    return zero_files_find(files, name, error);
}

static ZeroKind model_kind(const ZeroFiles *files)
{
    return files->counts[ZERO_RANK_MODEL] ? ZERO_RANK_MODEL : ZERO_MODEL;
}

static ZeroKind rank_kind(const ZeroFiles *files)
{
    return files->counts[ZERO_RANK_BF16] ? ZERO_RANK_BF16 : ZERO_RANK;
}

/* 0 if the model file does not say. */
static uint64_t recorded(const ZeroFiles *files, const char *path)
{
    uint64_t number = 0;
    value_size(value_at(state_root(files->model), path), &number);
    return number;
}

static void study_model(ZeroFiles *files)
{
    const Value *root = state_root(files->model), *experts = value_get(root, "num_experts");
    uint64_t stages = recorded(files, "checkpoint_parallel_dimensions.pp_degree");
    uint64_t cuts = recorded(files, "checkpoint_parallel_dimensions.tp_degree");
    uint64_t world = recorded(files, "mp_world_size");
    bool has_layers = value_is(value_get(root, "module"), VALUE_NONE);
    files->has_experts |= value_count(experts) > 0;
    if (world > 0 && files->slices > world && files->slices > stages * cuts)
        refuse(files, TENSOR_PARALLEL, "more mp_rank files than mp_world_size counts");
    files->slices = MAX(MAX(files->slices, world), MAX(stages, cuts));
    if (files->layer_slices > 0)
        files->layer_slices = MAX(files->layer_slices, cuts);

    if (value_count(value_get(root, "ds_autoep_layers")) > 0 ||
        value_count(value_get(root, "autoep_layers")) > 0)
        refuse(files, "automatic " EXPERT_PARALLEL, "ds_autoep_layers");
    if ((stages > 1 || files->has_layer_files) && !has_layers)
        refuse(files, "custom " PIPELINE_PARALLEL, "stages that each have a module");
    files->is_pipeline = has_layers;
    /* How a layer is cut is the affair of DeepSpeed's caller, and is not recorded. */
    bool is_cut = cuts > 1 || files->layer_slices > 1 || (files->layer_slices > 0 && cuts == 0);
    if (files->is_pipeline && is_cut && !files->is_universal)
        refuse(files, "pipeline and " TENSOR_PARALLEL, "layer_NN-model_MM-model_states.pt");
    if (files->has_experts && (files->is_pipeline || files->slices > 1))
        refuse(files, "pipeline or tensor, and " EXPERT_PARALLEL, "num_experts");
    if (files->has_experts && files->is_universal)
        refuse(files, "universal " EXPERT_PARALLEL, "num_experts");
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
        files->has_layer_files |= zero_layer_number(entry) >= 0;
        files->has_experts |= zero_is_expert_file(entry);
        files->layer_slices = MAX(files->layer_slices, (uint64_t)(layer_name_number(entry, 2) + 1));
        place_file(files, entry);
    }
    files->is_universal = zero_files_detect_universal(listing);
    if (has_folder(listing, "offloaded_tensors"))
        refuse(files, "NVMe offload", "the folder offloaded_tensors/");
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
    if (!even && !files->has_experts)
        refuse(files, "unknown " EXPERT_PARALLEL, "partition_count");
    if (files->ranks == 0 || files->has_experts)
        files->ranks = MAX(files->ranks, recorded(files, "dp_world_size"));
    return files->ranks > 0 ||
           fail(error, CKPT_ERROR_FORMAT,
                "%s: does not say how many ranks there are; save the checkpoint again",
                state_name(files->first_rank));
}

bool zero_files_find_ranks(ZeroFiles *files, GError **error)
{
    if (files->is_universal)
        files->ranks = files->counts[ZERO_RANK_MODEL] ? recorded(files, "dp_world_size") : 0;
    else if (needs_ranks(files) && !count_ranks(files, error))
        return false;
    /* However large the numbers, this ends at the first file that is not there. */
    for (uint64_t slice = 0; slice < files->slices; slice++) {
        if (!find_file(files, model_kind(files), slice, 0, error))
            return false;
        for (uint64_t rank = 0; rank < files->ranks; rank++) {
            if ((files->first_rank && !find_file(files, rank_kind(files), slice, rank, error)) ||
                !find_file(files, model_kind(files), slice, rank, error))
                return false;
        }
    }
    return true;
}

bool zero_files_check_layout(const ZeroFiles *files, GError **error)
{
    if (files->refused)
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: DeepSpeed's %s layout (shown by %s) cannot be merged; convert it with the "
                    "trainer's own tool",
                    files->dir->name, files->refused, files->sign);
    const size_t *counts = files->counts;
    bool mixed = counts[ZERO_RANK] + counts[ZERO_RANK_BF16] > files->ranks * files->slices ||
                 (counts[ZERO_MODEL] && counts[ZERO_RANK_MODEL]);
    return !mixed || fail(error, CKPT_ERROR_UNSUPPORTED,
                          "%s: has more files than one save by %" PRIu64
                          " ranks makes; remove those that an earlier save left",
                          files->dir->name, files->ranks);
}

static bool reopen(const ZeroFiles *files, ZeroKind kind, State **state, GError **error)
{
    const Entry *entry = find_file(files, kind, files->slice, 0, error);
    state_unref(*state);
    *state = entry ? shard_open(files->dir, entry, error) : NULL;
    return *state != NULL;
}

bool zero_files_select(ZeroFiles *files, uint64_t slice, GError **error)
{
    if (slice == files->slice)
        return true;
    files->slice = slice;
    return reopen(files, model_kind(files), &files->model, error) &&
           (!files->first_rank || reopen(files, rank_kind(files), &files->first_rank, error));
}

size_t zero_group_count(const Value *groups)
{
    return value_key(groups, 0) ? 1 : value_count(groups);
}

const Value *zero_group_at(const Value *groups, size_t index)
{
    return value_key(groups, 0) ? groups : value_item(groups, index);
}

State *zero_files_open_rank(const ZeroFiles *files, bool model, uint64_t rank, GError **error)
{
    const Entry *entry =
        find_file(files, model ? ZERO_RANK_MODEL : rank_kind(files), files->slice, rank, error);
    if (entry && rank == 0)
        return state_ref(model ? files->model : files->first_rank);
    return entry ? shard_open_entry_once(files->dir, entry, error) : NULL;
}

void zero_files_clear(ZeroFiles *files)
{
    g_clear_pointer(&files->entries, g_ptr_array_unref);
    g_clear_pointer(&files->places, g_hash_table_unref);
    state_unref(files->model);
    state_unref(files->first_rank);
}
