"""A job moves to another node, which must find what the first one saved."""

import os
import shutil
import time

import pytest

from support.faults import Canned, Fault, Only, WritesUnavailable
from support.mount import run_ckptfs, wait_until
from support.runs import assert_absent, assert_view, names, save_checkpoint, weights, write
from support.uploads import Node


class Slow(Fault):
    """Longer than a mount waits before it turns to its last listing."""

    def on_request(self, _request):
        time.sleep(3)


def test_upload_alone_is_enough(store, source):
    tree = store.mount(f"--upload={store.files.url()}", f"runs={source}")
    save_checkpoint(tree / "runs/run", 1)
    assert run_ckptfs("sync", tree.path).returncode == 0
    assert_view(store.mount(store.files.url()) / "run/latest", weights(1))


def test_another_node_finds_a_new_name_at_once(node):
    run = node.mount() / "run"
    save_checkpoint(run, 1)
    node.sync()
    other = node.store.mount("--refresh=3600", node.store.files.url()) / "run"
    assert os.readlink(other / "latest") == "checkpoint-1"
    assert_absent(other / "checkpoint-2")

    save_checkpoint(run, 2)
    node.sync()
    assert_view(other / "checkpoint-2", weights(2))

    save_checkpoint(run, 3)
    node.sync()
    assert run_ckptfs("resolve", other / "latest").stdout == f"{other}/checkpoint-3\n"


@pytest.mark.parametrize(
    "latest",
    [
        lambda run: os.readlink(run / "@latest"),
        lambda run: run_ckptfs("resolve", run / "@latest").stdout.strip(),
        lambda run: max(os.listdir(run), key=lambda name: (name.startswith("check"), name)),
    ],
    ids=["readlink", "resolve", "listing"],
)
def test_a_slow_store_does_not_bring_back_what_was_rolled_back(s3_node, tmp_path, latest):
    run = s3_node.mount("--refresh=0") / "run"
    for step in 1, 2:
        save_checkpoint(run, step)
    s3_node.sync()
    second = Node(s3_node.store, tmp_path / "second")
    shutil.rmtree(second.mount() / "run/checkpoint-2")
    second.sync()
    s3_node.store.inject(Only(Slow(), "prefix=run", times=1))
    assert latest(run).endswith("checkpoint-1")


def test_a_save_that_died_before_its_weights_yields(s3_node, tmp_path):
    """HF Trainer begins with config.json."""
    run = s3_node.mount() / "run"
    s3_node.store.inject(WritesUnavailable())
    write(run / "checkpoint-1/config.json")
    s3_node.die()
    s3_node.store.inject(None)
    second = Node(s3_node.store, tmp_path / "second")
    write(save_checkpoint(second.mount() / "run", 1) / "config.json", "{}")
    second.sync()
    assert (s3_node.mount() / "run/@latest/config.json").read_text() == "{}"
    s3_node.sync()


def test_explain_says_that_a_save_is_not_stored(s3_node):
    run = s3_node.mount() / "run"
    s3_node.store.inject(WritesUnavailable())
    folder = save_checkpoint(run, 1)
    wait_until(lambda: "in the store" in run_ckptfs("explain", folder).stdout, 30)
    s3_node.store.inject(None)
    s3_node.sync()
    assert "in the store" not in run_ckptfs("explain", folder).stdout


def test_subcommands_never_take_an_outage_for_absence(s3_node):
    tree = s3_node.mount("--timeout=1", "--refresh=0", "--allow-stale")
    assert names(tree.path) == set()
    assert run_ckptfs("resolve", tree / "run/@latest").returncode == 5
    s3_node.store.inject(Canned(503))
    assert_absent(tree / "run")
    for command in "resolve", "ls", "prefetch":
        done = run_ckptfs(command, tree / "run/@latest")
        assert done.returncode == 1
        assert "without progress" in done.stderr
    s3_node.store.inject(None)
