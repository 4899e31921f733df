"""Where the evidence leaves two answers, `latest` and `best` are errors."""

import errno
import json
import os

from support.layouts import DOUBT, bare, full, lay_out, other, outcome
from support.mount import run_ckptfs
from support.runs import (
    assert_logged,
    index,
    names,
    raises_errno,
    save_files,
    write,
)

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
