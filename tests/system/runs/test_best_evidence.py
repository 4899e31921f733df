"""How `best` is chosen in the layouts that people's own scripts write."""

import json
import subprocess

import torch

from support.layouts import ABSENT, DOUBT, bare, check_all, full, lay_out, other, outcome
from support.runs import (
    assert_view,
    save_checkpoint,
    set_time,
    weights,
    write,
)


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
        "top": (scored("loss", 0.2, 0.1, top_model=weights(9)), {"best": "top_model.pt"}),
        "optimal": (bare("model_optimal.pt", "model_1.pt"), {"best": "model_optimal.pt"}),
        "top layers": (scored("loss", 0.2, 0.1, top_model=other(1)), {"best": "ckpt_2.pt"}),
        "top and bottom": (bare("top_model.pt", "bottom_model.pt"), {"best": ABSENT}),
        "best before top": (bare("best.pt", "top.pt", "ckpt_1.pt"), {"best": "best.pt"}),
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


def test_links_lead_to_the_file_of_a_name_with_a_slash(mount, run, tmp_path):
    files = [f"epoch={n}-val/loss={loss}.ckpt" for n, loss in enumerate([0.3, 0.5, 0.1])]
    tree = mount(lay_out(run, bare(*files[:2])))
    assert (outcome(tree / "best"), outcome(tree / "latest")) == (files[0], files[1])
    assert torch.load(tree / "latest").keys() == weights(1).keys()
    assert_view(tree / "fp32/best", weights(0))
    subprocess.run(["cp", "-a", f"{tree.path}/.", tmp_path / "copy"], check=True)
    subprocess.run(["chmod", "-R", "u+w", tmp_path / "copy"], check=True)
    assert outcome(mount(lay_out(tmp_path / "copy", bare(files[2]))) / "latest") == files[2]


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
