"""Stored zip members and torch's records are checked against their CRCs as they are read."""

import errno
import os
import random
import zipfile

import pytest
import torch

from support.runs import (
    MB,
    assert_logged,
    assert_view,
    assert_view_fails,
    raises_errno,
    save,
    weights,
    write,
)
from support.stores import noise


def damage(path, content):
    """Flips a bit in the middle of where the file holds `content`."""
    data = bytearray(path.read_bytes())
    data[data.index(content) + len(content) // 2] ^= 1
    write(path, bytes(data))


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_large_member_that_is_read_in_any_order(mount, source, is_damaged):
    content, piece = noise(1, 20 * MB), 1 << 20
    with zipfile.ZipFile(source / "data.zip", "w") as archive:
        archive.writestr("large", content)
    if is_damaged:
        damage(source / "data.zip", content)
    tree = mount(source)
    *offsets, last = random.Random(1).sample(range(0, len(content), piece), 20)

    def read(offset):
        with (tree / "data/large").open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            return os.pread(file.fileno(), piece, offset)

    assert all(map(read, offsets))
    if is_damaged:
        with raises_errno(errno.EIO):
            read(last)
            read(last + piece // 2)  # The kernel first gives as much as it has.
            (tree / "data/large").read_bytes()
        assert_logged(tree, "data.zip/large: does not match its checksum")
    else:
        assert (tree / "data/large").read_bytes() == content


@pytest.mark.parametrize("view", ["weights/latest", "avg/last-2", "fp32/latest/bf16"])
def test_a_damaged_tensor_fails_every_view_of_it(mount, run, view):
    save(run / "checkpoint-1.pt", weights(1))
    damage(save(run / "checkpoint-2.pt", weights(2)), weights(2)["body.weight"].numpy().tobytes())
    assert_view_fails(mount(run), view, "checkpoint-2.pt/checkpoint-2/data/0: does not match")


def test_a_damaged_pickle_is_not_believed(mount, run):
    damage(save(run / "checkpoint-1.pt", weights(1)), b"body.bias")
    assert_view_fails(mount(run), "weights/checkpoint-1.pt", "data.pkl: does not match")


def test_a_file_that_was_saved_without_checksums(mount, run):
    torch.serialization.set_crc32_options(False)
    try:
        save(run / "checkpoint-1.pt", weights(1))
    finally:
        torch.serialization.set_crc32_options(True)
    assert_view(mount(run) / "weights/latest", weights(1))
