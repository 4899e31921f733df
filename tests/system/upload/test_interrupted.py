"""A save or upload that stops halfway is never shown, and the one before it stays whole."""

import contextlib
import os
import subprocess
import sys

import pytest

from support.faults import WritesUnavailable
from support.jobs import LAUNCHER, job, step_of
from support.mount import wait_until
from support.runs import (
    assert_absent,
    assert_view,
    cut,
    names,
    save,
    save_folder,
    weights,
)
from support.uploads import PATIENCE, Node, Withheld, contents, stored, stored_names


def test_a_trainer_that_dies_between_two_files(nodes, reader, tmp_path):
    (node,) = nodes(1)
    old, new = (save_folder(tmp_path / str(step), weights(step)) for step in (1, 2))
    job(old, node.tree / "run/last", ["model.safetensors", "optimizer.pt"])
    node.sync()
    job(new, node.tree / "run/last", ["model.safetensors"])
    assert "optimizer.pt is still of an earlier save" in node.try_sync().stderr
    assert contents(reader / "run/last") == contents(old)
    assert contents(node.tree / "run/last") == contents(old)
    node.sync()
    assert contents(node.state_dir / "upload/set-aside/run/last").keys() == contents(old).keys()


def test_half_a_save_is_not_latest_on_its_own_node(nodes):
    (node,) = nodes(1)
    node.store.inject(Withheld("/last/"))
    for step in 1, 2:
        save_folder(node.tree / "run/last", weights(step))
    save(node.tree / "run/last/model.safetensors", weights(3))
    node.store.inject(None)
    assert "is incomplete" in node.try_sync().stderr
    assert_absent(node.tree / "run/@latest")
    save(node.tree / "run/last/optimizer.pt", {})
    node.sync()
    assert_view(node.tree / "run/@latest", weights(3))


def test_what_a_killed_rm_leaves_is_not_joined_with_the_stored_save(s3_node, tmp_path):
    old, new = (save_folder(tmp_path / str(step), weights(step)) for step in (1, 2))
    last = s3_node.mount() / "run/last"
    job(old, last, ["model.safetensors"])
    s3_node.sync()
    s3_node.store.inject(WritesUnavailable())
    job(new, last, ["model.safetensors", "optimizer.pt"])
    with os.scandir(last):
        (last / "model.safetensors").unlink()
    s3_node.die()
    last = s3_node.mount() / "run/last"
    assert contents(last) == {"model.safetensors": (old / "model.safetensors").read_bytes()}
    s3_node.store.inject(None)
    s3_node.sync()
    assert contents(last) == contents(new)


def test_an_unsent_optimizer_is_not_joined_with_another_jobs_weights(s3_node, tmp_path):
    old, new = (save_folder(tmp_path / str(step), weights(step)) for step in (1, 2))
    s3_node.store.inject(WritesUnavailable())
    job(old, s3_node.mount() / "run/last", ["optimizer.pt"])
    s3_node.die()
    s3_node.store.inject(None)
    second = Node(s3_node.store, tmp_path / "second")
    job(new, second.mount("--refresh=0") / "run/last", ["model.safetensors"])
    second.sync()
    assert names(s3_node.mount() / "run/last") == {"model.safetensors"}
    s3_node.sync()
    assert names(second.tree / "run/last") == {"model.safetensors"}
    assert contents(s3_node.state_dir / "upload/set-aside/run/last").keys() == {"optimizer.pt"}


def test_a_file_that_its_job_left_cut_short_yields(nodes, tmp_path):
    (node,) = nodes(1)
    save(node.tree / "run/ckpt.pt", weights(1))
    node.sync()
    cut(save(tmp_path / "ckpt.pt", weights(2)))
    job(tmp_path, node.tree / "run", ["ckpt.pt"])
    cut_size = (tmp_path / "ckpt.pt").stat().st_size
    # The kernel tells the mount of the last close a moment after the process has gone.
    wait_until(lambda: (node.tree / "run/ckpt.pt").stat().st_size > cut_size, PATIENCE)
    assert step_of(node.tree / "run/ckpt.pt") == 1
    node.sync()


def test_a_job_that_a_launcher_forked_ends_before_the_launcher(s3_node, tmp_path):
    path = save(s3_node.mount("--refresh=0") / "run/ckpt.pt", weights(1))
    s3_node.sync()
    half = tmp_path / "ckpt.pt"
    cut(save(half, weights(2)))
    command = [sys.executable, "-S", "-c", LAUNCHER, half, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as launcher:
        assert launcher.stdout.readline() == b"0\n"
        wait_until(lambda: path.stat().st_size > half.stat().st_size, PATIENCE)
        assert step_of(path) == 1
        assert launcher.poll() is None
    s3_node.sync()


@pytest.mark.parametrize("by", ["ckptfs", "another tool"])
def test_a_node_that_dies_in_a_replacement(store, nodes, reader, tmp_path, by):
    (node,) = nodes(1)
    old = contents(
        save_folder(node.tree / "run/last" if by == "ckptfs" else tmp_path / "old", weights(1))
    )
    for name in old if by != "ckptfs" else ():
        store.files.put(f"run/last/{name}", old[name])
    node.sync()
    store.inject(Withheld("last/model.safetensors"))
    new = contents(save_folder(node.tree / "run/last", weights(2)))

    def is_replaced():
        with contextlib.suppress(OSError):  # On HDFS the name is absent for a moment.
            return store.files.get("run/last/optimizer.pt") == new["optimizer.pt"]

    wait_until(is_replaced, PATIENCE)
    node.die()
    store.inject(None)
    assert contents(reader / "run/last") == old
    assert_view(reader / "run/latest", weights(1))

    node.mount()
    node.sync()
    assert contents(reader / "run/last") == new
    assert stored(store) == contents(node.local)


def test_a_fragment_is_not_listed_and_is_saved_over(store, nodes, reader):
    (gone,) = nodes(1)
    save_folder(gone.tree / "run/checkpoint-100", weights(100))
    gone.sync()
    store.inject(Withheld("200/model.safetensors"))
    save_folder(gone.tree / "run/checkpoint-200", weights(200))
    wait_until(lambda: "run/checkpoint-200/optimizer.pt" in stored_names(store.files), PATIENCE)
    gone.die()
    store.inject(None)

    (node,) = nodes(1)
    assert names(node.tree / "run") == {"checkpoint-100"}
    want = contents(save_folder(node.tree / "run/checkpoint-200", weights(201)))
    node.sync()
    assert contents(reader / "run/checkpoint-200") == want
    assert contents(gone.mount() / "run/checkpoint-200") == want
    gone.sync()
    assert contents(reader / "run/checkpoint-200") == want
