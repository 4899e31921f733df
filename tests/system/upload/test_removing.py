"""Each row of the manual's table "Removing", on the node that removes and on another."""

import json
import os
import shutil
import subprocess

import pytest

from support.mount import run_ckptfs
from support.runs import (
    assert_absent,
    assert_view,
    names,
    save,
    save_checkpoint,
    save_files,
    save_folder,
    weights,
    write,
)
from support.uploads import Node, all_names, unpacked


def shell(script, folder):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)


def one_by_one(folder):
    for name in os.listdir(folder):
        (folder / name).unlink()
    folder.rmdir()


each_remover = pytest.mark.parametrize(
    "remove",
    [shutil.rmtree, lambda path: shell(f"rm -r {path.name}", path.parent), one_by_one],
    ids=["rmtree", "rm", "one by one"],
)


def steps(*numbers):
    return {f"checkpoint-{number}" for number in numbers}


@pytest.fixture
def run(s3_node):
    """Steps 1 to 3, local and stored."""
    run = s3_node.mount() / "run"
    for step in 1, 2, 3:
        save_checkpoint(run, step)
    s3_node.sync()
    return run


@pytest.fixture
def elsewhere(s3_node):
    """elsewhere() syncs the node, and gives the run as another one sees it."""
    other = s3_node.store.mount("--hide-views", "--refresh=0", s3_node.store.files.url())

    def look():
        s3_node.sync()
        return other / "run"

    return look


@each_remover
def test_rotation_frees_the_disk_and_then_hides(s3_node, run, elsewhere, remove):
    remove(run / "checkpoint-1")
    assert names(s3_node.local / "run") == steps(2, 3)
    assert names(run) == steps(1, 2, 3)
    assert_view(run / "checkpoint-1", weights(1))
    remove(run / "checkpoint-1")
    assert names(run) == steps(2, 3)
    assert names(elsewhere() / "checkpoint-1") == names(run / "checkpoint-2")
    assert_view(elsewhere() / "checkpoint-1", weights(1))


@each_remover
def test_the_newest_is_gone_at_once_until_it_is_restored(run, elsewhere, remove):
    remove(run / "checkpoint-3")
    assert names(run) == steps(1, 2)
    assert os.readlink(run / "@latest") == "checkpoint-2"
    assert names(elsewhere()) == steps(1, 2)
    assert "was removed" in run_ckptfs("explain", elsewhere() / "checkpoint-3").stdout
    hidden = json.loads(run_ckptfs("unhide", "--json", run).stdout)["hidden"]
    assert hidden == [{"path": "run/checkpoint-3"}]
    assert_view(run / "@latest", weights(3))
    assert_view(elsewhere() / "latest", weights(3))


@pytest.mark.parametrize("order", ["2 3", "3 2"])
def test_a_rollback_of_two_in_either_order(run, elsewhere, order):
    shell("rm -rf " + " ".join(f"checkpoint-{step}" for step in order.split()), run)
    assert names(run) == steps(1)
    assert names(elsewhere()) == steps(1)


def test_a_rollback_from_a_node_that_has_no_copy(s3_node, run, elsewhere, tmp_path):
    second = Node(s3_node.store, tmp_path / "second")
    shutil.rmtree(second.mount() / "run/checkpoint-3")
    second.sync()
    assert names(elsewhere()) == steps(1, 2)


def test_an_rm_that_is_killed_half_way_leaves_the_save_readable(s3_node, run, tmp_path):
    for each in run, Node(s3_node.store, tmp_path / "second").mount() / "run":
        with os.scandir(each / "checkpoint-3") as entries:
            os.unlink(next(entries).path)
            os.unlink(next(entries).path)
        assert len(names(each / "checkpoint-3")) == 3
        assert_view(each / "@latest", weights(3))


def test_removing_before_saving_is_a_rotation(run, elsewhere):
    shutil.rmtree(run / "checkpoint-3")
    save_checkpoint(run, 4)
    assert names(elsewhere()) == steps(1, 2, 3, 4)


@pytest.mark.parametrize("how", ["cp -r", "mv"])
def test_a_name_without_a_step_is_free(run, elsewhere, how):
    write(save_folder(run / "best", weights(1)) / "old.txt")
    elsewhere()
    save_folder(run / "new", weights(2))
    shell(f"rm -rf best; {how} new best", run)
    for each in run, elsewhere():
        assert names(each / "best") == {"model.safetensors", "optimizer.pt"}
        assert_view(each / "best", weights(2))


def test_other_files(run, elsewhere):
    write(run / "notes.txt", "text")
    elsewhere()
    (run / "notes.txt").unlink()
    (run / "checkpoint-1/optimizer.pt").unlink()
    for each in run, elsewhere():
        assert names(each) == steps(1, 2, 3)
        assert names(each / "checkpoint-1") == {"model.safetensors", "trainer_state.json"}


def test_checkpoints_that_are_files(s3_node, elsewhere):
    run = s3_node.mount() / "run"
    save_files(run, [1, 2, 3])
    elsewhere()
    shell("rm checkpoint-1.pth checkpoint-3.pth", run)
    assert names(run) == names(elsewhere()) == {"checkpoint-1.pth", "checkpoint-2.pth"}


@pytest.mark.parametrize("name", ["run", "seed_1"])
def test_a_whole_run(s3_node, name):
    tree = s3_node.mount()
    for step in 1, 2:
        save_checkpoint(tree / name, step)
    save_checkpoint(tree / "seed_2", 1)
    s3_node.sync()
    shutil.rmtree(tree / name)
    assert_absent(tree / name)
    save_checkpoint(tree / name, 0)
    s3_node.sync()
    other = s3_node.store.mount("--hide-views", s3_node.store.files.url())
    assert names(tree / name) == names(other / name) == steps(0)


def test_rmdir_never_takes_what_was_not_removed(s3_node, run, elsewhere):
    for step in 1, 2:
        shutil.rmtree(s3_node.local / f"run/checkpoint-{step}")
    shutil.rmtree(run / "checkpoint-3")
    run.rmdir()
    assert names(run) == names(elsewhere()) == steps(1, 2)


def test_a_rotated_name_takes_a_new_folder_or_file(s3_node, elsewhere):
    run = s3_node.mount() / "run"
    for step in 1, 2, 3:
        write(save_folder(run / f"step={step}.ckpt", weights(step)) / "old.txt")
    elsewhere()
    shell("rm -r step=1.ckpt; mkdir step=1.ckpt", run)
    save_folder(run / "step=1.ckpt", weights(7))
    draft = save(run / "draft.tmp", {"state_dict": weights(8)})
    content = draft.read_bytes()
    shutil.rmtree(run / "step=2.ckpt")
    draft.rename(run / "step=2.ckpt")
    for each in run, elsewhere():
        assert names(each / "step=1.ckpt") == {"model.safetensors", "optimizer.pt"}
        assert_view(each / "step=1.ckpt", weights(7))
        assert (each / "step=2.ckpt").read_bytes() == content


def test_what_another_tool_stored_shows_again(s3_node, elsewhere, tmp_path):
    save_checkpoint(tmp_path / "other/run", 1)
    s3_node.store.files.upload(tmp_path / "other")
    run = s3_node.mount() / "run"
    write(run / "checkpoint-1/eval.json", "{}")
    shutil.rmtree(run / "checkpoint-1")
    assert_view(run / "@latest", weights(1))
    assert_view(elsewhere() / "latest", weights(1))


@pytest.mark.parametrize("where", ["the saver", "a freed copy", "another node"])
def test_removing_files_inside_a_stored_tar(node, tmp_path, where):
    options = ["--upload-format=tar", *(["--keep-local=0"] if where == "a freed copy" else [])]
    folder = save_checkpoint(node.mount(*options) / "run", 1)
    write(folder / "notes.txt")
    node.sync()
    files = node.store.files
    before = files.get("run/checkpoint-1.tar")
    if where == "another node":
        node = Node(node.store, tmp_path / "other")
        folder = node.mount() / "run/checkpoint-1"
    gone = {"optimizer.pt", "notes.txt"}
    left = names(folder) - gone
    for name in gone:
        (folder / name).unlink()
    node.sync()
    assert names(folder) == names(node.store.mount(files.url()) / "run/checkpoint-1") == left
    after = unpacked(files.get("run/checkpoint-1.tar"))
    assert after == {k: v for k, v in unpacked(before).items() if k.split("/")[1] in left}
    assert [files.get(name) for name in all_names(files) if "/kept/" in name] == [before]
    write(folder / "notes.txt", "new")
    node.sync()
    after["checkpoint-1/notes.txt"] = b"new"
    assert unpacked(files.get("run/checkpoint-1.tar")) == after
