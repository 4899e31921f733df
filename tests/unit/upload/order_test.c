#include "upload/send/order.h"

#include "store/s3/upload.h"

#include <criterion/criterion.h>

/* `names` are given from the smallest file to the largest. A star marks the guard. */
static void assert_order(const char *names, guint replaced, const char *wanted)
{
    g_auto(GStrv) paths = g_strsplit(names, " ", -1);
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(g_free);
    for (char **path = paths; *path; path++) {
        UploadFile member = {.path = *path, .status.st_size = path - paths};
        g_ptr_array_add(files, g_memdup2(&member, sizeof member));
    }
    UploadUnit unit = {.kind = UNIT_FOLDER, .files = files};
    order_sort(&unit, files);
    const UploadFile *guard = order_guard(&unit, files, replaced);
    g_autoptr(GString) got = g_string_new(NULL);
    for (guint i = 0; i < files->len; i++)
        g_string_append_printf(got, "%s%s%s", i ? " " : "", files->pdata[i] == guard ? "*" : "",
                               unit_file(&unit, i)->path);
    cr_assert_str_eq(got->str, wanted);
}

Test(order, trainers_need_no_guard)
{
    assert_order("trainer_state.json rng_state.pth model.safetensors optimizer.pt", 0,
                 "rng_state.pth optimizer.pt model.safetensors trainer_state.json");
    assert_order("random_states_0.pkl model.safetensors optimizer.bin", 0,
                 "random_states_0.pkl optimizer.bin model.safetensors");
    assert_order("model.safetensors.index.json model-00001-of-00002.safetensors", 0,
                 "model-00001-of-00002.safetensors model.safetensors.index.json");
    assert_order(".metadata __0_0.distcp", 0, "__0_0.distcp .metadata");
    assert_order("mp_rank_00_model_states.pt zero_pp_rank_0_mp_rank_00_optim_states.pt", 0,
                 "zero_pp_rank_0_mp_rank_00_optim_states.pt mp_rank_00_model_states.pt");
    assert_order("state.pth model.safetensors optimizer.pt", 0,
                 "optimizer.pt state.pth model.safetensors");
}

Test(order, what_could_pass_for_the_whole_is_guarded)
{
    assert_order("state.pth model.safetensors", 0, "state.pth *model.safetensors");
    assert_order("model.pt vae/model.pt", 0, "vae/model.pt *model.pt");
    assert_order("model.pt optimizer.pt", 2, "optimizer.pt *model.pt");
    assert_order(".metadata __0_0.distcp", 2, "__0_0.distcp *.metadata");
    assert_order("model.pt optimizer.pt", 1, "optimizer.pt model.pt");
}

Test(order, parts_fit_the_limits_of_s3)
{
    const uint64_t mib = 1 << 20, largest = 10000 * (5120 * mib);
    for (uint64_t size = 1; size <= largest; size += size / 7 + 1) {
        uint64_t part = s3_part_size(size);
        cr_assert(part >= 5 * mib && part <= 5120 * mib && (size + part - 1) / part <= 10000);
    }
    cr_assert_eq(s3_part_size(largest), 5120 * mib);
}
