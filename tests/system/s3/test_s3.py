"""S3 as a source: listings, keys, ranged reads and retries."""

import contextlib
import errno
import os
import random
from concurrent.futures import ThreadPoolExecutor

from support.faults import Reset, Unavailable
from support.runs import MB, assert_absent, assert_logged, names, raises_errno, save_files


def test_listing_of_several_pages(mount_s3, bucket):
    files = {f"a+b {n:04}" for n in range(1005)}
    bucket.put_many({f"runs/{name}": b"" for name in [*files, "z/last"]})
    assert sorted(os.listdir(mount_s3(bucket.url("runs")).path)) == sorted([*files, "z"])


def test_odd_keys(mount_s3, bucket):
    odd = ["a b", "a+b", "a%20b", "e=1&f=2", "é日本", "<q>\"'", "what?#", "a:b;c,d", "~*(x)", " x "]
    bucket.put_many({f"my runs+é/{name}/{name}": name.encode() for name in odd})
    tree = mount_s3(bucket.url("my runs+é"))
    assert names(tree.path) == set(odd)
    for name in odd:
        assert names(tree / name) == {name}
        assert (tree / name / name).read_text() == name


def test_prefix_is_a_folder_and_not_the_start_of_a_name(mount_s3, bucket):
    bucket.put_many({"run/a": b"", "run2/b": b""})
    for url in bucket.url("run"), bucket.url("run") + "/":
        assert names(mount_s3(url).path) == {"a"}


def test_folder_marker_is_an_empty_folder(mount_s3, bucket):
    bucket.put_many({"empty/": b"", "nothing": b""})
    tree = mount_s3(bucket.url())
    assert names(tree / "empty") == set()
    assert (tree / "nothing").read_bytes() == b""
    assert_absent(tree / "other")


def test_size_and_time_are_the_object_s(mount_s3, bucket):
    bucket.put("a", b"12345")
    stored = bucket.client.head_object(Bucket=bucket.name, Key="a")["LastModified"].timestamp()
    status = (mount_s3(bucket.url()) / "a").stat()
    assert (status.st_size, int(status.st_mtime)) == (5, stored)


def test_reads_at_any_offset_are_ranged_and_pinned(mount_s3, bucket, proxy):
    rng = random.Random(1)
    data = rng.randbytes(20 * MB + 1)
    bucket.put("data", data)
    with (mount_s3(bucket.url()) / "data").open("rb") as file:
        for _ in range(50):
            offset, size = rng.randrange(len(data)), rng.randrange(1, 3 * MB)
            assert os.pread(file.fileno(), size, offset) == data[offset : offset + size]
    reads = [each.request for each in proxy.traffic().exchanges if each.reads_object]
    assert reads
    assert all(read.get("Range") and read.get("If-Match") for read in reads)


def test_readers_side_by_side_fetch_a_file_once(mount_s3, bucket, proxy):
    data = os.urandom(24 * MB)
    bucket.put("data", data)
    path = mount_s3(bucket.url()) / "data"
    proxy.shape(latency=0.01)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: path.read_bytes() == data, range(8)))
    assert proxy.traffic().fetched < 1.05 * len(data)


def test_listing_costs_a_few_requests_however_many_checkpoints(mount_s3, bucket, proxy, run):
    save_files(run, [1])
    data = (run / "checkpoint-1.pth").read_bytes()
    bucket.put_many({f"checkpoint-{step}.pth": data for step in range(200)})
    tree = mount_s3(bucket.url())
    assert len([entry.stat(follow_symlinks=False) for entry in os.scandir(tree.path)]) == 204
    assert os.readlink(tree / "latest") == "checkpoint-199.pth"
    assert proxy.traffic().requests <= 20


def test_throttling_and_resets_are_retried(mount_s3, bucket, proxy):
    data = os.urandom(6 * MB)
    bucket.put_many({"in/throttled": data, "in/reset": data})
    tree = mount_s3(bucket.url())
    proxy.inject(Unavailable(period=3))
    assert (tree / "in/throttled").read_bytes() == data
    proxy.inject(Reset(after=MB))
    assert (tree / "in/reset").read_bytes() == data


def test_outage_is_an_error_after_the_timeout(mount_s3, bucket, proxy, source, tmp_path):
    save_files(source / "run", [1])
    save_files(tmp_path / "remote/run", [2])
    tree = mount_s3("--timeout=1", source, bucket.upload(tmp_path / "remote"))
    proxy.inject(Unavailable())
    with raises_errno(errno.EIO):
        os.readlink(tree / "run/latest")
    assert_logged(tree, bucket.name)


def test_open_file_never_mixes_two_versions(mount_s3, bucket):
    size = 64 * MB
    bucket.put("data", b"o" * size)
    with (mount_s3(bucket.url()) / "data").open("rb") as file:
        assert os.pread(file.fileno(), 4, 0) == b"oooo"
        bucket.put("data", b"n" * size)
        with contextlib.suppress(OSError):
            assert os.pread(file.fileno(), 4, size - 4) == b"oooo"
