"""A folder of runs: the best of all, and means of each one's best."""

import pytest

from support.runs import assert_absent, assert_view, assert_view_fails, names, save, weights
from support.tensors import mean


def save_run(folder, seed, loss, metric="val_loss"):
    """Its best is step 1, with weights(seed)."""
    save(folder / "step_1.pt", {"model": weights(seed), metric: loss})
    save(folder / "step_2.pt", {"model": weights(99), metric: loss + 1})


@pytest.mark.parametrize("form", ["lr=0.{}", "seed-{}/checkpoints", "run_{}", "x" * 120 + "{}y"])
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
