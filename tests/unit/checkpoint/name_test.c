#include "checkpoint/name.h"

#include <criterion/criterion.h>

/* A final slash marks a folder. */
static void parse(const char *text, Name *name)
{
    g_autofree char *bare = g_strndup(text, strcspn(text, "/"));
    name_parse(bare, g_str_has_suffix(text, "/"), NULL, name);
}

Test(name, steps)
{
    static const struct {
        const char *text;
        int64_t step;
    } cases[] = {
        {"checkpoint-12.pth", 12},
        {"CHECKPOINT-12.PTH.TAR", 12},
        {"ckpt_epoch_3/", 3},
        {"training-state-0002048.pt", 2048},
        {"000100/", 100},
        {"global_step40/", 40},
        {"epoch=3-step=400.ckpt", 400},
        {"epoch=3-step=400-v2.ckpt/", 400},
        {"run--val_loss=0.1234-epoch=3.ckpt", 3},
        {"model-val_loss=0.21-epoch=7-consumed_samples=640.0.ckpt", 7},
        {"network-snapshot-0000008-0.100.pkl", 8},
        {"ep1-ba500-rank0.pt", 500},
        {"checkpoint12.pt", 12},
        {"checkpoint_12_5000.pt", 5000},
        {"iter_0001000/", 1000},
        {"model_0004999.pth", 4999},
        {"resnet50_epoch10_acc0.93.pth", 10},
        {"name-step00001000.safetensors", 1000},
        {"name-000010.safetensors", 10},
        {"name-000010-state/", 10},
        {"03-0.25.keras", 3},
        {"weights.03-0.25.weights.h5", 3},
        {"caf\xe9 step=9.pt", 9},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Name) name;
        parse(cases[i].text, &name);
        cr_expect(name.role == ROLE_NUMBERED && name.step == cases[i].step, "%s", cases[i].text);
    }
}

Test(name, roles)
{
    static const struct {
        const char *text;
        Role role;
    } cases[] = {
        {"last.ckpt", ROLE_LAST},
        {"checkpoint_last.pt", ROLE_LAST},
        {"run--epoch=3-last.ckpt", ROLE_LAST},
        {"model_best.pth.tar", ROLE_BEST},
        {"best_acc_epoch_12.pth", ROLE_BEST},
        {"checkpoint.best_bleu_27.1234.pt", ROLE_BEST},
        {"resnet50.pth", ROLE_PLAIN},
        {"seed_42.pt", ROLE_PLAIN},
        {"checkpoint-99999999999999999999999.pt", ROLE_PLAIN},
        {"model-00001-of-00003.safetensors", ROLE_NONE},
        {"rng_state_0.pth", ROLE_NONE},
        {"bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt", ROLE_NONE},
        {"ep1-ba500-rank1.pt", ROLE_NONE},
        {"run--epoch=3-EMA.ckpt", ROLE_NONE},
        {"version_3/", ROLE_NONE},
        {"seed_42/", ROLE_NONE},
        {"model_7b/", ROLE_NONE},
        {"tmp-checkpoint-5/", ROLE_NONE},
        {"checkpoint-2.pth.tmp", ROLE_NONE},
        {"._checkpoint-2.pth", ROLE_NONE},
        {"100.orbax-checkpoint-tmp-17/", ROLE_NONE},
        {"step_100.png", ROLE_NONE},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Name) name;
        parse(cases[i].text, &name);
        cr_expect_eq(name.role, cases[i].role, "%s", cases[i].text);
    }
}

Test(name, a_metric_does_not_split_a_series)
{
    g_auto(Name) plain, scored, other;
    parse("epoch=3-step=400.ckpt", &plain);
    parse("epoch=10-step=900-val_loss=nan.ckpt", &scored);
    parse("epoch=3.ckpt", &other);
    cr_assert_str_eq(plain.series, scored.series);
    cr_assert_str_neq(plain.series, other.series);
}

Test(name, only_plain_names_give_a_direction)
{
    static const char *const lower[] = {"val_loss", "eval/loss_epoch", "valLoss", "top1_error",
                                        "wer"};
    static const char *const higher[] = {"max_accuracy", "best_acc1", "val_mIoU", "eval_f1",
                                         "top1"};
    static const char *const unknown[] = {"val_xi",   "score", "loss_scale",
                                          "neg_loss", "lr",    "heap"};
    for (size_t i = 0; i < G_N_ELEMENTS(lower); i++)
        cr_expect_eq(name_direction(lower[i]), DIRECTION_MIN, "%s", lower[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(higher); i++)
        cr_expect_eq(name_direction(higher[i]), DIRECTION_MAX, "%s", higher[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(unknown); i++)
        cr_expect_eq(name_direction(unknown[i]), DIRECTION_UNKNOWN, "%s", unknown[i]);
}
