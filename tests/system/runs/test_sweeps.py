"""A folder of runs: the best of all, and means of each one's best."""

import shutil

import pytest

from support.commands import ABSENT, assert_fails, report, text
from support.mount import run_ckptfs
from support.runs import assert_absent, assert_view, assert_view_fails, names, save, weights, write
from support.tensors import mean


def save_run(folder, seed, loss, metric="val_loss"):
    """Its best is step 1, with weights(seed)."""
    save(folder / "step_1.pt", {"model": weights(seed), metric: loss})
    save(folder / "step_2.pt", {"model": weights(99), metric: loss + 1})


@pytest.mark.parametrize(
    "form", ["lr=0.{}", "seed-{}/checkpoints", "run_{}", "all~{}", "x" * 120 + "{}y"]
)
def test_best_and_means_of_the_runs(mount, run, form):
    for seed, loss in {1: 0.5, 2: 0.2, 3: 0.3}.items():
        save_run(run / "sweep" / form.format(seed), seed, loss)
    sweep = mount(run) / "sweep"
    assert str((sweep / "@best").readlink()) == f"{form.format(2)}/step_1.pt"
    assert str((sweep / "@best-by-val_loss.max").readlink()) == f"{form.format(1)}/step_2.pt"
    assert_view(sweep / "@fp32/best", weights(2))
    assert_view(sweep / "@weights/best", weights(2))
    assert_view(sweep / "@avg/best-2", mean([weights(2), weights(3)]))
    assert_view(sweep / "@avg/all", mean([weights(1), weights(2), weights(3)]))
    assert_absent(sweep / "@avg/best-4")
    assert not names(sweep) & {"@best", "@avg"}


def test_one_run_is_no_sweep(mount, run):
    save_run(run / "a", 1, 0.5)
    save(run / "b/step_1.pt", weights(2))
    tree = mount(run)
    assert_absent(tree / "@best")
    assert_absent(tree / "@avg")


def test_a_sweep_says_which_metric_its_runs_lack(mount, run):
    save_run(run / "a", 1, 0.5)
    save_run(run / "b", 2, 0.25)
    write(run / "ckptfs.conf", b"metric = gap:min\n")
    tree = mount(run)
    for name in "@best", "@avg/all":
        result = run_ckptfs("resolve", tree / name)
        assert_fails(result, ABSENT)
        assert "no metric 'gap'" in result.stderr and "ckptfs.conf" in result.stderr


def test_different_metrics_are_an_error(mount, run):
    save_run(run / "a", 1, 0.5)
    save_run(run / "b", 2, 0.5, "val_accuracy")
    tree = mount(run)
    assert_view_fails(tree, "@fp32/best", "val_loss", "val_accuracy")
    assert_view_fails(tree, "@avg/all", "val_loss", "val_accuracy")


def test_views_are_as_private_as_the_runs(mount, run):
    save_run(run / "a", 1, 0.1)
    save_run(run / "b", 2, 0.2)
    (run / "b").chmod(0o700)
    assert (mount(run) / "@avg/all/model.safetensors").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("form", ["lr=0.{}", "seed-{}/checkpoints", "run_{}"])
def test_ls_is_a_table_of_the_runs(mount_anywhere, run, form):
    for seed, loss in {1: 0.5, 2: 0.25, 3: 0.375}.items():
        save_run(run / form.format(seed), seed, loss)
    save(run / form.format(4) / "step_7.pt", weights(4))
    write(run / "notes.txt")
    sweep = mount_anywhere(run).path
    table = report("ls", sweep)["sweep"]
    assert table["best"] == str((sweep / "@best").readlink())
    assert [(each["name"], each["step"], each["score"]) for each in table["runs"]] == [
        (form.format(2), 2, 0.25),
        (form.format(3), 2, 0.375),
        (form.format(1), 2, 0.5),
        (form.format(4), 7, None),
    ]
    size = sum(path.stat().st_size for path in (run / form.format(2)).iterdir())
    assert (table["runs"][0]["size"], table["runs"][0]["scores"]) == (size, [0.25, 1.25])
    lines = [line.split() for line in text("ls", sweep, env={"LC_ALL": "C.UTF-8"}).splitlines()]
    assert lines[0] == ["RUN", "STEP", "SCORE", "BEST", "SIZE", "AGE", "SCORES"]
    assert lines[1][:4] + lines[1][-1:] == [form.format(2), "2", "0.25", "step_1.pt", "▁█"]
    assert lines[-1] == ["notes.txt", "file"]


def test_ls_ranks_no_run_against_another_metric_or_a_run_in_doubt(mount, run):
    save_run(run / "a", 1, 0.01, "val_accuracy")
    save_run(run / "b", 2, 0.5)
    save_run(run / "c", 3, 0.25)
    table = report("ls", mount(run).path)["sweep"]
    assert [each["name"] for each in table["runs"]] == ["c", "b", "a"]
    assert table["best"] is None and "val_accuracy" in table["why_no_best"]
    write(run / "a/ckptfs.conf", "metrik = val_loss")
    table = report("ls", mount(run).path)["sweep"]
    assert table["best"] is None and "metrik" in table["runs"][2]["error"]


def test_explain_gives_the_scores_and_the_runs_left_out(mount, run):
    save_run(run / "seed-1", 1, 0.5)
    save_run(run / "seed-2", 2, 0.25)
    save(run / "seed-3/step_1.pt", weights(3))
    tree = mount(run)
    for name in "@best", "@fp32/best", "@avg/best-2", "@avg/all", "@best-by-val_loss":
        link = report("explain", tree / name)["links"][0]
        assert "seed-2/step_1.pt has 0.25" in link["why"] and "2 runs" in link["why"]
        assert ("seed-1" in link["why"]) == ("avg" in name)
        assert [each["name"] for each in link["passed_over"]] == ["seed-3"]
    shutil.rmtree(run / "seed-1")
    answer = report("explain", mount(run) / "@best")
    assert answer["state"] == "absent" and "needs two" in answer["why"]
