"""The virtual names that `cp -a` stores, and a user's own links."""

import os
import subprocess

import pytest

from support.layouts import full, lay_out, outcome
from support.runs import (
    VIRTUAL,
    assert_view,
    names,
    save_files,
    weights,
    write,
)
from support.tensors import mean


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
