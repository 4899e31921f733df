"""`best`, from every source of metrics, and @index.json."""

import json
import os

import numpy
import pytest
import torch
import yaml

from support.runs import assert_absent, cut, index, names, save, save_files, weights, write

NAN = float("nan")


def save_scalars(run, **series):
    """checkpoint-1.pth and on, each with its own value of every series."""
    for step, values in enumerate(zip(*series.values(), strict=True), 1):
        scalars = dict(zip(series, values, strict=True))
        save(run / f"checkpoint-{step}.pth", {"model": weights(step), **scalars})


def best(tree):
    return os.readlink(tree / "best")


@pytest.mark.parametrize("kind", [float, numpy.float32, numpy.float64, torch.tensor])
@pytest.mark.parametrize(("metric", "step"), [("val_loss", 2), ("accuracy", 3)])
def test_scalar_in_the_checkpoint(mount, run, kind, metric, step):
    save_scalars(run, **{metric: map(kind, [0.5, 0.25, 0.75, 0.625])})
    tree = mount(run)
    assert "best" in names(tree.path)
    assert best(tree) == f"checkpoint-{step}.pth"


def test_scalar_in_a_side_file(mount_anywhere, run):
    for step, loss in {1: 0.3, 2: 0.1, 3: 0.2}.items():
        save(run / f"step_{step}/model.safetensors", weights(step))
        save(run / f"step_{step}/state.pth", {"val_loss": loss})
    assert best(mount_anywhere(run)) == "step_2"


def test_nan_never_wins_and_the_earliest_wins_a_tie(mount, run):
    save_scalars(run, val_loss=[NAN, 0.2, 0.2, 0.3, NAN])
    tree = mount(run)
    assert best(tree) == "checkpoint-2.pth"
    assert os.readlink(tree / "avg/best-3") == "2+3+4"
    assert_absent(tree / "avg/best-4")


def test_incomplete_checkpoint_never_wins(mount, run):
    for epoch, loss in enumerate(["0.30", "0.10", "0.20"]):
        save(run / f"epoch={epoch}-val_loss={loss}.ckpt", weights(epoch))
    cut(run / "epoch=1-val_loss=0.10.ckpt")
    assert best(mount(run)) == "epoch=2-val_loss=0.20.ckpt"


def test_no_metric_means_no_best(mount, run):
    save_files(run, [1, 2])
    tree = mount(run)
    assert "best" not in names(tree.path)
    for name in "best", "@best", "fp32/best", "avg/best-2":
        assert_absent(tree / name)


def test_direction_is_never_guessed(mount, run):
    for epoch, value in enumerate(["9.50", "10.25", "-1.00"]):
        save(run / f"epoch={epoch}-wobble={value}.ckpt", weights(epoch))
    assert_absent(mount(run) / "best")
    assert best(mount("--metric=:max", run)) == "epoch=1-wobble=10.25.ckpt"
    assert best(mount("--metric=wobble:min", run)) == "epoch=2-wobble=-1.00.ckpt"


@pytest.mark.parametrize(
    ("option", "step"), [("accuracy", 2), ("val_loss", 1), ("val_loss:max", 3), ("wobble:min", 3)]
)
def test_metric_option(mount, run, option, step):
    save_scalars(run, val_loss=[0.1, 0.2, 0.3], accuracy=[70, 90, 80], wobble=[3.0, 2.0, 1.0])
    assert best(mount(f"--metric={option}", run)) == f"checkpoint-{step}.pth"


def test_metric_that_no_checkpoint_has(mount, run):
    save_scalars(run, val_loss=[0.1, 0.2])
    assert_absent(mount("--metric=bleu:max", run) / "best")


def test_sources_of_metrics_rank_in_order(mount, run):
    """Each source of metrics prefers another checkpoint."""
    files = [f"epoch={n}-val_loss={0.1 if n == 2 else 0.5}.ckpt" for n in range(4)]
    for n, name in enumerate(files):
        scalars = {"val_loss": 0.1 if n == 3 else 0.5, "bleu": 30.0 if n == 0 else 20.0}
        save(run / name, {"state_dict": weights(n), **scalars})
    assert best(mount(run)) == files[2]

    # These are not the values in the names, so they are of some other metric and direction.
    recorded = {f"/elsewhere/{name}": 0.1 if n == 1 else 0.5 for n, name in enumerate(files)}
    write(run / "best_k_models.yaml", yaml.safe_dump(recorded))
    assert best(mount(run)) == files[2]
    assert best(mount("--metric=:min", run)) == files[1]
    assert best(mount("--metric=bleu:max", run)) == files[0]


def test_trainer_state_without_training_arguments(mount_anywhere, run):
    history = []
    for step, loss in {10: NAN, 20: 0.2, 30: 0.4}.items():
        history.append({"step": step, "eval_loss": loss})
        state = {"global_step": step, "log_history": history}
        if step >= 20:
            state |= {"best_metric": 0.2, "best_model_checkpoint": "/elsewhere/checkpoint-20"}
        save(run / f"checkpoint-{step}/model.safetensors", weights(step))
        write(run / f"checkpoint-{step}/trainer_state.json", json.dumps(state))
    assert best(mount_anywhere(run)) == "checkpoint-20"


@pytest.mark.parametrize("name", ["best.pth", "model_best.pth", "checkpoint-best.pth"])
def test_stored_best_file_serves_when_there_is_no_metric(mount, run, name):
    save_files(run, [1, 2])
    save_files(run, [1], name)
    tree = mount(run)
    assert best(tree) == name
    assert os.readlink(tree / "latest") == "checkpoint-2.pth"
    assert_absent(tree / "avg/best-2")


def test_running_maximum_gives_best_but_no_ranking(mount, run):
    save_scalars(run, max_accuracy=[60.0, 75.0, 75.0, 75.0])
    tree = mount(run)
    assert best(tree) == "checkpoint-2.pth"
    assert_absent(tree / "avg/best-2")


def test_running_maximum_that_is_still_zero(mount, run):
    save_scalars(run, max_accuracy=[0.0, 0.0])
    assert_absent(mount(run) / "best")


def test_metric_recorded_one_checkpoint_late(mount, run):
    save_scalars(run, max_accuracy=[0.0, 60.0, 75.0, 75.0])
    tree = mount("--metric-lag=1", run)
    assert best(tree) == "checkpoint-2.pth"
    assert index(tree.path)["metric"]["lag"] == 1


def test_index_describes_the_run(mount_s3, bucket, run, tmp_path):
    remote = tmp_path / "remote"
    save_scalars(remote, val_loss=[0.25, 0.5, 0.125])
    cut(remote / "checkpoint-3.pth")
    sizes = [(remote / f"checkpoint-{step}.pth").stat().st_size for step in (1, 2, 3)]
    (remote / "checkpoint-1.pth").rename(run / "checkpoint-1.pth")
    tree = mount_s3(run, bucket.upload(remote))

    assert "@index.json" not in names(tree.path)
    described = index(tree.path)
    assert (described["latest"], described["best"]) == ("checkpoint-2.pth", "checkpoint-1.pth")
    assert described["warnings"] == []
    metric = described["metric"]
    assert (metric["name"], metric["direction"], metric["lag"]) == ("val_loss", "min", 0)
    assert metric["origin"]

    rows = sorted(described["checkpoints"], key=lambda row: row["step"])
    assert [row["name"] for row in rows] == [f"checkpoint-{step}.pth" for step in (1, 2, 3)]
    assert [row["size"] for row in rows] == sizes
    assert [row.get("metric") for row in rows] == [0.25, 0.5, None]
    assert [row["complete"] for row in rows] == [True, True, False]
    assert [bool(row.get("passed_over")) for row in rows] == [False, False, True]
    assert str(run) in rows[0]["source"]
    assert bucket.url() in rows[1]["source"]


def test_index_is_strict_json_whatever_the_names_and_metrics(mount, source):
    save_scalars(source / 'a "quoted" \\ run', val_loss=[NAN, float("inf"), 0.5])
    text = (mount(source / 'a "quoted" \\ run') / "@index.json").read_text()
    assert json.loads(text, parse_constant=pytest.fail)["best"] == "checkpoint-3.pth"


def test_recorded_scores_settle_what_rounded_names_cannot(mount, run):
    scores = {"epoch=0-val_loss=0.21.ckpt": 0.214, "epoch=1-val_loss=0.21.ckpt": 0.206}
    for n, name in enumerate(scores):
        save(run / name, {"state_dict": weights(n)})
    write(run / "best_k_models.yaml", yaml.safe_dump(scores))
    assert best(mount(run)) == "epoch=1-val_loss=0.21.ckpt"
