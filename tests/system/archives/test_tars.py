"""Uncompressed tars as folders."""

import errno
import os
import random
import subprocess

import pytest
import torch

from support.files import into_tar, pack
from support.runs import (
    MB,
    assert_absent,
    assert_view,
    cut,
    large_weights,
    names,
    raises_errno,
    save_files,
    save_folder,
    set_time,
    size_of,
    weights,
    write,
)
from support.tensors import assert_same


def test_tar_is_listed_as_a_folder_and_opens_unlisted(mount_anywhere, source):
    data = os.urandom(70_001)
    set_time(write(source / "logs/deep/er/data", data), 1_500_000_000)
    write(source / "logs/empty")
    archive = into_tar(source / "logs")
    tree = mount_anywhere(source)
    assert names(tree.path) == {"logs"}
    assert names(tree / "logs") == {"deep", "empty"}
    status = (tree / "logs/deep/er/data").stat()
    assert (status.st_size, status.st_mtime) == (len(data), 1_500_000_000)
    assert (tree / "logs/deep/er/data").read_bytes() == data
    assert (tree / "logs/empty").read_bytes() == b""
    assert (tree / "logs.tar").read_bytes() == archive.read_bytes()


@pytest.mark.parametrize(
    ("top", "member"),
    [
        ("000100", "a"),
        ("./000100", "a"),
        ("home/me/runs/000100", "a"),
        (".", "a"),
        ("other", "other/a"),
    ],
)
def test_leading_folders_are_dropped_only_down_to_its_own_name(mount, source, top, member):
    into_tar(write(source / "000100/a", "text").parent, top)
    assert (mount(source) / "000100" / member).read_text() == "text"


@pytest.mark.parametrize("dialect", ["gnu", "pax", "ustar"])
def test_what_gnu_tar_writes(mount, source, tmp_path, dialect):
    long_name = f"{'d' * 80}/{'é' * 30}.txt"
    folder = tmp_path / "files"
    write(folder / long_name, "long")
    os.link(write(folder / "a", "linked"), folder / "hard")
    os.symlink("a", folder / "soft")
    command = ["tar", f"--format={dialect}", "-cf", source / "files.TAR", "-C", tmp_path, "files"]
    subprocess.run(command, check=True)
    shown = mount(source) / "files"
    assert (shown / long_name).read_text() == "long"
    assert {(shown / name).read_text() for name in ("a", "hard", "soft")} == {"linked"}


def test_torch_files_named_tar_stay_files(mount_anywhere, run):
    save_files(run, [5, 6], "checkpoint-{}.pth.tar")
    save_files(run, [1], "model.tar")
    tree = mount_anywhere(run)
    assert {"checkpoint-5.pth.tar", "checkpoint-6.pth.tar", "model.tar"} <= names(tree.path)
    assert_absent(tree / "checkpoint-5.pth")
    assert_absent(tree / "model")
    assert_same(torch.load(tree / "latest")["model"], weights(6))


def test_member_that_is_cut_short_never_reads_as_whole(mount_anywhere, source):
    cut(into_tar(write(source / "logs/data", os.urandom(100_000)).parent))
    with raises_errno(errno.EIO):
        (mount_anywhere(source) / "logs/data").read_bytes()


def test_listing_a_run_does_not_open_every_tar(mount_s3, bucket, proxy, tmp_path):
    folder = save_folder(tmp_path / "checkpoint", weights(1))
    for step in range(1, 61):
        pack(folder, tmp_path / f"run/{step:06}.tar", f"{step:06}")
    tree = mount_s3(bucket.upload(tmp_path / "run"))
    subprocess.run(["ls", "-l", tree.path], check=True, capture_output=True)
    assert proxy.traffic().requests <= 20


def test_only_the_member_that_is_read_is_fetched(mount_s3, bucket, proxy, run):
    state = large_weights(1, 48 * MB)
    into_tar(save_folder(run / "000100", state))
    url = bucket.upload(run)

    tree = mount_s3(url)
    subprocess.run(["ls", "-l", tree.path, tree / "000100"], check=True, capture_output=True)
    assert proxy.traffic().fetched < 8 * MB

    proxy.reset()
    assert_view(tree / "latest", state)
    assert proxy.traffic().fetched < 1.1 * size_of(state)

    tree.stop()
    proxy.reset()
    assert_view(mount_s3(url, cache=tree.cache) / "latest", state)
    assert proxy.traffic().fetched_data == 0


@pytest.mark.parametrize("spread", [0, 200_000], ids=["one size", "many sizes"])
def test_the_headers_of_many_members_are_fetched_ahead(mount_s3, bucket, proxy, source, spread):
    chance = random.Random(1)
    sizes = {f"shard{n:03}": 400_000 + chance.randint(0, spread) for n in range(96)}
    for name, size in sizes.items():
        write(source / "data" / name, bytes(size))
    into_tar(source / "data")
    tree = mount_s3(bucket.upload(source))
    assert {path.name: path.stat().st_size for path in (tree / "data").iterdir()} == sizes
    traffic = proxy.traffic()
    if spread:
        assert traffic.requests < 0.7 * len(sizes)
    else:
        assert traffic.fetched < 0.3 * sum(sizes.values())
