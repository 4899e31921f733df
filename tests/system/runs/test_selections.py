"""The names under fp32/, weights/ and avg/."""

import os
import subprocess

import pytest

from support.runs import assert_absent, assert_view, names, save, save_files, weights
from support.tensors import mean

LOSSES = {100: 0.5, 200: 0.1, 300: 0.4, 400: 0.2, 500: 0.3}


@pytest.fixture
def tree(mount, run):
    for step, loss in LOSSES.items():
        save(run / f"checkpoint-{step}.pth", {"model": weights(step), "val_loss": loss})
    return mount(run)


@pytest.mark.parametrize("view", ["fp32", "weights"])
def test_one_checkpoint_by_name_step_or_link(tree, view):
    assert names(tree / view) == {"latest", "best"}
    assert os.readlink(tree / view / "latest") == "checkpoint-500.pth"
    assert os.readlink(tree / view / "best") == "checkpoint-200.pth"
    for name in "checkpoint-200.pth", "200", "best":
        assert_view(tree / view / name, weights(200))
    for name in "250", "checkpoint-250.pth", "last-2", "100+200":
        assert_absent(tree / view / name)


def test_avg_lists_the_links_that_can_be_met(tree):
    links = {name: os.readlink(tree / "avg" / name) for name in names(tree / "avg")}
    everything = "100+200+300+400+500"
    assert links == {
        **dict.fromkeys(["all", "last-5", "best-5"], everything),
        "last-2": "400+500",
        "last-3": "300+400+500",
        "best-2": "200+400",
        "best-3": "200+400+500",
    }


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("all", [100, 200, 300, 400, 500]),
        ("last-1", [500]),
        ("last-4", [200, 300, 400, 500]),
        ("best-4", [200, 300, 400, 500]),
        ("200..400", [200, 300, 400]),
        ("150..399", [200, 300]),
        ("100+300+500", [100, 300, 500]),
    ],
)
def test_many_checkpoints(tree, name, steps):
    assert_view(tree / "avg" / name, mean([weights(step) for step in steps]))


def test_never_a_quiet_average_of_fewer(tree):
    for name in "last-6", "best-6", "last-0", "100+250", "600..700", "400..200", "last-", "100+":
        assert_absent(tree / "avg" / name)
    assert_absent(tree / f"avg/last-{2**64 + 2}")


def test_long_selection_is_pinned_by_a_hash(mount, run):
    steps = range(100_000, 106_000, 100)
    save_files(run, steps)
    avg = mount(run) / "avg"
    pinned = os.readlink(avg / "all")
    assert pinned.startswith("100000..105900~")
    # On another mount, as when rank 0 hands the name to the other nodes.
    assert_view(mount(run) / "avg" / pinned, mean([weights(step) for step in steps]))
    (run / "checkpoint-103000.pth").unlink()
    assert_absent(mount(run) / "avg" / pinned)


def test_walking_the_tree_meets_no_view(tree):
    found = subprocess.check_output(["find", tree.path, "-type", "f", "-printf", "%P\n"], text=True)
    assert set(found.split()) == {f"checkpoint-{step}.pth" for step in LOSSES}


def test_view_folder(tree):
    assert names(tree / "avg/last-2") == {"model.safetensors", "checkpoint.pt", "view.json"}
    assert (tree / "avg/last-2/pytorch_model.bin").is_file()
    described = (tree / "avg/last-2/view.json").read_text()
    assert [step for step in LOSSES if f"checkpoint-{step}.pth" in described] == [400, 500]
