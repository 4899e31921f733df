"""A node that cannot ask the store neither opens an older save nor replaces a newer one."""

import contextlib
import errno
import subprocess
import sys

import pytest

from support.faults import Canned, Late, Only, Unavailable, WritesUnavailable
from support.jobs import QUICK_LAUNCHER, step_of
from support.mount import run_ckptfs, wait_until
from support.runs import (
    raises_errno,
    save,
    save_folder,
    weights,
)
from support.uploads import PATIENCE, Node


@pytest.mark.parametrize("name", ["last.ckpt", "last/model.ckpt", "link.ckpt"])
def test_an_older_copy_is_not_opened_while_the_store_cannot_be_asked(store, nodes, name):
    def save_step(node, step):
        path = node.tree / "run" / name
        if name == "link.ckpt":
            save(node.tree / f"run/step{step}.ckpt", weights(step))
            path.unlink(missing_ok=True)
            path.symlink_to(f"step{step}.ckpt")
        else:
            save(path, weights(step))

    a, b = nodes(2)
    save_step(a, 100)
    a.sync()
    a.die()
    save_step(b, 500)
    b.sync()
    store.inject(Unavailable())
    a.mount("--refresh=0", "--timeout=1")
    assert (a.tree / "run" / name).is_file()
    resolved = (a.tree / "run" / name).resolve()
    for mode in "rb", "r+b":
        with raises_errno(errno.EIO):
            (a.tree / "run" / name).open(mode)
    store.inject(None)

    def read():
        with contextlib.suppress(OSError):
            return step_of(resolved)

    wait_until(read, PATIENCE)
    assert read() == step_of(a.tree / "run" / name) == 500


@pytest.mark.parametrize("fault", [Unavailable(), Canned(403)], ids=["down", "refusing"])
def test_links_exist_and_can_be_replaced_while_the_store_cannot_be_asked(s3_node, fault):
    run = s3_node.mount() / "run"
    save(run / "step1.ckpt", weights(1))
    save_folder(run / "folder1", weights(1))
    links = {"last.ckpt": "step1.ckpt", "best.ckpt": "step1.ckpt", "folder.ckpt": "folder1"}
    for name, target in links.items():
        (run / name).symlink_to(target)
    s3_node.sync()
    s3_node.die()
    s3_node.store.inject(Unavailable())
    run = s3_node.mount("--timeout=1") / "run"
    s3_node.store.inject(fault)
    assert (run / "folder.ckpt").is_dir()
    assert (run / "best.ckpt").stat().st_size == (s3_node.local / "run/step1.ckpt").stat().st_size
    (run / "last.ckpt").unlink()
    (run / "last.ckpt").symlink_to("folder1")
    s3_node.store.inject(None)
    wait_until((run / "best.ckpt").is_symlink, PATIENCE)
    assert step_of(run / "best.ckpt") == 1


def test_a_launcher_that_lives_on_does_not_vouch_for_its_forks_save(s3_node, tmp_path):
    a, b = s3_node, Node(s3_node.store, tmp_path / "b")
    path = a.mount("--refresh=0", "--timeout=60") / "run/last.ckpt"
    path.parent.mkdir()
    first = save(tmp_path / "1.ckpt", weights(1))
    command = [sys.executable, "-S", "-c", QUICK_LAUNCHER, first, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as launcher:
        assert launcher.stdout.readline() == b"0\n"
        a.sync()
        save(b.mount() / "run/last.ckpt", weights(2))
        b.sync()
        a.store.inject(Only(Late(8), "list-type", times=1))
        assert step_of(path) == 2


def test_sync_sets_aside_what_a_later_job_has_superseded(store, nodes):
    a, b = nodes(2)
    save(a.tree / "run/last.ckpt", weights(1))
    a.sync()
    store.inject(WritesUnavailable())
    save(a.tree / "run/last.ckpt", weights(2))
    a.die()
    store.inject(None)
    save(b.tree / "run/last.ckpt", weights(3))
    b.sync()
    store.inject(Unavailable())
    a.mount("--timeout=1")
    store.inject(None)
    wait_until(lambda: a.try_sync().returncode == 0, PATIENCE)
    assert step_of(a.state_dir / "upload/set-aside/run/last.ckpt") == 2
    assert step_of(a.tree / "run/last.ckpt") == 3


def test_a_node_that_returns_in_an_outage_saves_and_may_allow_its_older_copy(store, nodes):
    (a,) = nodes(1)
    save(a.tree / "run/last.ckpt", weights(1))
    a.sync()
    a.die()
    store.inject(Unavailable())
    a.mount("--timeout=1")
    save(a.tree / "run/last.ckpt", weights(2))
    assert step_of(a.tree / "run/last.ckpt") == 2
    a.die()
    a.mount("--timeout=1", "--allow-stale")
    assert step_of(a.tree / "run/last.ckpt") == 2
    store.inject(None)
    wait_until(lambda: a.try_sync().returncode == 0, PATIENCE)


def test_a_save_begun_in_an_outage_replaces_nothing(store, nodes, reader):
    (a,) = nodes(1)
    save(a.tree / "run/last.ckpt", weights(9000))
    a.sync()
    store.inject(Unavailable())
    (b,) = nodes(1, "--timeout=2")
    assert run_ckptfs("resolve", b.tree / "run/@latest").returncode not in (0, 5)
    save(b.tree / "run/last.ckpt", weights(10))
    store.inject(None)
    for step in 20, 30:
        wait_until(lambda: "conflict" in b.try_sync().stderr, PATIENCE)
        save(b.tree / "run/last.ckpt", weights(step))
    assert step_of(reader / "run/last.ckpt") == 9000

    (b.tree / "run/last.ckpt").rename(b.tree / "run/mine.ckpt")
    wait_until(lambda: b.try_sync().returncode == 0, PATIENCE)
    assert [step_of(b.tree / f"run/{name}.ckpt") for name in ("last", "mine")] == [9000, 30]
