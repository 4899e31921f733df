"""The disk cache."""

import os

import pytest
from safetensors.torch import save

from support.files import disk_usage
from support.runs import MB, large_weights, size_of
from support.tensors import assert_same, load

DATA = os.urandom(12 * MB)


@pytest.fixture
def cache(mount_s3, bucket, proxy):
    """The cache of an earlier mount, which read the object `data`."""
    bucket.put("data", DATA)
    tree = mount_s3(bucket.url())
    assert (tree / "data").read_bytes() == DATA
    tree.stop()
    proxy.reset()
    return tree.cache


def test_it_outlives_the_mount(mount_s3, bucket, proxy, cache):
    assert (mount_s3(bucket.url(), cache=cache) / "data").read_bytes() == DATA
    assert proxy.traffic().fetched_data == 0


def test_object_replaced_between_mounts_is_fetched_again(mount_s3, bucket, cache):
    bucket.put("data", DATA[::-1])
    assert (mount_s3(bucket.url(), cache=cache) / "data").read_bytes() == DATA[::-1]


def test_weights_larger_than_the_cache_are_fetched_about_once(mount_s3, bucket, proxy):
    """safetensors passes over the file twice: to touch each tensor, and then to read it."""
    state = {f"{n}.{k}": t for n in range(2) for k, t in large_weights(n, 160 * MB).items()}
    bucket.put("model.safetensors", save(state))
    assert_same(load(mount_s3("--cache-size=64M", bucket.url()) / "model.safetensors"), state)
    assert proxy.traffic().fetched < 1.3 * size_of(state)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def zero(path):
    path.write_bytes(bytes(path.stat().st_size))


@pytest.mark.parametrize("damage", [flip_a_bit, zero])
def test_damaged_blocks_are_fetched_again(mount_s3, bucket, proxy, cache, damage):
    for path in cache.rglob("*"):
        if path.is_file() and path.stat().st_size:
            damage(path)
    assert (mount_s3(bucket.url(), cache=cache) / "data").read_bytes() == DATA
    assert proxy.traffic().fetched_data > 0


@pytest.mark.parametrize("sizes", [[12 * MB] * 6, [72 * MB]], ids=["many files", "one large file"])
def test_it_stays_within_its_size(mount_s3, bucket, sizes):
    objects = {f"data{n}": os.urandom(size) for n, size in enumerate(sizes)}
    bucket.put_many(objects)
    tree = mount_s3("--cache-size=32M", bucket.url())
    for name, data in objects.items():
        assert (tree / name).read_bytes() == data
    tree.stop()
    assert 0 < disk_usage(tree.cache) <= 33 << 20
