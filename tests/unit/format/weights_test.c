#include "format/fixtures.h"
#include "format/weights.h"

#define DICT(items) "}(" items "u"
#define KEY(letter) TEXT("\1", letter)
#define MODEL TEXT("\5", "model")
#define PLAIN DICT(KEY("w") VECTOR)
#define OPTIMIZER DICT(TEXT("\5", "state") DICT("K\0" PLAIN) TEXT("\x0c", "param_groups") "]")

static void assert_names(Weights *weights, const char *want)
{
    cr_assert_not_null(weights, "no weights for %s", want);
    g_autoptr(GString) names = g_string_new(weights->path);
    g_string_append_c(names, ':');
    for (guint i = 0; i < weights->items->len; i++)
        g_string_append_printf(names, " %s", weights_at(weights, i)->name);
    cr_assert_str_eq(names->str, want);
    weights_unref(weights);
}

static void assert_found(const char *pickle, size_t len, const char *want)
{
    g_autoptr(State) state = fixture_state(pickle, len);
    assert_names(fixture_find(state, NULL), want);
}

static void assert_refused(const char *pickle, size_t len, CkptError code, const char *words)
{
    g_autoptr(State) state = fixture_state(pickle, len);
    GError *error = NULL;
    cr_assert_null(fixture_find(state, &error));
    assert_error(&error, code, words);
}

Test(weights, a_flat_dict_may_have_other_things_beside_it)
{
    assert_found(BYTES(DICT(KEY("w") VECTOR KEY("e") "K\1" KEY("o")
                                OPTIMIZER TEXT("\x0e", "m._extra_state") PLAIN) "."),
                 ": w");
}

Test(weights, the_first_known_key_with_tensors_wins)
{
    assert_found(BYTES(DICT(MODEL PLAIN TEXT("\x0a", "state_dict") PLAIN) "."), "state_dict: w");
    assert_found(BYTES(DICT(MODEL PLAIN TEXT("\x0a", "state_dict") "}") "."), "model: w");
}

Test(weights, a_guess_passes_over_optimizers_and_schedulers)
{
    assert_found(
        BYTES(DICT(KEY("o") OPTIMIZER TEXT("\x09", "scheduler") PLAIN KEY("g") "]" PLAIN "a") "."),
        "g.0: w");
    assert_refused(BYTES(OPTIMIZER "."), CKPT_ERROR_ABSENT, "--weights-key");
}

#define COUNTER "ctorch._utils\n_rebuild_tensor_v2\n(" STORAGE("0", "\2") "K\0))\x89}tR"

Test(weights, single_numbers_are_weights_only_on_their_own)
{
    assert_found(BYTES(DICT(MODEL DICT(KEY("n") COUNTER KEY("g") PLAIN)) "."), "model.g: w");
    assert_found(BYTES(DICT(MODEL DICT(KEY("n") COUNTER)) "."), "model: n");
}

Test(weights, a_guess_never_chooses)
{
    assert_refused(BYTES(DICT(MODEL DICT(KEY("g") PLAIN KEY("d") PLAIN)) "."),
                   CKPT_ERROR_UNSUPPORTED, "'model.g', 'model.d'; choose with --weights-key");
    assert_refused(BYTES(DICT(KEY("w") VECTOR KEY("g") PLAIN) "."), CKPT_ERROR_UNSUPPORTED,
                   "whole file");
}

Test(weights, a_path_flattens_what_is_nested)
{
    g_autoptr(State) state = fixture_state(BYTES(DICT(KEY("g") PLAIN KEY("d") PLAIN) "."));
    g_autoptr(Weights) weights = weights_find(state, &(WeightsQuery){.path = ""}, NULL);
    assert_names(weights_ref(weights), ": g.w d.w");
    Weights *stripped = weights_strip_prefix(weights, "d.");
    assert_names(stripped, ": w");
    GError *error = NULL;
    cr_assert_null(weights_find(state, &(WeightsQuery){.path = "x"}, &error));
    assert_error(&error, CKPT_ERROR_ABSENT, "'x'");
}

#define BESIDE_W(item) BYTES(DICT(MODEL DICT(KEY("w") VECTOR item)) ".")

Test(weights, nothing_that_holds_a_tensor_is_dropped)
{
    const CkptError code = CKPT_ERROR_UNSUPPORTED;
    assert_refused(BESIDE_W(KEY("s") "ctorch._utils\n_rebuild_sparse_tensor\n)R"), code,
                   "'s' is sparse");
    assert_refused(
        BESIDE_W(KEY("s") "ctorch.distributed._shard.sharded_tensor.api\nShardedTensor\n)\x81"),
        code, "slice");
    assert_refused(BESIDE_W(KEY("x") "cm\nBox\n" VECTOR "\x85R"), code, "'x' holds tensors");
    assert_refused(BESIDE_W("N" VECTOR), code, "not text");
    assert_refused(BESIDE_W(KEY("a") PLAIN TEXT("\3", "a.w") VECTOR), code, "two tensors");
}

Test(weights, cycles_and_doubling_graphs_end_quickly)
{
    assert_refused(BYTES(DICT(MODEL "}q\0(" KEY("w") VECTOR KEY("c") "h\0u") "."),
                   CKPT_ERROR_UNSUPPORTED, "within itself");
    /* Each "2\x86" pairs a value with itself: 2^60 paths lead to None. */
    g_autoptr(GString) pickle = g_string_new_len(BYTES("}(" KEY("w") VECTOR KEY("x") "N"));
    for (int i = 0; i < 60; i++)
        g_string_append(pickle, "2\x86");
    g_string_append(pickle, "u.");
    assert_found(pickle->str, pickle->len, ": w");
}
