"""Checkpoints that are ahead of the highest step, and highest steps that are incomplete."""

from support.commands import report
from support.layouts import ABSENT, bare, check_all, full, lay_out, other, outcome
from support.runs import (
    assert_view,
    cut,
    names,
    save_checkpoint,
    weights,
)
from support.tensors import adam, mean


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
        "rolling by time": against("ckpt.pt", full(9), True),
        "interrupted by time": against("interrupted.pt", full(9), True),
        "bare weights by time": (bare("net_4.pt", "net_8.pt", "net.pt"), {"latest": "net.pt"}),
        "rolling but older": (bare("net_4.pt", "net.pt", "net_8.pt"), {"latest": "net_8.pt"}),
        "rolling folder by time": (
            bare("step_8/model.pt", "checkpoint/model.pt"),
            {"latest": "checkpoint"},
        ),
        "copy of the highest": against("ckpt.pt", full(8), False),
        "copy of an earlier one": against("model.pt", full(4), False),
        "later without an optimizer": against("model.pt", weights(9), False),
        "later of another network": against("model.pt", full(9) | {"model": other(1)}, False),
        "file beside folders": (bare("step_8/model.pt", "model.pt"), {"latest": "step_8"}),
        "export with a counter": against("top_model.pt", {"model": weights(9), "epoch": 9}, False),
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


def test_explain_recites_the_evidence(mount, run):
    files = {"G_8.pt": full(8, it=8), "E_8.pt": full(1, it=8), "last.pt": full(9, it=9)}
    tree = mount(lay_out(run, files | {"export.pt": weights(2)}))
    (link,) = report("explain", tree / "latest")["links"]
    assert link["why"].startswith("last.pt records it 9, and G_8.pt 8")
    assert "not export.pt: it records no counter" in link["why"]
    assert "E_8.pt is not of the run's series" in link["why"]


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
