"""Rows about saving through the mount, and uploading from it."""

import contextlib
import io
import os
import statistics
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from bench import model, peers
from bench.bench import LATENCY, RATE, Bench
from bench.figure import Figure, memory
from bench.rows import row
from support.mount import Mount, environment, program, wait_until
from support.tensors import adam, assert_same

NAME = "checkpoint-100.pt"
SLOW_RATE = 100e3


def seconds_of(work: Callable[[], object]) -> float:
    """What earlier work left for the disk to write is not counted."""
    os.sync()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@contextlib.contextmanager
def prefix(bench: Bench) -> Iterator[str]:
    """A new prefix in the bucket, which is emptied afterwards."""
    name = f"saving/{uuid.uuid4().hex}"
    try:
        yield name
    finally:
        for key in bench.bucket.keys(f"{name}/"):
            bench.bucket.delete(key)


@contextlib.contextmanager
def uploading(bench: Bench, name: str, *options: str) -> Iterator[tuple[Mount, Path]]:
    """A mount that uploads to the prefix, and its local folder."""
    url = bench.bucket.url(name)
    with (
        bench.scratch() as local,
        bench.mount("--writable", f"--upload={url}", *options, local, url) as mount,
    ):
        yield mount, Path(local)


@row
def save(bench: Bench) -> Iterator[Figure]:
    """torch.save of 1.5 GB through the mount, while a store at 100 kB/s takes an earlier save."""
    weights = model.weights(100)
    state = {"model": weights, "optimizer": adam(weights)}

    def save_to(folder: Path) -> float:
        # A virtual machine fills memory that was just freed several times as fast as memory that it
        # has returned to its host. An untimed save gives both sides the same kind.
        torch.save(state, folder / NAME)
        (folder / NAME).unlink()
        return seconds_of(lambda: torch.save(state, folder / NAME))

    def through_mount() -> tuple[float, int]:
        with prefix(bench) as name, uploading(bench, name) as (mount, local):
            torch.save(weights, mount / "checkpoint-1.pt")
            wait_until(lambda: bench.proxy.traffic(0).uploaded, 60)
            seconds = save_to(mount.path)
            assert_same(torch.load(local / NAME, mmap=True)["model"], weights)
            peak = mount.peak_memory()
            mount.abort()
            return seconds, peak

    direct, ours = [], []
    bench.proxy.shape(LATENCY, SLOW_RATE)
    try:
        for _ in range(bench.repeats):
            with bench.scratch() as folder:
                direct.append(save_to(Path(folder)))
            ours.append(through_mount())
    finally:
        bench.proxy.shape(LATENCY, RATE)
    mounted, plain = statistics.median(seconds for seconds, _ in ours), statistics.median(direct)
    yield Figure("through ckptfs", mounted, "s", charted=True)
    yield Figure("to the disk itself", plain, "s", charted=True)
    yield Figure("time, relative to the disk's", mounted / plain, "x", at_most=1.5)
    yield memory(max(peak for _, peak in ours))


def stored_size(bench: Bench, name: str) -> int:
    listed = bench.bucket.client.list_objects_v2(Bucket=bench.bucket.name, Prefix=f"{name}/")
    return sum(each["Size"] for each in listed["Contents"] if "/.ckptfs/" not in each["Key"])


@row
def upload(bench: Bench) -> Iterator[Figure]:
    """A 1.5 GB checkpoint, from the local folder until it is on S3."""
    (file,) = (path for path in bench.local(model.file_with_adam).rglob("*") if path.is_file())
    size, peaks = file.stat().st_size, []

    def with_ckptfs(*options: str) -> float:
        with prefix(bench) as name, uploading(bench, name, *options) as (mount, local):

            def work() -> None:
                (local / "checkpoint-100").mkdir()
                (local / "checkpoint-100/model.pt").hardlink_to(file)
                command: list[str | Path] = [program(), "sync", mount.path]
                subprocess.run(command, env=environment(), check=True, stdout=subprocess.DEVNULL)

            seconds = seconds_of(work)
            assert size <= stored_size(bench, name) <= size + (20 << 10)
            peaks.append(mount.peak_memory())
            return seconds

    def with_s5cmd() -> float:
        with prefix(bench) as name:
            target = bench.bucket.url(f"{name}/{NAME}")
            seconds = seconds_of(lambda: peers.s5cmd(bench, file, target))
            assert stored_size(bench, name) == size
            return seconds

    rounds = [
        (with_ckptfs(), with_ckptfs("--upload-format=tar"), with_s5cmd())
        for _ in range(bench.repeats)
    ]
    files, tar, s5cmd = map(statistics.median, zip(*rounds, strict=True))
    yield Figure("ckptfs", files, "s", charted=True)
    yield Figure("ckptfs, as a tar", tar, "s", charted=True)
    yield Figure("s5cmd", s5cmd, "s", charted=True)
    yield Figure("time, relative to s5cmd's", max(files, tar) / s5cmd, "x", at_most=1.25)
    yield memory(max(peaks))


@row
def uploaded(bench: Bench) -> Iterator[Figure]:
    """2,500 small checkpoint folders that one node uploads, and ls -l of them on another."""
    count, file = 2500, io.BytesIO()
    torch.save({"w": torch.ones(4)}, file)
    with prefix(bench) as name:
        with uploading(bench, name) as (mount, local):

            def work() -> None:
                for step in range(count):
                    (local / f"checkpoint-{step}").mkdir()
                    (local / f"checkpoint-{step}/model.pt").write_bytes(file.getvalue())
                command: list[str | Path] = [program(), "sync", mount.path]
                subprocess.run(command, env=environment(), check=True, stdout=subprocess.DEVNULL)

            yield Figure("to upload them", seconds_of(work), "s")
        with bench.mount(bench.bucket.url(name)) as mount:
            shown = subprocess.check_output(["ls", "-l", mount.path], text=True)
            assert shown.count(" checkpoint-") == count + 1
            requests = bench.proxy.traffic().requests
    yield Figure("to list them, mounting included", requests, "requests", at_most=20)
