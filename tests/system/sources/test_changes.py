"""Sources change while they are mounted. The waits leave room for a busy machine."""

import os
import shutil

from support.mount import wait_until
from support.runs import assert_absent, assert_view, cut, names, save, save_files, weights, write
from support.tensors import mean


def test_new_local_checkpoint_moves_the_links(mount, run):
    save_files(run, [1, 2])
    tree = mount("--refresh=600", run)
    assert_view(tree / "avg/last-2", mean([weights(1), weights(2)]))
    assert_absent(tree / "avg/last-3")
    save_files(run, [3])
    wait_until(lambda: os.readlink(tree / "latest") == "checkpoint-3.pth", 4)
    wait_until(lambda: os.readlink(tree / "avg/last-2") == "2+3", 30)
    wait_until((tree / "avg/last-3").exists, 4)
    assert_view(tree / "avg/last-2", mean([weights(2), weights(3)]))


def test_checkpoint_becomes_latest_once_it_is_whole(mount, run):
    save(run / "000100/model.safetensors", weights(1))
    growing = save(run / "000200/model.safetensors", weights(2))
    whole = growing.read_bytes()
    cut(growing)
    tree = mount(run)
    assert os.readlink(tree / "latest") == "000100"
    growing.write_bytes(whole)
    wait_until(lambda: os.readlink(tree / "latest") == "000200", 4)
    assert_view(tree / "fp32/200", weights(2))


def test_removed_checkpoint_goes(mount, run):
    for step in 1, 2:
        save(run / f"step_{step}/model.safetensors", weights(step))
    tree = mount(run)
    assert_view(tree / "fp32/latest", weights(2))
    shutil.rmtree(run / "step_2")
    wait_until(lambda: os.readlink(tree / "latest") == "step_1", 4)
    wait_until(lambda: not (tree / "step_2").exists() and not (tree / "fp32/2").exists(), 4)


def test_view_follows_an_input_that_is_saved_again(mount, run, tmp_path):
    save_files(run, [1])
    view = mount(run) / "fp32/1/model.safetensors"
    before = view.read_bytes()
    save(tmp_path / "new.pth", {"model": weights(7)}).replace(run / "checkpoint-1.pth")
    wait_until(lambda: view.read_bytes() != before, 4)
    assert_view(view.parent, weights(7))


def test_empty_prefix_becomes_a_run(mount_s3, bucket, run):
    tree = mount_s3("--refresh=1", bucket.url("runs"))
    assert names(tree.path) == set()
    assert_absent(tree / "latest")
    save_files(run, [1])
    bucket.upload(run, "runs")
    wait_until((tree / "latest").exists, 4)
    assert "checkpoint-1.pth" in names(tree.path)


def test_replaced_object_shows_its_new_bytes(mount_s3, bucket):
    bucket.put("a", b"old")
    path = mount_s3("--refresh=1", bucket.url()) / "a"
    assert path.read_bytes() == b"old"
    bucket.put("a", b"new")
    wait_until(lambda: path.read_bytes() == b"new", 4)


def test_listing_is_kept_until_the_next_refresh(mount_s3, bucket, proxy, run):
    save_files(run, [1, 2])
    tree = mount_s3("--refresh=600", bucket.upload(write(run / "notes").parent))
    listed, latest = names(tree.path), os.readlink(tree / "latest")
    proxy.traffic()
    proxy.reset()
    for _ in range(5):
        assert (names(tree.path), os.readlink(tree / "latest")) == (listed, latest)
    assert proxy.traffic().requests == 0
