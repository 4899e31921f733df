"""--keep-local: a local copy is freed only when the store is known to have it."""

import os
import shutil

import pytest

from support.faults import Only, Unavailable
from support.files import into_tar
from support.mount import wait_until
from support.runs import (
    assert_logged,
    assert_view,
    cut,
    names,
    save,
    save_checkpoint,
    save_files,
    set_time,
    weights,
    write,
)
from support.uploads import contents, stored


@pytest.mark.parametrize("form", ["files", "tar"])
def test_a_freed_checkpoint_keeps_its_name_time_and_bytes(node, form):
    options = f"--upload-format={form}", "--refresh=1000", "--order=mtime"
    tree = node.mount(*options, "--keep-local=2")
    run = tree / "run"
    for step, time in (30, 1000), (10, 2000), (20, 3000), (5, 4000):
        set_time(save_checkpoint(run, step), time)
    save_files(tree / "files", [1, 2, 3])
    for step in 1, 2, 3:
        set_time(tree / f"files/checkpoint-{step}.pth", step)
    save(tree / "files/last.pth", weights(0))
    set_time(tree / "files/last.pth", 0)

    files = contents(node.local)

    def look():
        paths = {*files, *(f"run/checkpoint-{step}" for step in (5, 10, 20, 30))}
        assert {path: (node.tree / path).read_bytes() for path in files} == files
        return {path: (node.tree / path).stat().st_mtime_ns for path in paths}

    before = look()
    node.sync()
    assert names(node.local / "run") == {"checkpoint-5", "checkpoint-20"}
    assert names(node.local / "files") == {"checkpoint-2.pth", "checkpoint-3.pth", "last.pth"}
    assert node.held() == []
    assert look() == before
    tree.stop()

    tree = node.mount(*options, "--keep-local=0")
    wait_until(lambda: not names(node.local / "run"), 60)
    assert look() == before
    assert os.readlink(tree / "run/@latest") == "checkpoint-5"


def test_an_unfinished_save_is_not_among_those_kept(s3_node):
    node = s3_node
    run = node.local / "run"
    for step in 1, 2:
        save_checkpoint(run, step)
    (save_checkpoint(run, 3) / "trainer_state.json").unlink()
    cut(save_checkpoint(run, 4) / "model.safetensors")
    node.mount("--keep-local=1")
    node.try_sync()
    assert names(run) == {"checkpoint-2", "checkpoint-3", "checkpoint-4"}


@pytest.mark.parametrize("form", ["files", "tar"])
def test_the_last_copy_is_never_freed(node, form):
    run = node.local / "run"
    for step in 1, 2, 3, 4:
        save_checkpoint(run, step)
    node.mount(f"--upload-format={form}")
    node.sync()
    node.tree.stop()

    def name(step):
        return f"run/checkpoint-{step}" + (".tar" if form == "tar" else "/optimizer.pt")

    node.store.files.delete(name(1))
    node.store.files.put(name(2), b"someone else's")
    # Neither its size nor its time shows this change.
    changed = run / "checkpoint-3/trainer_state.json"
    before = changed.stat()
    changed.write_text(changed.read_text().replace("3", "7"))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    want = contents(run)

    tree = node.mount(f"--upload-format={form}", "--keep-local=1")
    done = node.try_sync()
    assert done.stderr.count("\n") == 1
    assert f"{name(2)}: conflict" in done.stderr
    assert_logged(tree, "checkpoint-1: is not what")
    assert names(run) == {"checkpoint-2", "checkpoint-4"}
    assert {path: (tree / "run" / path).read_bytes() for path in want} == want


def test_nothing_is_freed_while_the_store_cannot_vouch_for_it(s3_node):
    node = s3_node
    save_files(node.mount() / "run", [1, 2])
    node.sync()
    node.tree.stop()
    node.store.inject(Only(Unavailable(), "/run/"))
    tree = node.mount("--keep-local=1", "--timeout=0.3")
    node.sync()
    assert_logged(tree, "Local copies are kept for now")
    assert names(node.local / "run") == {"checkpoint-1.pth", "checkpoint-2.pth"}
    node.store.inject(None)
    node.sync()
    assert names(node.local / "run") == {"checkpoint-2.pth"}


def test_a_copy_that_is_open_or_holds_a_foreign_link_is_kept(s3_node):
    node = s3_node
    run = node.mount("--keep-local=1") / "run"
    folder = save_checkpoint(run, 1)
    node.sync()
    with (folder / "optimizer.pt").open("r+b"), (folder / "model.safetensors").open("rb") as reader:
        (save_checkpoint(run, 2) / "data").symlink_to(node.home)
        save_checkpoint(run, 3)
        assert "checkpoint-2/data: is a link" in node.try_sync().stderr
        assert names(node.local / "run") == {"checkpoint-1", "checkpoint-2", "checkpoint-3"}
        assert reader.read() == node.store.files.get("run/checkpoint-1/model.safetensors")
    assert node.try_sync().stderr.count("\n") == 1
    assert names(node.local / "run") == {"checkpoint-2", "checkpoint-3"}
    (run / "checkpoint-2/data").unlink()
    node.sync()


def test_a_hidden_name_that_is_saved_again_shows_once_freed(s3_node):
    node = s3_node
    run = node.mount("--keep-local=0") / "run"
    save_checkpoint(run, 1)
    node.sync()
    shutil.rmtree(run / "checkpoint-1")
    assert "checkpoint-1" not in names(run)
    save(save_checkpoint(run, 1) / "model.safetensors", weights(7))
    node.sync()
    assert names(node.local / "run") == set()
    assert_view(run / "checkpoint-1", weights(7))


def test_a_script_that_packs_its_own_tars(s3_node):
    node = s3_node
    run = node.mount("--upload-format=tar", "--keep-local=1") / "run"
    node.store.inject(Only(Unavailable(), "/run/"))
    for step in 1, 2:
        folder = save_checkpoint(node.home / "scratch", step)
        shutil.copytree(folder, run / folder.name)
        write(run / f"{folder.name}.tar", into_tar(folder).read_bytes())
        shutil.rmtree(run / folder.name)
    want = contents(node.local)
    node.store.inject(None)
    node.sync()
    assert stored(node.store) == want
    assert names(node.local / "run") == {"checkpoint-2.tar"}


def test_a_folder_is_not_freed_while_its_trainer_pauses(s3_node):
    node = s3_node
    run = node.local / "run"
    set_time(save_checkpoint(run, 1), 1000)
    save(run / "checkpoint-2/model.safetensors", weights(2))
    set_time(run / "checkpoint-2/model.safetensors", 1)
    node.mount("--keep-local=0")
    wait_until(lambda: not node.states() and "checkpoint-1" not in names(run), 60)
    assert names(run) == {"checkpoint-2"}
    node.sync()
    assert names(run) == set()
