"""Compressed tars and zips as folders."""

import errno
import hashlib
import io
import os
import random
import shutil
import stat
import subprocess
import tarfile
import zipfile

import pytest

from support.commands import text
from support.files import into_tar
from support.runs import (
    MB,
    assert_absent,
    assert_logged,
    assert_view,
    cut,
    index,
    names,
    raises_errno,
    save_folder,
    set_time,
    weights,
    write,
)
from support.tensors import mean

PACKERS = {".gz": "gzip", ".zst": "zstd", ".xz": "xz", ".bz2": "bzip2", ".lz4": "lz4"}


def compress(tar, suffix, *options):
    packed = tar.with_name(tar.name + suffix)
    with tar.open("rb") as plain, packed.open("wb") as out:
        subprocess.run([PACKERS[suffix], "-c", *options], stdin=plain, stdout=out, check=True)
    tar.unlink()
    return packed


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def digest(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)


def test_a_run_in_every_compression(mount_anywhere, run):
    for step, suffix in enumerate(PACKERS):
        compress(into_tar(save_folder(run / f"{step:06}", weights(step))), suffix)
    folder = save_folder(run / "000005", weights(5))
    shutil.make_archive(folder, "zip", run, folder.name)
    shutil.rmtree(folder)
    tree = mount_anywhere(run, "--hide-views")
    assert names(tree.path) == {f"{step:06}" for step in range(6)}
    assert_view(tree / "avg/all", mean([weights(step) for step in range(6)]))
    assert (tree / "000001.tar.zst").read_bytes() == (run / "000001.tar.zst").read_bytes()


def test_content_decides_the_compression(mount, run):
    compress(into_tar(save_folder(run / "1", weights(1))), ".zst").rename(run / "1.TAR.GZ")
    assert_view(mount(run) / "fp32/latest", weights(1))


@pytest.mark.parametrize("suffix", PACKERS)
@pytest.mark.parametrize("damage", ["flipped", "cut", "last byte cut"])
def test_damage_is_an_error_and_never_latest(mount, run, suffix, damage):
    save_folder(run / "1", weights(1))
    write(save_folder(run / "2", weights(2)) / "z.dat", noise(2, 300_000))
    archive = compress(into_tar(run / "2"), suffix)
    size = archive.stat().st_size
    if damage == "flipped":
        flip(archive, size // 2)
    else:
        cut(archive, size // 2 if damage == "cut" else size - 1)
    tree = mount(run)
    assert os.readlink(tree / "latest") == "1"
    assert "2" in names(tree.path)
    with raises_errno(errno.EIO):
        (tree / "2/z.dat").read_bytes()
    assert_logged(tree, archive.name)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_zip_member_is_checked_against_its_crc(mount, source, method):
    with zipfile.ZipFile(source / "data.zip", "w", method) as archive:
        archive.writestr("bad", noise(1, 200_000))
        archive.writestr("good", noise(2, 200_000))
        archive.writestr("empty", b"")
    flip(source / "data.zip", 100_000)
    tree = mount(source)
    assert (tree / "data/good").read_bytes() == noise(2, 200_000)
    assert (tree / "data/empty").read_bytes() == b""
    with raises_errno(errno.EIO), (tree / "data/bad").open("rb") as file:
        file.read(1)
    assert_logged(tree, "data.zip/bad")


def test_a_stored_zip_member_is_read_by_range(mount_s3, bucket, proxy, source):
    content = noise(3, 40 * MB)
    with zipfile.ZipFile(source / "data.zip", "w") as archive:
        archive.writestr("large", content)
    tree = mount_s3(bucket.upload(source))
    with (tree / "data/large").open("rb", buffering=0) as file:
        assert os.pread(file.fileno(), 1000, 30 * MB) == content[30 * MB :][:1000]
    assert proxy.traffic().fetched < 2 * MB


def test_no_member_leaves_its_folder_or_keeps_setuid(mount, source):
    members = {"../escaped": b"1", "/rooted": b"2", "tool": b"3"}
    links = {"inside": "tool", "absolute": "/etc/hostname", "up": "../a.tar.gz"}
    with (
        tarfile.open(source / "a.tar.gz", "w:gz") as tar,
        zipfile.ZipFile(source / "b.zip", "w") as archive,
    ):
        for name, data in members.items():
            member, zipped = tarfile.TarInfo(name), zipfile.ZipInfo(name)
            member.size, member.mode = len(data), 0o6755
            zipped.external_attr = (stat.S_IFREG | 0o6755) << 16
            tar.addfile(member, io.BytesIO(data))
            archive.writestr(zipped, data)
        for name, target in links.items():
            member, zipped = tarfile.TarInfo(name), zipfile.ZipInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            zipped.external_attr = (stat.S_IFLNK | 0o777) << 16
            tar.addfile(member)
            archive.writestr(zipped, target)
    tree = mount(source)
    assert_absent(tree / "escaped")
    for folder in "a", "b":
        assert names(tree / folder) == {"rooted", "tool", "inside"}
        assert stat.S_IMODE((tree / folder / "tool").stat().st_mode) == 0o755
        assert (tree / folder / "inside").read_bytes() == b"3"


def test_an_archive_is_fetched_and_decoded_once(mount_s3, bucket, proxy, source, tmp_path):
    contents = {f"part{n}": noise(n, 5 * MB) for n in range(4)}
    for name, content in contents.items():
        write(source / "data" / name, content)
    size = compress(into_tar(source / "data"), ".zst").stat().st_size
    url = bucket.upload(source)
    for _ in range(2):
        tree = mount_s3(url, cache=tmp_path / "cache")
        for name in reversed(contents):
            assert (tree / "data" / name).read_bytes() == contents[name]
        tree.stop()
    assert proxy.traffic().fetched < 1.05 * size


def test_an_archive_larger_than_the_cache_reads_in_linear_time(mount_s3, bucket, proxy, source):
    """Bytes fetched stand for time: one pass to index it and one to read it."""
    for n in range(12):
        write(source / f"data/part{n:02}", noise(n, 15 * MB))
    want = {path.name: digest(path) for path in sorted((source / "data").iterdir())}
    size = compress(into_tar(source / "data"), ".zst", "-1").stat().st_size
    tree = mount_s3("--cache-size=16M", bucket.upload(source))
    assert {name: digest(tree / "data" / name) for name in want} == want
    assert proxy.traffic().fetched < 2.6 * size


@pytest.fixture(scope="module")
def large_archive(tmp_path_factory):
    """A checkpoint whose .tar.lz4 is over 256 MiB."""
    folder = save_folder(tmp_path_factory.mktemp("large") / "000200", weights(200))
    with (folder / "replay.dat").open("wb") as file:
        for seed in range(27):
            file.write(noise(seed, 10 * MB))
    archive = compress(into_tar(folder), ".lz4")
    yield archive
    archive.unlink()


def test_a_large_archive_is_latest_without_being_decoded(mount_s3, bucket, proxy, large_archive):
    tree = mount_s3(bucket.upload(large_archive.parent))
    subprocess.run(["ls", "-lL", tree.path, tree / "fp32"], check=True, capture_output=True)
    assert os.readlink(tree / "latest") == "000200"
    assert proxy.traffic().fetched < MB
    assert_view(tree / "fp32/latest", weights(200))


def test_resolve_decodes_a_large_archive_before_it_names_it(mount, run, large_archive):
    save_folder(run / "000100", weights(100))
    archive = shutil.copyfile(large_archive, run / large_archive.name)
    cut(archive, archive.stat().st_size // 2 * 2 - 1001)
    set_time(archive, 1_700_000_000)
    tree = mount(run)
    assert os.readlink(tree / "latest") == "000200"
    assert text("resolve", tree / "latest") == f"{tree / '000100'}\n"


@pytest.mark.parametrize(
    ("alias", "want"),
    [("@best", "b/step=1-val_loss=0.3"), ("@fp32/best", "@fp32/b%2Fstep=1-val_loss=0.3")],
)
def test_resolve_decodes_the_best_of_a_sweep(mount, run, large_archive, alias, want):
    for name in "a/step=1-val_loss=0.5", "b/step=1-val_loss=0.3", "b/step=2-val_loss=0.4":
        save_folder(run / name, weights(1))
    suffix = "".join(large_archive.suffixes)
    archive = shutil.copyfile(large_archive, run / f"a/step=2-val_loss=0.1{suffix}")
    cut(archive, archive.stat().st_size // 2 * 2 - 1001)
    set_time(archive, 1_700_000_000)
    tree = mount(run)
    assert os.readlink(tree / "@best") == "a/step=2-val_loss=0.1"
    assert text("resolve", tree / alias) == f"{tree / want}\n"


def test_a_large_archive_counts_until_decoding_shows_otherwise(mount, run, large_archive):
    save_folder(run / "000100", weights(100))
    archive = shutil.copyfile(large_archive, run / large_archive.name)
    cut(archive, archive.stat().st_size // 2 * 2 - 1001)
    tree = mount("--refresh=0", run)
    os.utime(archive)
    assert os.readlink(tree / "latest") == "000100"
    assert "growing" in index(tree.path)["checkpoints"][-1]["passed_over"]

    set_time(archive, 1_700_000_000)
    assert os.readlink(tree / "latest") == "000200"
    with raises_errno(errno.EIO):
        (tree / "fp32/000200/model.safetensors").read_bytes()
    assert os.readlink(tree / "latest") == "000100"


def test_a_zstd_window_past_the_limit_is_named(mount, source):
    tar = into_tar(write(source / "data/file", "text").parent).read_bytes()
    command = ["zstd", "--long=28"]
    packed = subprocess.run(command, input=tar, capture_output=True, check=True).stdout
    tree = mount(write(source / "long/data.tar.zst", packed).parent)
    with raises_errno(errno.EIO):
        names(tree / "data")
    assert_logged(tree, "--long=27")
