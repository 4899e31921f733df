"""Which names make the run, and in what order."""

from support.layouts import ABSENT, DOUBT, bare, check_all, full, lay_out, other, outcome
from support.runs import (
    assert_view,
    cut,
    names,
    save,
    save_files,
    weights,
    write,
)
from support.tensors import adam, mean


def test_series(mount, source, subtests):
    def ordered(*files, steps=None):
        wanted = {"latest": files[-1].split("/")[0]} | ({"avg/all": steps} if steps else {})
        # Saved in the wrong order, so that times cannot give the answer.
        return bare(*reversed(files)), wanted

    layouts = {
        "unit after": ordered("9epoch.pth", "10epoch.pth", steps="9+10"),
        "units after": ordered("m_1_epochs_90_steps.pt", "m_2_epochs_180_steps.pt", steps="90+180"),
        "letters": ordered("v_e9_s900.pth", "v_e10_s1000.pth", steps="900+1000"),
        "step before epoch": ordered(
            "I900_E9.pth", "I1000_E10.pth", "I1100_E10.pth", steps="900+1000+1100"
        ),
        "padded score": ordered("ppl_12.500_step_1.pt", "ppl_ 8.250_step_2.pt", steps="1+2"),
        "score first": ordered("0.91_epoch9.pt", "0.85_epoch10.pt", steps="9+10"),
        "thousands": ordered("model_500.pt", "model_2k.pt", steps="500+2000"),
        "thousands alone": ordered("m_500.pt", "m_1k.pt", "m_2k.pt", steps="500+1000+2000"),
        "millions": ordered("m_900k.pt", "m_1M.pt", "m_1.5M.pt", steps="900000+1000000+1500000"),
        "a size is no step": (bare("gpt_125M.pt", "gpt_350M.pt"), {"avg/all": ABSENT}),
        "versions": ordered("model_v9.pt", "model_v10.pt", steps="9+10"),
        "whole reward": ordered("a_1_reward_90.pt", "a_2_reward_-20.pt", steps="1+2"),
        "being saved": (
            bare("step_1/model.pt", "step_2.saving/model.pt", "step_3_in_progress/model.pt"),
            {"latest": "step_1"},
        ),
        "underscore while saving": (
            bare("step_5/model.pt", "step_10/model.pt", "_step_15/model.pt"),
            {"latest": "step_10", "avg/all": "5+10"},
        ),
        "underscore on a file": (bare("ckpt_1.pt", "_ckpt_2.pt"), {"latest": "ckpt_1.pt"}),
        "underscore always": ordered("_step_9/model.pt", "_step_10/model.pt", steps="9+10"),
        "batch": ordered("epoch_1_batch_9.pt", "epoch_2_batch_1.pt", steps="1000000009+2000000001"),
        "step resets": ordered("e1_step5.pt", "e1_step9.pt", "e2_step5.pt"),
        "step first": ordered("step5_epoch1.pt", "step9_epoch1.pt", "step5_epoch2.pt"),
        "stages": ordered("stage1_epoch1.pt", "stage1_epoch2.pt", "stage2_epoch1.pt"),
        "fraction": ordered("epoch_0.25.pt", "epoch_0.5.pt", "epoch_1.0.pt"),
        "midnight": ordered("net_20240115_230000.pt", "net_20240116_040000.pt"),
        "dashed date": ordered("m_2024-12-31_23-59-59.pt", "m_2025-01-01_00-00-01.pt"),
        "unix time": ordered("m_9_1699999123.pt", "m_10_1700000456.pt"),
        "whole score": ordered("model_9_acc_93.pt", "model_10_acc_91.pt", steps="9+10"),
        "hash": ordered("epoch9-0a1b2c3d.pt", "epoch10-ff00aa11.pt", steps="9+10"),
        "falling rate": ordered("epoch9_lr0.1.pt", "epoch10_lr0.01.pt", steps="9+10"),
        "glued": ordered("unet9.pt", "unet10.pt", steps="9+10"),
        "middle": ordered("unet_9_x.pt", "unet_10_x.pt", steps="9+10"),
        "no suffix": ordered("checkpoint_900", "checkpoint_1000", steps="900+1000"),
        "odd suffix": ordered("checkpoint_epoch_9.pyth", "checkpoint_epoch_10.pyth"),
        "number last": ordered("model.pt.900", "model.pt.1000", steps="900+1000"),
        "model's name": ordered("gpt2-900/model.safetensors", "gpt2-1000/model.safetensors"),
        "one down": ordered("000900/mine/model.safetensors", "001000/mine/model.safetensors"),
        "started again": (
            bare("20240101_epoch1.pt", "20240101_epoch2.pt", "20240202_epoch1.pt"),
            {"latest": "20240202_epoch1.pt", "avg/last-2": ABSENT},
        ),
        "twice in an epoch": (
            {
                "epoch=0-val_loss=0.9.ckpt": full(1, epoch=0, global_step=10),
                "epoch=1-val_loss=0.2.ckpt": full(3, epoch=1, global_step=30),
                "epoch=1-val_loss=0.5.ckpt": full(2, epoch=1, global_step=20),
            },
            {
                "latest": "epoch=1-val_loss=0.2.ckpt",
                "avg/last-1": "epoch=1-val_loss=0.2.ckpt",
                "fp32/1": DOUBT,
            },
        ),
        "text": ({"step_1": "a note", "step_2": "another"}, {"latest": ABSENT}),
        "networks": (
            {"resnet-18/model.pt": other(1, "a"), "resnet-50/model.pt": other(2, "b")},
            {"latest": ABSENT},
        ),
    }
    check_all(mount, source, subtests, layouts)


def test_roles(mount, source, subtests):
    optimizer = adam(weights(1))
    layouts = {
        "discriminator": (
            {"netG_epoch_1.pth": weights(1), "netD_epoch_1.pth": other(1)},
            {"latest": "netG_epoch_1.pth"},
        ),
        "no suffix": (
            {"g_00001": {"generator": weights(1)}, "do_00001": full(2)},
            {"latest": "g_00001"},
        ),
        "by content": (
            {"a_1.pt": {"adam": optimizer, "epoch": 1}, "b_1.pt": weights(1)},
            {"latest": "b_1.pt"},
        ),
        "a model called opt": (
            {"opt-125m_step1.pt": weights(1), "optimizer_step1.pt": optimizer},
            {"latest": "opt-125m_step1.pt"},
        ),
        "student": (bare("student_1.pt", "teacher_1.pt"), {"latest": "student_1.pt"}),
        "outputs": ({"agent_1.pt": weights(1), "preds_2.pt": other(1)}, {"latest": "agent_1.pt"}),
        "only an EMA": (bare("ema_1.pt", "ema_2.pt"), {"latest": "ema_2.pt"}),
        "optimizer not yet saved": (
            {
                **{f"{name}_{n}.pt": weights(n) for n in (1, 2) for name in ("model", "ema")},
                **{f"optimizer_{n}.pt": optimizer for n in (1, 2)},
                **bare("model_3.pt", "ema_3.pt"),
            },
            {"latest": "model_2.pt"},
        ),
        "state not yet saved": (
            {f"trainer_{n}.pt": {"adam": optimizer} for n in (1, 2)}
            | bare("net_1.pt", "net_2.pt", "net_3.pt"),
            {"latest": "net_2.pt"},
        ),
        "state with only a number": (
            {f"{n}.state": optimizer for n in (1, 2)} | bare("net_1.pt", "net_2.pt", "net_3.pt"),
            {"latest": "net_2.pt"},
        ),
        "state alone": ({f"{n}.state": optimizer for n in (1, 2)}, {"latest": ABSENT}),
        "optimizer now and then": (
            {"optimizer_2.pt": optimizer, **bare("model_1.pt", "model_2.pt", "model_3.pt")},
            {"latest": "model_3.pt"},
        ),
        "unnumbered": (
            {"G.pth": weights(1), "D.pth": other(1), "adam.pth": optimizer},
            {"latest": "G.pth"},
        ),
    }
    check_all(mount, source, subtests, layouts)


def test_folder_named_after_the_model_comes_from_one_source(mount, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    for seed, source in enumerate([first, second]):
        lay_out(source, {f"gpt2-{n}/model.safetensors": weights(10 * seed + n) for n in (1, 2)})
    write(second / "gpt2-1/config.json", "{}")
    cut(first / "gpt2-2/model.safetensors")
    write(first / "gpt2-2/vocab.txt")
    save(first / "bert-3/model.safetensors", weights(1))
    save_files(second / "bert-3", [1])
    tree = mount(first, second)
    assert names(tree / "gpt2-1") == names(tree / "gpt2-2") == {"model.safetensors"}
    assert_view(tree / "avg/all", mean([weights(1), weights(12)]))
    assert outcome(tree / "gpt2-1/latest") == "model.safetensors"
    assert {"latest", "checkpoint-1.pth", "model.safetensors"} <= names(tree / "bert-3")


def test_pattern_may_count_versions(mount, run):
    lay_out(run, bare("model-v2.pt", "model-v1.pt"))
    assert outcome(mount(r"--pattern=model-v(\d+)\.pt", run) / "latest") == "model-v2.pt"
