"""Whatever happens to the cache costs only time.

The run has each thing that the cache keeps: pages, a tar's index, and a decoded stream.
"""

import contextlib
import mmap
import os
import random
import shutil
import stat
import subprocess
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.disk import may_make_disk, small_disk
from support.files import disk_usage, into_tar
from support.mount import mounted, wait_until
from support.runs import MB, assert_logged, large_weights, save, write
from support.stores import assert_bytes, noise, running
from support.unprivileged import NOBODY

FILES = ["data", "1/model.safetensors", "2/model.safetensors", "avg/1+2/model.safetensors"]


@pytest.fixture(scope="module")
def stored(s3, tmp_path_factory):
    """The run's address, and the bytes of FILES in it."""
    work = tmp_path_factory.mktemp("stored")
    run = work / "run"
    write(run / "data", noise(1, 9 * MB + 1))
    for step in 1, 2:
        save(run / f"{step}/model.safetensors", large_weights(step, 2 * MB))
    with mounted(work, [run]) as plain:
        contents = {name: (plain / name).read_bytes() for name in FILES}
    into_tar(run / "1")
    with tarfile.open(run / "2.tar.gz", "w:gz", compresslevel=1) as tar:
        tar.add(run / "2", "2")
    shutil.rmtree(run / "2")
    return s3.bucket().upload(run), contents


@pytest.fixture
def start(mount_s3, stored):
    return lambda *options, cache=None: mount_s3(*options, stored[0], cache=cache)


def read_afresh(path):
    """From the daemon, and not from the kernel's own cache."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return file.read()


@pytest.fixture
def check(stored):
    def check_all(tree):
        for name, content in stored[1].items():
            assert_bytes(read_afresh(tree / name), content)

    return check_all


@pytest.fixture
def fetched_by(proxy):
    def measure(action, *arguments):
        proxy.traffic(0.05)
        proxy.reset()
        action(*arguments)
        return proxy.traffic(0.05).fetched_data

    return measure


def files_in(cache):
    return sorted(path for path in cache.glob("*/*") if path.is_file())


def each_file(harm):
    def damage(cache):
        for path in files_in(cache):
            with contextlib.suppress(FileNotFoundError):
                harm(path)

    return damage


def overwrite(path, data, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def rotate(cache):
    """Each file gets the sound content of another."""
    paths = files_in(cache)
    contents = [path.read_bytes() for path in paths]
    for path, content in zip(paths, contents[1:] + contents[:1], strict=True):
        path.write_bytes(content)


HARMS = {
    "zeroed": each_file(lambda path: overwrite(path, bytes(path.stat().st_size), 0)),
    "second half zeroed": each_file(
        lambda path: overwrite(path, bytes(half := path.stat().st_size // 2), half)
    ),
    "start overwritten": each_file(lambda path: overwrite(path, b"\xff" * 16, 0)),
    "cut in half": each_file(lambda path: os.truncate(path, path.stat().st_size // 2)),
    "cut to nothing": each_file(lambda path: os.truncate(path, 0)),
    "deleted": each_file(Path.unlink),
    "folder deleted": lambda cache: shutil.rmtree(cache, ignore_errors=True),
}


@pytest.mark.parametrize("while_mounted", [True, False], ids=["mounted", "between mounts"])
def test_damage_is_repaired(start, check, fetched_by, while_mounted, subtests):
    tree = start()
    check(tree)
    for name, harm in {**HARMS, "swapped": rotate}.items():
        with subtests.test(name):
            if not while_mounted:
                assert tree.stop() == 0
            harm(tree.cache)
            if not while_mounted:
                tree = start(cache=tree.cache)
            assert fetched_by(check, tree) > 0
            check(tree)  # A small piece may have come from memory, and so not have been missed yet.
            assert fetched_by(check, tree) == 0


def test_damage_during_reads(start, check, proxy):
    tree, done, chance = start(), threading.Event(), random.Random(1)
    check(tree)
    undamaged = proxy.traffic().fetched_data

    def keep_harming():
        while not done.wait(0.005):
            with contextlib.suppress(FileNotFoundError):
                chance.choice(list(HARMS.values()))(tree.cache)

    def damage_was_met():
        """Only damage makes it fetch a page again."""
        list(pool.map(check, [tree] * 8))
        return proxy.traffic(0).fetched_data > undamaged + 9 * MB

    with ThreadPoolExecutor(3) as pool:
        harming = pool.submit(keep_harming)
        try:
            wait_until(damage_was_met, 120)
        finally:
            done.set()
        harming.result()


@pytest.mark.parametrize("count", [b"", bytes(16), b"\xff" * 16, None])
def test_damaged_count_of_used_space_is_made_again(start, check, count):
    earlier = start()
    check(earlier)
    earlier.stop()
    usage = earlier.cache / "ckptfs-v1/usage"
    usage.unlink() if count is None else usage.write_bytes(count)
    check(start("--cache-size=4M", cache=earlier.cache))
    assert 0 < disk_usage(earlier.cache) <= 4 << 20


@pytest.mark.parametrize("size", ["8M", "100M"])
def test_kill_at_any_moment(start, check, proxy, tmp_path, size):
    """Each daemon dies further into its work, and leaves its cache to the next."""
    cache, chance = tmp_path / "cache", random.Random(size)
    for number in range(6):
        proxy.shape(rate=20 * MB)
        proxy.reset()
        victim = start(f"--cache-size={size}", cache=cache)
        enough = chance.randrange(MB * (number + 1))
        with running(["cat", victim / name] for name in FILES) as readers:
            wait_until(
                lambda enough=enough, readers=readers: (
                    proxy.traffic(0).fetched > enough or None not in [r.poll() for r in readers]
                )
            )
            victim.process.kill()
            victim.process.wait()
        proxy.shape()
        copy = shutil.copytree(cache, tmp_path / "copy")
        witness = start(cache=copy)
        check(witness)
        witness.stop()
        shutil.rmtree(copy)


@pytest.mark.parametrize("size", ["0", "1M", "3M"])
def test_cache_smaller_than_one_file(start, stored, size):
    tree = start(f"--cache-size={size}")
    for name, content in stored[1].items():
        with (tree / name).open("rb") as f, mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            for at in reversed(range(0, len(content), MB)):
                assert_bytes(mapped[at : at + MB], content[at : at + MB])
    assert disk_usage(tree.cache) <= int(size[0]) << 20


def test_two_mounts_use_each_other_s_pages(start, check, fetched_by):
    first = start()
    second = start(cache=first.cache)
    check(first)
    assert fetched_by(check, second) == 0


def test_two_mounts_evict_each_other_s_pages_within_one_size(start, check):
    first = start("--cache-size=6M")
    second = start("--cache-size=6M", cache=first.cache)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [first, second] * 3))
    assert first.stop() == second.stop() == 0
    assert 0 < disk_usage(first.cache) <= 6 << 20


@pytest.fixture
def disk(tmp_path):
    if not may_make_disk():
        pytest.skip("this user may not make a mount namespace")
    with small_disk(tmp_path / "disk", 32 << 20) as made:
        yield made


@pytest.mark.parametrize("when", ["before the mount", "while mounted"])
@pytest.mark.parametrize("trouble", ["full", "read-only"])
def test_disk_that_takes_nothing(disk, start, check, mount_s3, bucket, when, trouble):
    bucket.put("data", data := noise(2, 50 * MB))
    cache = disk.path / "cache"
    start(cache=cache).stop()

    def spoil():
        disk.fill() if trouble == "full" else disk.remount("ro")

    if when == "before the mount":
        spoil()
    tree = mount_s3(bucket.url(), cache=cache)
    if when == "while mounted":
        spoil()
    assert_bytes((tree / "data").read_bytes(), data)
    check(start(cache=cache))
    assert_logged(tree, str(cache), "--cache-dir")
    assert tree.log().count("warning") == 1

    (disk.path / "ballast").unlink() if trouble == "full" else disk.remount("rw")

    def is_cached_again():
        assert_bytes(read_afresh(tree / "data"), data)
        return disk_usage(cache) > MB

    wait_until(is_cached_again, 30)


def test_size_larger_than_the_disk_leaves_room_for_others(disk, mount_s3, bucket):
    bucket.put("data", data := noise(2, 50 * MB))
    tree = mount_s3("--cache-size=1G", bucket.url(), cache=disk.path / "cache")
    assert_bytes((tree / "data").read_bytes(), data)
    write(disk.path / "another program's", bytes(MB))
    assert disk_usage(tree.cache) > 10 * MB


def test_read_only_cache_is_used_where_it_is_sound(disk, start, check, fetched_by):
    earlier = start("--cache-size=28M", cache=disk.path / "cache")
    check(earlier)
    earlier.stop()
    disk.remount("ro")
    assert fetched_by(check, start(cache=earlier.cache)) == 0
    disk.remount("rw")
    HARMS["second half zeroed"](earlier.cache)
    disk.remount("ro")
    assert fetched_by(check, start(cache=earlier.cache)) > 0


def test_cached_data_is_private(start, check, tmp_path):
    cache = tmp_path / "cache"
    (cache / "ckptfs-v1").mkdir(parents=True)
    (cache / "ckptfs-v1").chmod(0o777)
    umask = os.umask(0)
    try:
        tree = start(cache=cache)
    finally:
        os.umask(umask)
    check(tree)
    assert {stat.S_IMODE(path.stat().st_mode) for path in cache.rglob("*")} == {0o600, 0o700}


def admits_others(tree):
    """Root can try it as another user. Anyone else has the kernel's word."""
    if os.geteuid() == 0:
        other = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "capture_output": True}
        return subprocess.run(["cat", "a"], cwd=tree.path, **other).stdout == b"text"
    mounts = Path("/proc/self/mounts").read_text().splitlines()
    return any(f" {tree.path} " in line and "allow_other" in line for line in mounts)


def test_mount_is_private_unless_allow_other_is_given(mount, source):
    write(source / "a", "text").chmod(0o644)
    assert not admits_others(mount(source))
    try:
        shared = mount("-o", "allow_other", source)
    except RuntimeError as refusal:
        assert os.geteuid() != 0 and "user_allow_other" in str(refusal)
    else:
        assert admits_others(shared)
