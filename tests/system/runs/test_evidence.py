"""How `latest` and `best` are chosen in the layouts that people's own scripts write.

Each layout lists its files in the order in which they were saved, a minute apart.
"""

import errno
import json
import os
import subprocess

import pytest
import torch

from support.commands import report
from support.mount import run_ckptfs
from support.runs import (
    VIRTUAL,
    assert_logged,
    assert_view,
    assert_view_fails,
    cut,
    index,
    names,
    raises_errno,
    save,
    save_checkpoint,
    save_files,
    set_time,
    weights,
    write,
)
from support.tensors import adam, mean

DOUBT, ABSENT = errno.EIO, errno.ENOENT


def full(seed, **recorded):
    return {"model": weights(seed), "optimizer": adam(weights(seed)), **recorded}


def other(seed, name="critic"):
    return {f"{name}.weight": torch.full((2, 3), float(seed))}


def bare(*files):
    return {name: weights(seed) for seed, name in enumerate(files)}


def lay_out(run, files):
    for minute, (name, content) in enumerate(files.items(), 1):
        (write if isinstance(content, str) else save)(run / name, content)
        set_time(run / name, 1_000_000 + 60 * minute)
    return run


def outcome(path):
    try:
        return os.readlink(path)
    except OSError as error:
        return error.errno


def check_all(mount, source, subtests, layouts):
    """`layouts` maps a title to its files, and to where some names must lead."""
    for title, (files, _) in layouts.items():
        lay_out(source / title, files)
    tree = mount(source)
    for title, (_, wanted) in layouts.items():
        with subtests.test(title):
            assert {name: outcome(tree / title / f"@{name}") for name in wanted} == wanted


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


def test_unnumbered(mount, source, subtests):
    def against(name, content, wins, **recorded):
        files = {f"ckpt_{n}.pt": full(n, **dict.fromkeys(recorded or ["epoch"], n)) for n in (4, 8)}
        return files | {name: content}, {"latest": name if wins else "ckpt_8.pt"}

    layouts = {
        "rolling": against("checkpoint.pt", full(9, epoch=9), True),
        "stale": against("checkpoint.pt", full(7, epoch=7), False),
        "tie": against("final.pt", full(8, epoch=8), False),
        "own counter": against("model.pt", full(9, seen=9), True, seen=1),
        "own counter behind": against("last.pt", full(7, seen=7), False, seen=1),
        "final by time": against("model_final.pt", weights(9), True),
        "end by time": against("train_end.pt", weights(9), True),
        "most recent": against("most_recent.pt", weights(9), True),
        "counter as text": against("checkpoint.pt", full(9, epoch="9"), True),
        "tuples": (
            {f"ckpt{name}.pt": (weights(n), n) for name, n in {"_4": 4, "_8": 8, "": 9}.items()},
            {"latest": "ckpt.pt"},
        ),
        "rolling folder": (
            {"step_8/model.pt": full(8, step=8), "interrupted/model.pt": full(9, step=9)},
            {"latest": "interrupted"},
        ),
        "final folder": (bare("step_8/model.pt", "gpt-final/model.pt"), {"latest": "gpt-final"}),
        "folder of other things": (
            bare("step_8/model.pt", "final_images/x.pt", "best_images/x.pt"),
            {"latest": "step_8", "best": ABSENT},
        ),
        "final that lacks a part": (
            {"model_1_part1.pt": other(1, "a"), "model_1_part2.pt": other(1, "b")}
            | {"model_final_part1.pt": other(2, "a")},
            {"latest": "model_1_part1.pt"},
        ),
        "export": against("export.pt", weights(9), False),
        "mean": against("averaged_last.pt", weights(9), False),
        "scratch": against("tmp.pt", full(9, epoch=9), False),
        "interrupted": against("interrupted.pt", full(9, epoch=9), True),
        "another network": against("head.pt", {"model": other(1), "epoch": 9}, False),
        "best that resumes": against("best.pt", full(9, epoch=9), True),
        "best that does not": against("best.pt", {"model": weights(9), "epoch": 9}, False),
        "minus one": (bare("ckpt10.pt", "ckpt-1.pt"), {"latest": "ckpt-1.pt", "avg/all": "10"}),
        "older stranger": (
            {"resnet.pt": full(1, epoch=90), "ckpt_4.pt": full(4, epoch=4)},
            {"latest": "ckpt_4.pt"},
        ),
        "a setting is no counter": (
            {
                "ckpt_4.pt": full(4, limit=8, it=40),
                "ckpt_8.pt": full(8, limit=8, it=80),
                "last.pt": full(9, limit=8, it=85),
            },
            {"latest": "last.pt"},
        ),
        "counter against a name": (
            {"epoch_8.pt": weights(8), "checkpoint.pt": full(9, epoch=9, step=5)},
            {"latest": "checkpoint.pt"},
        ),
        "copied out of order": (
            {"final.pt": full(9, epoch=9), "latest.pt": full(8, epoch=8)},
            {"latest": "final.pt"},
        ),
        "export without an optimizer": (
            {
                "step_1/model.pt": weights(1),
                "step_1/optimizer.pt": adam(weights(1)),
                "final/model.pt": weights(2),
            },
            {"latest": "step_1", "fp32/latest": "step_1"},
        ),
    }
    check_all(mount, source, subtests, layouts)


def test_kinds_of_state(mount, source, subtests):
    def after(earlier, newest, is_complete):
        files = {
            f"step_{n}/{name}": full(n) if "both" in name else weights(n)
            for n, each in {1: earlier, 2: earlier, 3: newest}.items()
            for name in each
        }
        return files, {"latest": "step_3" if is_complete else "step_2"}

    ranks = ["model.pt", "optimizer_rank0.pt", "optimizer_rank1.pt", "rng_state_0.pth"]
    layouts = {
        "optimizer": after(["model.pt", "optimizer.pt"], ["model.pt"], False),
        "scheduler": after(["model.pt", "scheduler.pt"], ["model.pt"], False),
        "EMA": after(["model.pt", "ema.pt"], ["model.pt"], False),
        "subfolder": after(["model.pt", "optim/state.pt"], ["model.pt"], False),
        "decoder": after(["encoder.pt", "decoder.pt"], ["encoder.pt"], False),
        "generator": after(["G.pt", "D.pt"], ["D.pt"], False),
        "own marker": after(["model.pt", "DONE"], ["model.pt"], False),
        "fewer ranks": after(ranks, ["model.pt", "optimizer.bin", "rng_state.pth"], True),
        "optimizer by content": after(["model.pt", "x_both.pt"], ["model.pt"], False),
        "one file now": after(["model.pt", "optimizer.pt"], ["both.pt"], True),
        "evaluated later": after(["model.pt", "metrics.pt", "outputs.pt"], ["model.pt"], True),
    }
    check_all(mount, source, subtests, layouts)


def lightning(seed, table, name="ModelCheckpoint"):
    key = name + "{'monitor': 'val_xi', 'mode': 'max'}"
    stopping = "EarlyStopping{'monitor': 'val_loss', 'mode': 'min'}"
    return full(seed, callbacks={stopping: {"wait_count": 0}, key: {"best_k_models": table}})


def test_best(mount, source, subtests):
    def scored(key, *scores, **stored):
        files = {f"ckpt_{n}.pt": full(n, epoch=n, **{key: x}) for n, x in enumerate(scores, 1)}
        return files | {f"{name}.pt": content for name, content in stored.items()}

    table = {"/x/a-1.ckpt": 0.9, "/x/a-2.ckpt": 0.1}
    layouts = {
        "held out first": (scored("val_loss", 0.1, 0.2, best=weights(9)), {"best": "ckpt_1.pt"}),
        "then stored": (scored("loss", 0.2, 0.1, best=weights(9)), {"best": "best.pt"}),
        "then training": (scored("train_loss", 0.1, 0.2), {"best": "ckpt_1.pt"}),
        "nested": (scored("metrics", {"val_acc": 9}, {"val_acc": 8}), {"best": "ckpt_1.pt"}),
        "any name": (
            scored("val_acc", 1, 2, other=full(9, val_acc=3)),
            {"best": "other.pt", "avg/best-2": "other.pt+2"},
        ),
        "copies": (
            scored("val_acc", 1, 3, 2, best=full(2, epoch=2, val_acc=3)),
            {"best": "ckpt_2.pt", "avg/best-2": "2+3"},
        ),
        "running": (
            {
                "best.pt": full(7, epoch=7, best_acc=9),
                "ckpt_5.pt": full(5, epoch=5, best_acc=8),
                "ckpt_10.pt": full(10, epoch=10, best_acc=9),
            },
            {"best": "best.pt"},
        ),
        "one score": (bare("ckpt_1.pt") | {"ckpt_2.pt": full(2, val_acc=1)}, {"best": ABSENT}),
        "newest not yet evaluated": (
            bare("step_1/model.pt", "step_2/model.pt", "step_3/model.pt")
            | {f"step_{n}/eval_results.json": json.dumps({"eval_loss": n}) for n in (1, 2)},
            {"best": "step_1"},
        ),
        "scores beside": (
            bare("model_1.pt", "model_2.pt")
            | {f"meta_{n}.json": json.dumps({"val_bpb": n}) for n in (1, 2)},
            {"best": "model_1.pt"},
        ),
        "run together": (bare("1_genPPL_8.2.pt", "2_genPPL_9.5.pt"), {"best": "1_genPPL_8.2.pt"}),
        "odd suffix": (bare("model_epoch_1.th", "best.th"), {"best": "best.th"}),
        "subclass": (
            {f"a-{n}.ckpt": lightning(n, table, "Mine") for n in (1, 2)}
            | {"last.ckpt": lightning(3, table, "Mine")},
            {"best": "a-1.ckpt", "avg/best-3": ABSENT},
        ),
        "improvements": (bare("best_epoch_10.pt", "best_epoch_9.pt"), {"best": "best_epoch_10.pt"}),
        "no direction": (bare("best_1_xi=0.2.pt", "best_2_xi=0.1.pt"), {"best": ABSENT}),
        "not the EMA's": (bare("best.pt", "best_ema.pt"), {"best": "best.pt"}),
        "history": (scored("val_losses", [3], [3, 1], [3, 1, 2]), {"best": "ckpt_2.pt"}),
        "no history": (scored("val_accs", [1, 2, 3, 4], [4, 3, 2, 1]), {"best": ABSENT}),
        "link to elsewhere": (bare("1.pt", "2.pt") | {"best.pt": "../a/1.pt"}, {"best": ABSENT}),
        "lowest": (scored("loss", 0.2, 0.1, min_loss=weights(9)), {"best": "min_loss.pt"}),
        "folder": (bare("step_1/model.pt", "best_tfmr/model.pt"), {"best": "best_tfmr"}),
        "after the suffix": (bare("ckpt.pt", "ckpt.pt.best"), {"best": "ckpt.pt.best"}),
        "scores in a longer name": (
            bare("model_1.pt", "model_2.pt")
            | {f"model_{n}_metrics.json": json.dumps({"val_loss": n}) for n in (1, 2)},
            {"best": "model_1.pt"},
        ),
        "two in a folder": (
            bare(*(f"epoch={n // 2}-val/loss=0.{9 - n}.ckpt" for n in (1, 3, 4, 5))),
            {"best": DOUBT, "latest": DOUBT},
        ),
        "link made text": (bare("1.pt", "2.pt") | {"best.pt": "1.pt\r\n"}, {"best": "1.pt"}),
    }
    check_all(mount, source, subtests, layouts)


DOUBTS = {
    "folds": (bare("fold0_epoch1.pt", "fold1_epoch1.pt"), "latest", "--pattern"),
    "fold after": (bare("0_fold_epoch_1.pt", "1_fold_epoch_1.pt"), "latest", "--pattern"),
    "fold before": (bare("0fold_2epoch.pt", "1fold_1epoch.pt"), "latest", "--pattern"),
    "short folds": (bare("net_f0.pt", "net_f1.pt"), "latest", "--pattern"),
    "clock": (bare("30--23:40.pt", "01--01:10.pt"), "latest", "--order=mtime"),
    "experiments": (bare("wide_epoch1.pt", "deep_epoch1.pt"), "latest", "--pattern"),
    "parts": ({"enc_1.pt": other(1, "a"), "dec_1.pt": other(1, "b")}, "latest", "--pattern"),
    "shards": ({"hf_1.pt": other(1, "a"), "hf_2.pt": other(1, "b")}, "latest", "shard"),
    "numbers": (bare("epoch_1_step_900.pt", "epoch_2_step_100.pt"), "latest", "--order=mtime"),
    "measures": (bare("best_acc.pt", "best_f1.pt"), "best", "--metric"),
    "scored folds": (
        {f"model_fold{n}.pt": full(n, val_acc=n) for n in (1, 2)},
        "best",
        "--pattern",
    ),
}


def test_doubt_is_an_error_that_names_the_candidates_and_the_setting(mount, source, subtests):
    for title, (files, _, _) in DOUBTS.items():
        lay_out(source / title, files)
    tree = mount(source)
    for title, (files, name, setting) in DOUBTS.items():
        with subtests.test(title):
            run = tree / title
            assert name in names(run)
            assert outcome(run / name) == DOUBT
            assert_logged(tree, *files, setting)
            explained = json.loads(run_ckptfs("explain", "--json", run / name).stdout)
            for said in explained["error"], index(run)[f"why_no_{name}"]:
                assert all(word in said for word in (*files, setting))
            assert (run / "fp32" / next(iter(files)) / "model.safetensors").is_file()


def test_the_named_setting_ends_the_doubt(mount, run):
    lay_out(run, bare("fold0_epoch1.pt", "fold0_epoch2.pt", "fold1_epoch1.pt"))
    assert outcome(mount(r"--pattern=fold0_epoch(\d+)\.pt", run) / "latest") == "fold0_epoch2.pt"
    assert outcome(mount("--order=mtime", run) / "avg/all") == "1"


def test_negated_loss_needs_a_direction(mount, run):
    lay_out(run, bare("model_1_val_loss=-0.3000.pt", "model_2_val_loss=-0.5000.pt"))
    assert outcome(mount(run) / "best") == DOUBT
    assert outcome(mount("--metric=:max", run) / "best") == "model_1_val_loss=-0.3000.pt"


def test_explain_recites_the_evidence(mount, run):
    files = {"G_8.pt": full(8, it=8), "E_8.pt": full(1, it=8), "last.pt": full(9, it=9)}
    tree = mount(lay_out(run, files | {"export.pt": weights(2)}))
    (link,) = report("explain", tree / "latest")["links"]
    assert link["why"].startswith("last.pt records it 9, and G_8.pt 8")
    assert "not export.pt: it records no counter" in link["why"]
    assert "E_8.pt is not of the run's series" in link["why"]


def test_ema_beside_the_model(mount, source):
    lay_out(source / "one", bare("model_1.pt", "ema_0.99_1.pt"))
    lay_out(source / "two", bare("model_1.pt", "ema_0.99_1.pt", "ema_0.999_1.pt"))
    lay_out(source / "E", bare("1_G.pt", "1_E.pt"))
    lay_out(source / "encoder", {"1_G.pt": weights(0), "1_E.pt": other(1)})
    lay_out(source / "unnumbered", bare("model.pt", "model_ema.pt"))
    lay_out(source / "inside", bare("1/model.pt", "1/ema-0.9.pt", "1/ema-0.5.pt"))
    tree = mount(source)
    for run in "one", "E", "unnumbered":
        assert_view(tree / run / "fp32/latest/ema", weights(1))
    assert_view_fails(tree, "inside/fp32/1/ema", "ema-0.5.pt, ema-0.9.pt", "--ema-key")
    assert_view_fails(tree, "two/fp32/1/ema", "ema_0.99_1.pt", "ema_0.999_1.pt")
    assert not (tree / "encoder/fp32/1/ema").exists()


def test_no_view_passes_a_slice_off_as_the_model(mount, source):
    lay_out(source / "files", bare("m_1.rank_0.pt", "m_1.rank_1.pt", "m_2.rank_0.pt"))
    lay_out(source / "folder", bare("step_2/model-rank0.pt", "step_2/model-rank1.pt"))
    lay_out(source / "final", bare("final.rank_0.pt", "final.rank_1.pt"))
    lay_out(source / "networks", bare("1/controlnet/model.pt", "1/unet/model.pt"))
    tree = mount(source)
    assert_view_fails(tree, "final/fp32/latest", "final.rank_0.pt: is one rank's")
    assert_view_fails(tree, "networks/fp32/1", "(controlnet/model.pt, unet/model.pt)")
    assert outcome(tree / "files/latest") == "m_2.rank_0.pt"
    assert_view_fails(tree, "files/fp32/2", "m_2.rank_0.pt: is one rank's")
    assert_view_fails(tree, "folder/fp32/2", "step_2: no view")


PARTS = {
    "labelled": ("m_{step}_part{n}.pt", 1),
    "shard first": ("hf_model_000{n}_{step}.pt", 1),
    "shard last": ("weights-{step}-{n}.safetensors", 0),
    "counted": ("ckpt_{step}-0000{n}-of-00003.safetensors", 1),
    "in a folder": ("step_{step}/shard_{n}.pt", 0),
    "ranks in a folder": ("step_{step}/model-rank{n}.pt", 0),
}


def layer(step, n):
    return other(10 * step + n, f"layer{n}")


def all_layers(step):
    return layer(step, 0) | layer(step, 1) | layer(step, 2)


@pytest.mark.parametrize("present", [[0], [0, 1], [0, 2]], ids=str)
def test_files_that_each_hold_a_part_are_merged(mount, source, subtests, present):
    for title, (name, first) in PARTS.items():
        saved = [(step, n) for step in (1, 2) for n in range(3)] + [(3, n) for n in present]
        files = {name.format(step=step, n=first + n): layer(step, n) for step, n in saved}
        lay_out(source / title, files)
    tree = mount(source)
    for title, (name, first) in PARTS.items():
        with subtests.test(title):
            run = tree / title
            assert outcome(run / "latest") == name.format(step=2, n=first).split("/")[0]
            assert_view(run / "fp32/latest", all_layers(2))
            assert_view(run / "avg/all", mean([all_layers(1), all_layers(2)]))
            assert not os.path.exists(run / "fp32/3/model.safetensors")


def test_parts_are_merged_only_where_that_is_certain(mount, source):
    def pair(title, first, second, last=1):
        lay_out(source / title, {"step_1_rank0.pt": first, f"step_1_rank{last}.pt": second})

    pair("wrapped", {"model": layer(1, 0), "ema": layer(5, 0), "step": 1}, {"model": layer(1, 1)})
    pair("shared", layer(1, 0) | layer(1, 1), layer(1, 1))
    pair("keys", {"model": layer(1, 0)}, {"net": layer(1, 1)})
    pair("gap", layer(1, 0), layer(1, 2), last=2)
    tree = mount(source)
    assert_view(tree / "wrapped/fp32/1", layer(1, 0) | layer(1, 1))
    assert torch.load(tree / "wrapped/fp32/1/checkpoint.pt").keys() == {"model", "step"}
    assert_view_fails(tree, "wrapped/fp32/1/ema", "only a part of the EMA")
    assert_view_fails(tree, "shared/fp32/1", "'layer1.weight' is in several")
    assert_view_fails(tree, "keys/fp32/1", "under another key")
    assert_view_fails(tree, "gap/fp32/1", "gap/step_1_rank0.pt: is one rank's")


def test_links_lead_to_the_file_of_a_name_with_a_slash(mount, run, tmp_path):
    files = [f"epoch={n}-val/loss={loss}.ckpt" for n, loss in enumerate([0.3, 0.5, 0.1])]
    tree = mount(lay_out(run, bare(*files[:2])))
    assert (outcome(tree / "best"), outcome(tree / "latest")) == (files[0], files[1])
    assert torch.load(tree / "latest").keys() == weights(1).keys()
    assert_view(tree / "fp32/best", weights(0))
    subprocess.run(["cp", "-a", f"{tree.path}/.", tmp_path / "copy"], check=True)
    subprocess.run(["chmod", "-R", "u+w", tmp_path / "copy"], check=True)
    assert outcome(mount(lay_out(tmp_path / "copy", bare(files[2]))) / "latest") == files[2]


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


def test_view_that_names_a_checkpoint_needs_only_its_weights(mount_anywhere, run):
    for step in 1, 2, 3, 4:
        save_checkpoint(run, step)
    (run / "checkpoint-3/optimizer.pt").unlink()
    cut(run / "checkpoint-4/optimizer.pt")
    tree = mount_anywhere(run)
    assert outcome(tree / "latest") == "checkpoint-2"
    assert_view(tree / "fp32/checkpoint-3", weights(3))
    assert_view(tree / "avg/3+4", mean([weights(3), weights(4)]))


def test_partial_local_copy_loses_to_the_whole_one(mount, tmp_path):
    for source in "first", "second":
        save_checkpoint(tmp_path / source, 1)
    (tmp_path / "first/checkpoint-1/optimizer.pt").unlink()
    assert "optimizer.pt" in names(mount(tmp_path / "first", tmp_path / "second") / "latest")


def test_second_run_over_a_long_first_one(mount, run):
    def train(losses):
        history = []
        for step, loss in enumerate(losses, 1):
            history.append({"step": step, "eval_loss": loss})
            state = json.dumps({"global_step": step, "log_history": history})
            write(save_checkpoint(run, step) / "trainer_state.json", state)

    train([1 / step for step in range(1, 21)])
    train([0.5, 0.001])
    set_time(run, 1_000)
    assert outcome(mount(run) / "best") == "checkpoint-2"


@pytest.fixture
def copy(mount, run, tmp_path):
    """A run that `cp -a` took out of a mount, and that has gone on since."""
    lay_out(run, {f"ckpt_{n}.pt": full(n, accuracy=n) for n in (1, 2)})
    subprocess.run(["cp", "-a", f"{mount(run).path}/.", tmp_path / "copy"], check=True)
    subprocess.run(["chmod", "-R", "u+w", tmp_path / "copy"], check=True)
    assert os.readlink(tmp_path / "copy/latest") == "ckpt_2.pt"
    return lay_out(tmp_path / "copy", {"ckpt_3.pt": full(3, accuracy=3)})


def test_copy_of_a_run_has_live_names(mount, copy):
    tree = mount(copy)
    assert names(tree.path) == VIRTUAL | {"best", "ckpt_1.pt", "ckpt_2.pt", "ckpt_3.pt"}
    for name in "latest", "best", "fp32/latest", "weights/best":
        assert outcome(tree / name) == "ckpt_3.pt"
    assert_view(tree / "avg/last-2", mean([weights(2), weights(3)]))


def test_own_link_in_a_copy_still_wins(mount, copy):
    (copy / "latest").unlink()
    (copy / "latest").symlink_to("ckpt_1.pt")
    tree = mount(copy)
    assert (outcome(tree / "latest"), outcome(tree / "@latest")) == ("ckpt_1.pt", "ckpt_3.pt")


def test_own_link_without_a_copy_wins(mount, run):
    save_files(run, [1, 2])
    (run / "latest").symlink_to("checkpoint-1.pth")
    write(run / "fp32/notes.txt")
    (run / "avg").mkdir()
    assert outcome(mount(run) / "latest") == "checkpoint-1.pth"


def test_pattern_may_count_versions(mount, run):
    lay_out(run, bare("model-v2.pt", "model-v1.pt"))
    assert outcome(mount(r"--pattern=model-v(\d+)\.pt", run) / "latest") == "model-v2.pt"


def save_past_a_limit(path):
    with write(path, b"\1\0\0\4\0\0\0\0{").open("r+b") as file:
        file.truncate(65 << 20)


def test_data_past_a_limit_costs_the_run_nothing(mount, run):
    lay_out(run, {f"ckpt_{n}.pt": full(n, val_loss=n) for n in (1, 2)})
    save_past_a_limit(run / "features.pt")
    tree = mount(run)
    assert (outcome(tree / "latest"), outcome(tree / "best")) == ("ckpt_2.pt", "ckpt_1.pt")


def test_newest_past_a_limit_is_an_error(mount, run):
    save_files(run, [1, 2])
    save_past_a_limit(run / "checkpoint-3.pth")
    tree = mount(run)
    assert "latest" in names(tree.path)
    for name in "latest", "fp32/latest", "avg/last-2":
        with raises_errno(errno.EIO):
            os.readlink(tree / name)
    assert_logged(tree, "checkpoint-3.pth", "limit")
