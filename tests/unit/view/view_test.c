#include "base/json.h"
#include "format/fixtures.h"
#include "tensor/limits.h"
#include "view/plan.h"

#define W TEXT("\1", "w")
#define MODULE_W TEXT("\x08", "module.w")
#define MODEL TEXT("\5", "model")

/* What checkpoint.pt holds, parsed again. */
static State *checkpoint_of(View *view)
{
    g_autoptr(Blob) file = view_checkpoint(view, NULL);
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
        g_autofree char *plain = plan_unwrap(cases[i][0]);
        cr_assert_str_eq(plain, cases[i][1]);
    }
}

Test(view, two_spellings_are_two_tensors_only_side_by_side)
{
    g_autoptr(State) plain = fixture_state(BYTES("}" W VECTOR "s."));
    g_autoptr(State) wrapped = fixture_state(BYTES("}" MODULE_W VECTOR "s."));
    g_autoptr(State) both = fixture_state(BYTES("}(" W VECTOR MODULE_W VECTOR "u."));
    ViewSpec avg = {.kind = VIEW_AVG}, unwrapped = {.kind = VIEW_AVG, .unwrapped = true};
    GError *error = NULL;
    cr_assert_null(fixture_view(avg, (State *[]){plain, wrapped}, 2, &error));
    assert_error(&error, CKPT_ERROR_UNSUPPORTED, "unwrapped/ to join");
    cr_assert_null(fixture_view(unwrapped, &both, 1, &error));
    assert_error(&error, CKPT_ERROR_UNSUPPORTED, "both be called 'w'");
    g_autoptr(View) joined = fixture_view(unwrapped, (State *[]){plain, wrapped}, 2, NULL);
    g_autoptr(View) apart = fixture_view(avg, (State *[]){both, both}, 2, NULL);
    cr_assert(joined->tensors->len == 1 && apart->tensors->len == 2);
    cr_assert_eq(view_fan_in(joined), 2);
}

Test(view, names_that_the_newest_lacks_are_added_and_listed)
{
    g_autoptr(State) old =
        fixture_state(BYTES("}" MODEL "}(" W VECTOR TEXT("\1", "x") VECTOR "us."));
    g_autoptr(State) new = fixture_state(BYTES("}" MODEL "}" W VECTOR "ss."));
    g_autoptr(View) view =
        fixture_view((ViewSpec){.kind = VIEW_AVG}, (State *[]){old, new}, 2, NULL);
    g_autoptr(State) saved = checkpoint_of(view);
    cr_assert_not_null(value_tensor(value_at(state_root(saved), "model.x")));
    g_autoptr(Blob) file = view_description(view, NULL);
    g_autoptr(json_object) about = json_read(file, SIZE_MAX, NULL);
    json_object *partial = json_member(about, "only_in_some_inputs", json_type_object);
    cr_assert(json_object_object_length(partial) == 1 && json_member(partial, "x", json_type_int));
}

Test(view, a_tuple_within_itself_stays_one_tuple)
{
    g_autoptr(State) state = fixture_state(BYTES("]q\0\x85q\1"
                                                 "0h\0h\1a0}(" W VECTOR TEXT("\1", "t") "h\1u."));
    g_autoptr(View) view = fixture_view((ViewSpec){0}, &state, 1, NULL);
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
    g_autoptr(View) view = fixture_view((ViewSpec){0}, &state, 1, NULL);
    GError *error = NULL;
    cr_assert_null(view_checkpoint(view, &error));
    assert_error(&error, CKPT_ERROR_LIMIT, "pytorch_model.bin");
    g_autoptr(Blob) flat = view_state_dict(view, NULL);
    cr_assert_not_null(flat);
}

static void assert_config(ViewSpec spec, const char *stored, const char *want)
{
    g_autoptr(State) state = fixture_state(BYTES("}" W VECTOR "s."));
    g_autoptr(View) view = fixture_view(spec, &state, 1, NULL);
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
    assert_config((ViewSpec){.kind = VIEW_FP32}, CONFIG("bfloat16"), CONFIG("float32"));
    assert_config((ViewSpec){.cast = VIEW_CAST_FP16}, CONFIG("bfloat16"), CONFIG("float16"));
    assert_config((ViewSpec){.kind = VIEW_WEIGHTS}, CONFIG("bfloat16"), NULL);
    assert_config((ViewSpec){.kind = VIEW_FP32}, "{\"dtype\": \"bfloat16\", ", NULL);
}
