#include "format/fixtures.h"

#define ENTRY(name, dtype, shape, offsets)                                                         \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"
#define FLAT "}" TEXT("\1", "w") VECTOR "s."

static GPtrArray *one_of_each_format(void)
{
    GPtrArray *files = blob_array_new();
    g_ptr_array_add(files, fixture_torch(BYTES(FLAT)));
    g_ptr_array_add(files, fixture_legacy(BYTES(FLAT)));
    g_ptr_array_add(files, fixture_safetensors("{" ENTRY("w", "F32", "2", "0,8") "}", 8));
    return files;
}

static void assert_refused(const char *header, size_t data_len, CkptError code, const char *words)
{
    g_autoptr(Blob) file = fixture_safetensors(header, data_len);
    GError *error = NULL;
    cr_assert_null(state_open_file(file, &error));
    assert_error(&error, code, words);
}

Test(state, a_file_cut_anywhere_is_incomplete)
{
    g_autoptr(GPtrArray) files = one_of_each_format();
    for (guint i = 0; i < files->len; i++) {
        Blob *whole = files->pdata[i];
        cr_assert(state_check_file(whole, NULL));
        for (uint64_t size = 0; size < whole->size; size++) {
            g_autoptr(Blob) cut = blob_slice(whole, 0, size);
            GError *error = NULL;
            cr_assert_not(state_check_file(cut, &error));
            assert_error(&error, CKPT_ERROR_INCOMPLETE, "");
            cr_assert_null(state_open_file(cut, &error));
            assert_error(&error, CKPT_ERROR_INCOMPLETE, "");
        }
    }
}

Test(state, other_files_are_neither_format)
{
    g_autoptr(Blob) file = fixture_blob(BYTES("version https://git-lfs.github.com/spec/v1\n"));
    GError *error = NULL;
    cr_assert_not(state_check_file(file, &error));
    assert_error(&error, CKPT_ERROR_FORMAT, "neither");
}

Test(state, parsing_takes_a_few_reads_and_happens_once)
{
    g_autoptr(Blob) file = probe_new(fixture_sample("exp2/checkpoint-400.pth"));
    cr_assert(state_check_file(file, NULL));
    cr_assert_eq(probe(file)->reads, 3); /* The head, the end and the directory. */
    g_autoptr(State) state = state_open_file(file, NULL);
    g_autoptr(State) again = state_open_file(file, NULL);
    cr_assert(state && state == again);
    cr_assert_eq(probe(file)->reads, 3 + 5); /* The same, and the pickle with its header. */
    cr_assert(state_has_optimizer(state));
}

Test(state, settings_are_not_an_optimizer)
{
    g_autoptr(State) state =
        fixture_state(BYTES("}" TEXT("\x09", "optimizer") "}" TEXT("\2", "lr") "K\1ss."));
    cr_assert_not(state_has_optimizer(state));
}

Test(state, a_long_legacy_pickle_is_read_in_growing_steps)
{
    g_autoptr(GString) pickle = g_string_new(NULL);
    for (int i = 0; i < 200000; i++)
        g_string_append(pickle, "N0");
    g_string_append_len(pickle, BYTES(FLAT));
    g_autoptr(Blob) file = probe_new(fixture_legacy(pickle->str, pickle->len));
    g_autoptr(State) state = state_open_file(file, NULL);
    cr_assert(state && value_tensor(value_get(state_root(state), "w")));
    cr_assert_leq(probe(file)->reads, 4);
}

Test(state, safetensors_names_metadata_and_order)
{
    g_autoptr(Blob) file = fixture_safetensors(
        "{ " ENTRY("\\u00e9\\ud83d\\ude00\\n", "U8", "",
                   "4, 5") ",\n\"__metadata__\": {\"step\": \"7\"}, "
                           "\"a\": {\"new\": [{\"x\": \"]\"}], \"shape\": [1, 2], "
                           "\"data_offsets\": [0, 4], \"dtype\": \"F16\"}}  ",
        5);
    g_autoptr(State) state = state_open_file(file, NULL);
    cr_assert_str_eq(value_text(value_get(state_all_metadata(state), "step")), "7");
    cr_assert_str_eq(value_text(value_key(state_root(state), 0)), "a");
    double number = 0;
    cr_assert(value_number(value_get(state_root(state), "\u00e9\U0001F600\n"), &number, NULL));
    cr_assert_eq(number, 4);
}

Test(state, malformed_safetensors_are_refused)
{
    assert_refused("{" ENTRY("w", "F32", "2", "0,8") "}", 9, CKPT_ERROR_FORMAT, "follow");
    assert_refused("{" ENTRY("w", "F32", "3", "0,8") "}", 8, CKPT_ERROR_FORMAT, "shape");
    assert_refused("{" ENTRY("w", "F32", "1", "4,8") "}", 8, CKPT_ERROR_FORMAT, "gap");
    assert_refused("{" ENTRY("w", "F32", "2", "8,0") "}", 8, CKPT_ERROR_FORMAT, "header");
    assert_refused("{" ENTRY("w", "F32", "-2", "0,8") "}", 8, CKPT_ERROR_FORMAT, "header");
    assert_refused("{" ENTRY("w", "F32", "2", "0,8") ",}", 8, CKPT_ERROR_FORMAT, "header");
    assert_refused("{" ENTRY("w", "U8", "18446744073709551624", "0,8") "}", 8, CKPT_ERROR_FORMAT,
                   "header");
    assert_refused("{" ENTRY("w", "U8", "4294967296,4294967296", "0,0") "}", 0, CKPT_ERROR_LIMIT,
                   "elements");
}

/* Each either gives a file that reads to its end, or a verdict. */
static bool serve(Blob *file)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(State) state = state_open_file(file, &error);
    g_autoptr(View) view = state ? fixture_view("avg", &state, 1, &error) : NULL;
    g_autoptr(Blob) out = view ? view_file(view, VIEW_CHECKPOINT, &error) : NULL;
    g_autoptr(GBytes) bytes = out ? blob_read_all(out, 1 << 20, &error) : NULL;
    cr_assert(bytes || error_is_permanent(error));
    return bytes != NULL;
}

Test(state, damage_anywhere_gives_a_view_or_a_verdict)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);
    g_autoptr(GPtrArray) files = one_of_each_format();
    g_ptr_array_add(files, fixture_sample("exp2/checkpoint-400.pth"));
    size_t served = 0, rounds = 4000;
    for (size_t round = 0; round < rounds; round++) {
        size_t len = 0;
        g_autofree char *bytes =
            g_bytes_unref_to_data(fixture_read(files->pdata[round % files->len]), &len);
        for (int n = g_rand_int_range(rand, 1, 4); n > 0; n--)
            bytes[g_rand_int_range(rand, 0, (int)MIN(len, 3000))] = (char)g_rand_int(rand);
        g_autoptr(Blob) damaged = fixture_blob(bytes, len);
        served += serve(damaged);
    }
    cr_assert(served > 0 && served < rounds);
}
