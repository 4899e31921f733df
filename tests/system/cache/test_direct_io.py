"""A large torch file is first read past the kernel's cache, which no reader may notice."""

import mmap

import pytest
import torch

from support.runs import MB, large_weights
from support.tensors import assert_same

WEIGHTS = large_weights(1, 40 * MB)


@pytest.fixture
def stored(run):
    torch.save(WEIGHTS, run / "step-1.pt")
    return run / "step-1.pt"


@pytest.mark.parametrize("mapped", [False, True])
def test_every_load_is_right_and_the_file_is_fetched_once(mount_s3, bucket, proxy, stored, mapped):
    tree = mount_s3(bucket.upload(stored.parent))
    for _ in range(3):
        assert_same(torch.load(tree / stored.name, mmap=mapped), WEIGHTS)
    assert proxy.traffic().fetched_data < 1.05 * stored.stat().st_size


@pytest.mark.parametrize("flags", [mmap.MAP_SHARED, mmap.MAP_PRIVATE])
def test_the_first_descriptor_can_be_mapped_and_read(mount_s3, bucket, stored, flags):
    tree, want = mount_s3(bucket.upload(stored.parent)), stored.read_bytes()
    with (
        (tree / stored.name).open("rb", buffering=0) as file,
        mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ) as mapping,
    ):
        assert mapping[:] == want
        file.seek(len(want) - 5)
        assert file.read(MB) == want[-5:]
        assert file.read(MB) == b""
        assert (tree / stored.name).read_bytes() == want
