"""Rows on what a job costs in requests, bytes and memory, where that could outgrow the job."""

import io
import os
import subprocess
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path

import safetensors.torch
import torch

from bench.bench import Bench
from bench.figure import Figure, memory
from bench.rows import row
from bench.saving import uploading
from bench.scale import many
from support.mount import Argument, environment, program
from support.tensors import assert_same, mean

RUNS, STEPS = 100, 5
TENSORS = 37000


def small_checkpoint(step: int) -> dict[str, bytes]:
    weights = safetensors.torch.save({"w": torch.full((4,), float(step))})
    return {"model.safetensors": weights, "config.json": b"{}"}


def sweep_files() -> dict[str, bytes]:
    return {
        f"run-{run}/checkpoint-{step}/{name}": content
        for run in range(RUNS)
        for step in range(STEPS)
        for name, content in small_checkpoint(step).items()
    }


def stored(bench: Bench, name: str, files: dict[str, bytes]) -> str:
    """The files as a source on S3, which is kept."""
    if not bench.bucket.keys(f"uploaded/{name}/"):
        bench.bucket.put_many({f"{name}/{key}": content for key, content in files.items()})
        bench.bucket.put(f"uploaded/{name}/done", b"")
    return bench.bucket.url(name)


def recorded(bench: Bench, name: str, files: dict[str, bytes]) -> str:
    """The same, uploaded by ckptfs."""
    source = bench.bucket.url(name)
    if not bench.bucket.keys(f"uploaded/{name}/"):
        with uploading(bench, name) as (mount, _):
            for key, content in files.items():
                (mount / key).parent.mkdir(parents=True, exist_ok=True)
                (mount / key).write_bytes(content)
            command: list[Argument] = [program(), "sync", mount.path]
            subprocess.run(command, env=environment(), check=True, stdout=subprocess.DEVNULL)
        bench.bucket.put(f"uploaded/{name}/done", b"")
    return source


def du(bench: Bench, what: str, most_reads: int, *arguments: Argument) -> Iterator[Figure]:
    with bench.mount(*arguments) as mount:
        start = time.perf_counter()
        shown = subprocess.check_output(["du", "-a", mount.path], text=True)
        yield Figure(what, time.perf_counter() - start, "s")
        assert shown.count("/model.safetensors\n") == RUNS * STEPS
        traffic = bench.proxy.traffic()
    reads = sum(each.reads_object for each in traffic.exchanges)
    yield Figure("  listings", traffic.requests - reads, "requests", at_most=30)
    yield Figure("  reads of objects", reads, "requests", at_most=most_reads)


@row
def walk(bench: Bench) -> Iterator[Figure]:
    """du of 100 runs of 5 checkpoint folders on S3."""
    plain = stored(bench, "walk", sweep_files())
    yield from du(bench, "read-only, with the links", RUNS * STEPS, plain)
    with bench.scratch() as local:
        yield from du(bench, "writable", 0, "--writable", local, plain)
    uploaded = recorded(bench, "walk-recorded", sweep_files())
    yield from du(bench, "with records, without the links", RUNS * STEPS, "--hide-views", uploaded)


@row
def list_means(bench: Bench) -> Iterator[Figure]:
    """ls -l avg/ in a run of 2,000 checkpoints on S3."""
    files = {
        f"checkpoint-{step}/{name}": content
        for step in range(2000)
        for name, content in small_checkpoint(step).items()
    }
    sources = {
        "files that hold a metric": many(bench, 2000, scored=True),
        "folders": stored(bench, "folders-2000", files),
    }
    for what, source in sources.items():
        with bench.mount(source) as mount:
            shown = subprocess.check_output(["ls", "-l", mount / "avg"], text=True)
            assert "last-2 -> 1998+1999" in shown
            yield Figure(what, bench.proxy.traffic().requests, "requests", at_most=20)


def samples(mode: str) -> bytes:
    """20 MB as WebDataset packs them."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz" if mode.endswith("gz") else "w") as archive:
        for number in range(400):
            for suffix, content in ("jpg", os.urandom(50000)), ("cls", b"7"):
                member = tarfile.TarInfo(f"{number:06}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


@row
def list_data(bench: Bench) -> Iterator[Figure]:
    """ls -l of a folder on S3 with three tars of samples, of 20 MB each."""
    for form in "shard-{:06}.tar", "{:05}.tar", "train-{:04}.tar", "{:05}.tar.gz":
        content, example = samples(form), form.format(1)
        files = {form.format(number): content for number in range(3)}
        with bench.mount(stored(bench, f"data-{example}-set", files)) as mount:
            shown = subprocess.check_output(["ls", "-l", mount.path], text=True)
            assert shown.count("\nd") == len(files)
            yield Figure(example, bench.proxy.traffic().fetched, "MB", at_most=1e6)


def experts(step: int) -> dict[str, torch.Tensor]:
    return {
        f"model.layers.{n // 768}.mlp.experts.{n % 768}.up_proj.weight": torch.full(
            (2,), n + step
        ).float()
        for n in range(TENSORS)
    }


def expert_files(folder: Path) -> None:
    for step in range(2):
        safetensors.torch.save_file(experts(step), folder / f"{step}.safetensors")
        torch.save({"model": experts(step)}, folder / f"{step}.pt")


@row
def many_tensors(bench: Bench) -> Iterator[Figure]:
    """avg/all of 100 local files of 37,000 tensors, which are links to two."""
    files = bench.local(expert_files)
    want = mean([experts(0), experts(1)])
    for suffix in "safetensors", "pt":
        with bench.scratch() as run:
            for step in range(100):
                os.link(files / f"{step % 2}.{suffix}", f"{run}/checkpoint-{step}.{suffix}")
            with bench.mount(run) as mount:
                start = time.perf_counter()
                path = mount / "avg/all/model.safetensors"
                path.stat()
                yield Figure(f"planning it for .{suffix}", time.perf_counter() - start, "s")
                assert_same(safetensors.torch.load(path.read_bytes()), want)
                yield memory(mount.peak_memory())
