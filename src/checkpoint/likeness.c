#include "checkpoint/likeness.h"

#include "base/memo.h"
#include "format/weights.h"

#define SAMPLED_TENSORS 6
#define SAMPLE_BYTES 256

Weights *state_find_weights(State *state, GError **error)
{
    WeightsQuery query = {.known = weights_keys, .guess = true, .option = "--weights-key"};
    return weights_find(state, &query, error);
}

static Weights *open_weights(const Checkpoint *checkpoint, Precision precision, GError **error)
{
    g_autoptr(State) state = checkpoint_model_state(checkpoint, precision, error);
    return state ? state_find_weights(state, error) : NULL;
}

static bool check_has_weights(void *state, GError **error)
{
    g_autoptr(Weights) weights = state_find_weights(state, error);
    for (guint i = 0; weights && i < weights->items->len; i++)
        if (weights_at(weights, i)->tensor->rank > 0 &&
            (dtype_is_floating(weights_at(weights, i)->tensor->dtype) ||
             strchr(weights_at(weights, i)->name, '.')))
            return true;
    return weights && fail(error, CKPT_ERROR_ABSENT, "%s: holds no weights", state_name(state));
}

bool state_has_weights(State *state, bool *has, GError **error)
{
    g_autofree char *key = g_strconcat("weights ", state_id(state), NULL);
    g_autoptr(GError) failure = NULL;
    memo_check(check_has_weights, key, state, &failure);
    *has = !error_is(failure, CKPT_ERROR_ABSENT);
    return error_ignore_permanent(error, &failure);
}

bool checkpoint_has_weights(const Checkpoint *checkpoint, bool *has, GError **error)
{
    *has = true;
    if (checkpoint->layout && checkpoint->layout->sharded)
        return true;
    g_autoptr(GError) failure = NULL;
    g_autoptr(State) state = checkpoint_model_state(checkpoint, PRECISION_STORED, &failure);
    return state ? state_has_weights(state, has, error) : error_ignore_permanent(error, &failure);
}

static const char *unwrapped(const char *name)
{
    static const char *const wrappers[] = {"module.", "_orig_mod.", "_forward_module.", "model."};
    for (size_t i = 0; i < G_N_ELEMENTS(wrappers); i++)
        if (g_str_has_prefix(name, wrappers[i]))
            name += strlen(wrappers[i]);
    return name;
}

static bool read_sample(const Tensor *tensor, uint8_t sample[SAMPLE_BYTES], GError **error)
{
    g_autoptr(Blob) bytes = tensor_open(tensor);
    return blob_read(bytes, sample, MIN(bytes->size, SAMPLE_BYTES), 0, error);
}

/* `pairs` has a tensor of each in turn. The last pair is sampled, as a head is seldom frozen. */
static bool compare_values(const GPtrArray *pairs, Likeness *likeness, GError **error)
{
    guint count = pairs->len / 2, samples = MIN(count, SAMPLED_TENSORS);
    *likeness = LIKENESS_SAME_VALUES;
    for (guint i = 0; i < samples && *likeness == LIKENESS_SAME_VALUES; i++) {
        size_t at = 2 * (count - 1 - (size_t)i * count / samples);
        uint8_t one[SAMPLE_BYTES] = {0}, other[SAMPLE_BYTES] = {0};
        if (!read_sample(pairs->pdata[at], one, error) ||
            !read_sample(pairs->pdata[at + 1], other, error))
            return false;
        if (memcmp(one, other, SAMPLE_BYTES) != 0)
            *likeness = LIKENESS_SAME_SHAPES;
    }
    return true;
}

static bool compare_weights(const Weights *one, const Weights *other, Likeness *likeness,
                            GError **error)
{
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < other->items->len; i++)
        g_hash_table_insert(by_name, (char *)unwrapped(weights_at(other, i)->name),
                            (void *)weights_at(other, i)->tensor);
    g_autoptr(GPtrArray) pairs = g_ptr_array_new();
    bool shapes_differ = false;
    for (guint i = 0; i < one->items->len; i++) {
        const Weight *weight = weights_at(one, i);
        const Tensor *match = g_hash_table_lookup(by_name, unwrapped(weight->name));
        if (!match)
            continue;
        shapes_differ |= !tensor_same_shape(weight->tensor, match);
        g_ptr_array_add(pairs, (void *)weight->tensor);
        g_ptr_array_add(pairs, (void *)match);
    }
    /* One format leaves out tied weights that another keeps, so a few names may be in only one. */
    guint shared = pairs->len / 2, most = MAX(one->items->len, other->items->len);
    *likeness = shared == 0 ? LIKENESS_DISJOINT : LIKENESS_OTHER_SHAPES;
    return shapes_differ || shared < most - most / 10 || compare_values(pairs, likeness, error);
}

static void *build_likeness(void *input, G_GNUC_UNUSED size_t *cost, GError **error)
{
    const Checkpoint *const *both = input;
    g_autoptr(Weights) one = open_weights(both[0], PRECISION_STORED, error);
    g_autoptr(Weights) other = one ? open_weights(both[1], PRECISION_STORED, error) : NULL;
    Likeness likeness;
    return other && compare_weights(one, other, &likeness, error)
               ? g_bytes_new(&likeness, sizeof likeness)
               : NULL;
}

bool likeness_compare(const Checkpoint *one, const Checkpoint *other, Likeness *likeness,
                      GError **error)
{
    static const MemoKind kind = {.build = build_likeness,
                                  .ref = (MemoRef)g_bytes_ref,
                                  .unref = (GDestroyNotify)g_bytes_unref};
    g_autofree char *key = g_strconcat(one->id, "\n", other->id, NULL);
    g_autoptr(GError) failure = NULL;
    g_autoptr(GBytes) known = memo_get(&kind, key, (const Checkpoint *[]){one, other}, &failure);
    *likeness = known ? *(const Likeness *)g_bytes_get_data(known, NULL) : LIKENESS_UNKNOWN;
    return error_ignore_permanent(error, &failure);
}

size_t likeness_count_ranks(const Checkpoint *checkpoint)
{
    const Subdir *subdir =
        checkpoint->layout ? layout_shards(checkpoint->layout, PRECISION_FULL) : NULL;
    return subdir && subdir->shards->count_unrecorded
               ? subdir->shards->count_unrecorded(subdir->listing)
               : 0;
}

static bool check_has_all(void *input, GError **error)
{
    const Checkpoint *const *both = input;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Weights) own = open_weights(both[0], PRECISION_FULL, &failure);
    g_autoptr(Weights) earlier = own ? open_weights(both[1], PRECISION_FULL, &failure) : NULL;
    if (!earlier)
        return error_ignore_permanent(error, &failure);
    g_autoptr(GHashTable) by_name = weights_by_name(own);
    WEIGHTS_FOR_EACH (weight, earlier) {
        const Weight *same = g_hash_table_lookup(by_name, weight->name);
        if (!same || tensor_count(same->tensor) < tensor_count(weight->tensor))
            return fail(error, CKPT_ERROR_INCOMPLETE,
                        "%s: has fewer files than %s, and lacks %s'%s'; let the save finish, or "
                        "gather the files of all nodes",
                        both[0]->address, both[1]->name, same ? "a part of " : "", weight->name);
    }
    return true;
}

bool likeness_check_ranks(const Checkpoint *checkpoint, const Checkpoint *earlier, GError **error)
{
    g_autofree char *key = g_strconcat("ranks ", checkpoint->id, "\n", earlier->id, NULL);
    return likeness_count_ranks(checkpoint) >= likeness_count_ranks(earlier) ||
           memo_check(check_has_all, key, (const Checkpoint *[]){checkpoint, earlier}, error);
}
