"""Saves that fail, pause, or take the place of one that is uploaded."""

import os
import shutil

import pytest

from support.faults import Only, Unavailable, WritesUnavailable
from support.mount import wait_until
from support.runs import assert_view, names, save, save_checkpoint, save_folder, weights, write
from support.uploads import Node, Withheld, contents, stored


@pytest.mark.parametrize("away", [shutil.rmtree, lambda path: path.rename(f"{path}.tmp")])
def test_a_folder_is_swapped_for_a_new_save(s3_node, away):
    node = s3_node
    run = node.mount() / "run"
    save_folder(run / "last", weights(1))
    node.sync()
    fresh = save_folder(run / "new.tmp", weights(2))
    away(run / "last")
    fresh.rename(run / "last")
    assert_view(run / "@latest", weights(2))
    node.sync()
    assert stored(node.store) == contents(node.local / "run/last", node.local)


@pytest.mark.parametrize("moves", [False, True], ids=["same-node", "new-node"])
def test_half_a_save_does_not_replace_a_stored_one(s3_node, tmp_path, moves):
    node = s3_node
    save_folder(node.mount() / "run/last", weights(1))
    node.sync()
    before = stored(node.store)
    if moves:
        node = Node(node.store, tmp_path / "other")
        node.mount()
    else:
        shutil.rmtree(node.tree / "run/last")
    save(node.tree / "run/last/model.safetensors", weights(2))
    assert "lacks the optimizer.pt that an earlier save left" in node.try_sync().stderr
    assert stored(node.store) == before
    save_folder(node.tree / "run/last", weights(2))
    node.sync()
    assert stored(node.store) == contents(node.local)


def test_no_part_goes_early_over_a_stored_save(s3_node, tmp_path):
    save_folder(s3_node.mount() / "run/last", weights(1))
    s3_node.sync()
    before = stored(s3_node.store)
    node = Node(s3_node.store, tmp_path / "other")
    folder = node.mount("--timeout=2") / "run/last"
    with (folder / "model.safetensors").open("wb"):
        save(folder / "optimizer.pt", weights(2))
        assert "still open" in node.try_sync().stderr
    assert stored(node.store) == before


@pytest.mark.parametrize(("first", "then"), [("tar", "files"), ("files", "tar")])
def test_one_changed_file_is_not_stored_as_the_checkpoint(s3_node, tmp_path, first, then):
    save_folder(s3_node.mount(f"--upload-format={first}") / "run/000100", weights(1))
    s3_node.sync()
    before = stored(s3_node.store)
    node = Node(s3_node.store, tmp_path / "other")
    file = node.mount(f"--upload-format={then}") / "run/000100/model.safetensors"
    file.chmod(0o600)
    assert "lacks the optimizer.pt" in node.try_sync().stderr
    file.unlink()
    node.sync()
    assert stored(node.store) == before


def test_new_weights_never_stand_beside_an_old_marker(s3_node):
    node = s3_node
    folder = save_checkpoint(node.mount() / "run", 1)
    node.sync()
    old = contents(folder)
    node.store.inject(Withheld("trainer_state.json"))
    save_folder(folder, weights(2))
    write(folder / "trainer_state.json", "{}")
    new = contents(folder)
    path = "run/checkpoint-1/model.safetensors"
    wait_until(lambda: node.store.files.get(path) == new["model.safetensors"], 60)
    seen = node.store.mount("--refresh=0", node.store.files.url()) / "run/checkpoint-1"
    assert contents(seen) == old
    node.store.inject(None)
    node.sync()
    assert contents(seen) == new


@pytest.mark.parametrize("form", ["files", "tar"])
def test_a_failed_save_that_is_cleared_away_is_not_uploaded(s3_node, form):
    node = s3_node
    run = node.mount(f"--upload-format={form}") / "run"
    node.store.inject(Only(Unavailable(), "/run/"))
    for step in 1, 2:
        write(run / f"checkpoint-{step}/optimizer.pt.tmp", "half")
        save(run / f"checkpoint-{step}/model.safetensors", weights(step))
    finished = save(run / "checkpoint-1/optimizer.pt.tmp", weights(1))
    finished.rename(finished.with_suffix(""))
    for step in 1, 2:
        shutil.rmtree(run / f"checkpoint-{step}")
    node.tree.abort()
    node.store.inject(None)
    run = node.mount(f"--upload-format={form}", "--hide-views") / "run"
    node.sync()
    assert names(run) == {"checkpoint-1"}
    assert names(run / "checkpoint-1") == {"model.safetensors", "optimizer.pt"}


def test_an_upload_does_not_look_like_a_change_to_tar(s3_node):
    node = s3_node
    node.store.inject(WritesUnavailable())
    path = save(node.mount() / "run/draft.tmp", weights(1)).rename(node.tree / "run/model.pt")
    wait_until(lambda: os.stat(path).st_nlink == 2, 60)
    before = os.stat(path).st_ctime_ns
    node.store.inject(None)
    node.sync()
    wait_until(lambda: os.stat(path).st_nlink == 1, 60)
    assert os.stat(path).st_ctime_ns == before
