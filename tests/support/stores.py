"""S3 and HDFS behind one face, for the tests that hold both to the same guarantees."""

import contextlib
import random
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# Patterns for support.faults.Only.
LISTINGS = "list-type=|op=LISTSTATUS"
READS = "^[^?]*$|op=OPEN"


@dataclass
class Store:
    """`files` is a Bucket or an HDFS Folder, and `mount` goes through `proxy`."""

    files: Any
    proxy: Any
    mount: Callable[..., Any]
    inject: Callable[..., None]


def s3_store(fixture):
    proxy = fixture("proxy")
    return Store(fixture("bucket"), proxy, fixture("mount_s3"), proxy.inject)


def hdfs_store(fixture):
    proxy = fixture("hdfs_proxy")

    def inject(fault):
        proxy.inject(fault, fault)

    return Store(fixture("hdfs_folder"), proxy, fixture("mount_hdfs"), inject)


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def assert_bytes(got, want):
    """Says where they differ, as pytest would take minutes to."""
    if got != want:
        pairs = enumerate(zip(got, want, strict=False))
        first = next((at for at, (a, b) in pairs if a != b), None)
        raise AssertionError(f"{len(got)} bytes for {len(want)}; the first wrong one is {first}")


@contextlib.contextmanager
def running(commands):
    """The commands' processes, side by side. What is left of them is killed, but not awaited."""
    quiet = subprocess.DEVNULL
    processes = [subprocess.Popen(each, stdout=quiet, stderr=quiet) for each in commands]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
