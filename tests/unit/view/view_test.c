#include "base/json.h"
#include "format/fixtures.h"
#include "tensor/limits.h"

#define W TEXT("\1", "w")
#define MODULE_W TEXT("\x08", "module.w")
#define MODEL TEXT("\5", "model")

/* What checkpoint.pt holds, parsed again. */
static State *checkpoint_of(View *view)
{
    g_autoptr(Blob) file = view_file(view, VIEW_CHECKPOINT, NULL);
    cr_assert_not_null(file);
    return state_open_file(file, NULL);
}

Test(view, unwrapping_drops_whole_components_only)
{
    static const char *const cases[][2] = {{"module._orig_mod.a._orig_mod.w", "a.w"},
                                           {"_orig_mod.module.w", "w"},
                                           {"_forward_module.w", "w"},
                                           {"module.module.w", "module.w"},
                                           {"submodule.w", "submodule.w"},
                                           {"a.module.my_orig_mod.w", "a.module.my_orig_mod.w"}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *plain = weights_unwrap_name(cases[i][0]);
        cr_assert_str_eq(plain, cases[i][1]);
    }
}

Test(view, two_spellings_are_two_tensors_only_side_by_side)
{
    g_autoptr(State) plain = fixture_state(BYTES("}" W VECTOR "s."));
    g_autoptr(State) wrapped = fixture_state(BYTES("}" MODULE_W VECTOR "s."));
    g_autoptr(State) both = fixture_state(BYTES("}(" W VECTOR MODULE_W VECTOR "u."));
    const char *avg = "avg", *unwrapped = "avg/unwrapped";
    GError *error = NULL;
    cr_assert_null(fixture_view(avg, (State *[]){plain, wrapped}, 2, &error));
    assert_error(&error, CKPT_ERROR_UNSUPPORTED, "unwrapped/ to join");
    cr_assert_null(fixture_view(unwrapped, &both, 1, &error));
    assert_error(&error, CKPT_ERROR_UNSUPPORTED, "both be called 'w'");
    g_autoptr(View) joined = fixture_view(unwrapped, (State *[]){plain, wrapped}, 2, NULL);
    g_autoptr(View) apart = fixture_view(avg, (State *[]){both, both}, 2, NULL);
    cr_assert(joined->weights->items->len == 1 && apart->weights->items->len == 2);
    cr_assert_eq(joined->fan_in, 2);
}

Test(view, coefficients_weigh_the_terms_that_have_a_name)
{
    g_autoptr(State) one =
        fixture_state(BYTES("}" W VECTOR_OF(STORAGE("0", "\2"), "\0", "\1") "s."));
    g_autoptr(State) two =
        fixture_state(BYTES("}" W VECTOR_OF(STORAGE("0", "\2"), "\1", "\1") "s."));
    g_autoptr(State) other = fixture_state(BYTES("}" TEXT("\1", "x") VECTOR "s."));
    g_autoptr(Weights) a = fixture_find(one, NULL);
    g_autoptr(Weights) b = fixture_find(two, NULL);
    g_autoptr(Weights) c = fixture_find(other, NULL);
    g_autoptr(Weights) mean = weights_combine(
        (Term[]){{c, "c", 5, NULL}, {a, "a", 1, NULL}, {b, "b", 3, NULL}}, 3, NULL, NULL);
    float got = 0;
    cr_assert(blob_read(weights_at(mean, 0)->tensor->storage->bytes, &got, sizeof got, 0, NULL));
    cr_assert_eq(got, 1.75F);
}

Test(view, names_that_the_newest_lacks_are_added_and_listed)
{
    g_autoptr(State) old =
        fixture_state(BYTES("}" MODEL "}(" W VECTOR TEXT("\1", "x") VECTOR "us."));
    g_autoptr(State) new = fixture_state(BYTES("}" MODEL "}" W VECTOR "ss."));
    g_autoptr(View) view = fixture_view("avg", (State *[]){old, new}, 2, NULL);
    g_autoptr(State) saved = checkpoint_of(view);
    cr_assert_not_null(value_tensor(value_at(state_root(saved), "model.x")));
    g_autoptr(json_object) about = json_read(view->description, SIZE_MAX, NULL);
    json_object *partial = json_member(about, "only_in_some_inputs", json_type_object);
    cr_assert(json_object_object_length(partial) == 1 && json_member(partial, "x", json_type_int));
}

Test(view, a_tuple_within_itself_stays_one_tuple)
{
    g_autoptr(State) state = fixture_state(BYTES("]q\0\x85q\1"
                                                 "0h\0h\1a0}(" W VECTOR TEXT("\1", "t") "h\1u."));
    g_autoptr(View) view = fixture_view("weights", &state, 1, NULL);
    g_autoptr(State) saved = checkpoint_of(view);
    const Value *tuple = value_get(state_root(saved), "t");
    cr_assert(value_is(tuple, VALUE_TUPLE) && value_at(tuple, "0.0") == tuple);
}

Test(view, a_graph_too_deep_to_pickle_still_gives_its_weights)
{
    g_autoptr(GString) pickle = g_string_new_len(BYTES("}(" W VECTOR TEXT("\1", "x") "N"));
    for (int i = 0; i < 2 * LIMIT_DEPTH; i++)
        g_string_append_c(pickle, '\x85');
    g_string_append(pickle, "u.");
    g_autoptr(State) state = fixture_state(pickle->str, pickle->len);
    g_autoptr(View) view = fixture_view("weights", &state, 1, NULL);
    GError *error = NULL;
    cr_assert_null(view_file(view, VIEW_CHECKPOINT, &error));
    assert_error(&error, CKPT_ERROR_LIMIT, "pytorch_model.bin");
    g_autoptr(Blob) flat = view_file(view, VIEW_STATE_DICT, NULL);
    cr_assert_not_null(flat);
}

static void assert_config(const char *steps, const char *stored, const char *want)
{
    g_autoptr(State) state = fixture_state(BYTES("}" W VECTOR "s."));
    g_autoptr(View) view = fixture_view(steps, &state, 1, NULL);
    g_autoptr(Blob) source = fixture_blob(stored, strlen(stored));
    g_autoptr(Blob) config = view_config(view, source, NULL);
    g_autofree char *got = g_malloc0(config->size + 1);
    cr_assert(blob_read(config, got, config->size, 0, NULL));
    cr_assert_str_eq(got, want ? want : stored);
}

#define CONFIG(dtype)                                                                              \
    "\xef\xbb\xbf{\r\n \"x\": [1e-05, NaN, \"}\"], \"dtype\" : \"" dtype                           \
    "\",\r\n \"text_config\": {\"torch_dtype\": \"" dtype "\"}, "                                  \
    "\"quantization_config\": {\"dtype\": \"int8\"}, \"torch_dtype\": null}\r\n"

Test(view, config_changes_in_nothing_but_the_type)
{
    assert_config("fp32", CONFIG("bfloat16"), CONFIG("float32"));
    assert_config("weights/fp16", CONFIG("bfloat16"), CONFIG("float16"));
    assert_config("weights", CONFIG("bfloat16"), NULL);
    assert_config("fp32", "{\"dtype\": \"bfloat16\", ", NULL);
}
