"""A checkpoint that is not whole stays browsable, and is never chosen."""

import json
import os
import tarfile

import pytest

from support.files import into_tar
from support.runs import (
    assert_absent,
    assert_view,
    assert_view_fails,
    cut,
    index,
    names,
    save,
    save_files,
    save_folder,
    weights,
    write,
)


def cut_weights(folder):
    cut(folder / "model.safetensors", (folder / "model.safetensors").stat().st_size - 1)


def empty_weights(folder):
    cut(folder / "model.safetensors", 0)


def cut_optimizer(folder):
    cut(folder / "optimizer.pt")


def missing_shard(folder):
    shards = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    (folder / "model.safetensors").rename(folder / shards[0])
    weight_map = {**dict.fromkeys(weights(3), shards[0]), "tail.weight": shards[1]}
    write(folder / "model.safetensors.index.json", json.dumps({"weight_map": weight_map}))


def temporary_file(folder):
    write(folder / "scheduler.pt.tmp")


def hidden_temporary_file(folder):
    write(folder / ".tmpA1b2C3")


def file_being_copied(folder):
    write(folder / "scheduler.pt._COPYING_")


def unfinished_marker(folder):
    write(folder.with_name(f"{folder.name}-unfinished"))


def missing_last_file(folder):
    (folder / "trainer_state.json").unlink()


def cut_tar(folder):
    cut(into_tar(folder))


def tar_without_its_end(folder):
    archive = into_tar(folder)
    with tarfile.open(archive) as tar:
        last = tar.getmembers()[-1]
    cut(archive, last.offset_data + -(-last.size // 512) * 512)


def whole_tar_of_a_cut_file(folder):
    cut_weights(folder)
    into_tar(folder)


@pytest.fixture
def folders(run):
    for step in 1, 2, 3:
        folder = save_folder(run / f"checkpoint-{step}", weights(step))
        write(folder / "trainer_state.json", json.dumps({"global_step": step}))
    return run


@pytest.mark.parametrize(
    "damage",
    [
        cut_weights,
        empty_weights,
        cut_optimizer,
        missing_shard,
        temporary_file,
        hidden_temporary_file,
        file_being_copied,
        unfinished_marker,
        missing_last_file,
        cut_tar,
        tar_without_its_end,
        whole_tar_of_a_cut_file,
    ],
)
def test_unfinished_folder_is_passed_over(mount_anywhere, folders, damage):
    damage(folders / "checkpoint-3")
    tree = mount_anywhere(folders)
    assert "checkpoint-3" in names(tree.path)
    assert os.readlink(tree / "latest") == "checkpoint-2"
    assert os.readlink(tree / "avg/all") == "1+2"
    assert_absent(tree / "avg/last-3")
    (entry,) = (each for each in index(tree.path)["checkpoints"] if each["step"] == 3)
    assert not entry["complete"]
    assert entry["passed_over"]


@pytest.mark.parametrize("size", [0, 3, 1000, -1])
def test_cut_torch_file_is_passed_over_but_readable(mount_anywhere, run, size):
    save_files(run, [1, 2])
    newest = run / "checkpoint-2.pth"
    cut(newest, size % newest.stat().st_size)
    tree = mount_anywhere(run)
    assert os.readlink(tree / "latest") == "checkpoint-1.pth"
    assert (tree / newest.name).read_bytes() == newest.read_bytes()


@pytest.mark.parametrize("name", ["checkpoint-2.pth.tmp", "checkpoint-2.pth._COPYING_"])
def test_whole_file_under_a_temporary_name_is_passed_over(mount, run, name):
    save_files(run, [1])
    save_files(run, [2], name)
    assert os.readlink(mount(run) / "latest") == "checkpoint-1.pth"


def test_view_of_an_unfinished_checkpoint_names_the_file(mount_anywhere, folders):
    cut_weights(folders / "checkpoint-2")
    tree = mount_anywhere(folders)
    assert_view_fails(tree, "fp32/2", "checkpoint-2", "model.safetensors")
    assert os.readlink(tree / "avg/last-2") == "1+3"
    assert_view(tree / "fp32/3", weights(3))


def test_no_complete_checkpoint_means_no_latest(mount, run):
    cut(save(run / "checkpoint-1.pth", weights(1)))
    tree = mount(run)
    assert_absent(tree / "latest")
    assert "latest" not in names(tree.path)


def test_hide_incomplete(mount_anywhere, folders):
    cut_weights(folders / "checkpoint-3")
    tree = mount_anywhere(folders, "--hide-incomplete", "--hide-views")
    assert names(tree.path) == {"checkpoint-1", "checkpoint-2"}
    assert "model.safetensors" in names(tree / "checkpoint-3")
