"""Rows on many checkpoints, and on how time and memory grow at ten times the size."""

import io
import mmap
import os
import statistics
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

from bench import model
from bench.bench import Bench, Contender
from bench.figure import Figure, memory
from bench.race import Ours, downloading, ours
from bench.races import load_the_file
from bench.rows import row
from support.tensors import Weights, mean

# Ten times the work may take this many times as long: a tenth more is within the noise.
LINEAR = 11
BEST_STEP = 1234


def many(bench: Bench, count: int, *, scored: bool = False) -> str:
    """A run of small torch files on S3, which is kept."""
    name = f"{'scored' if scored else 'plain'}-{count}"

    def checkpoint(step: int) -> bytes:
        score = {"val_loss": 1 + abs(step - BEST_STEP) / 1000} if scored else {}
        file = io.BytesIO()
        torch.save({"model": {"w": torch.full((4,), float(step))}, **score}, file)
        return file.getvalue()

    if not bench.bucket.keys(f"uploaded/{name}/"):
        bench.bucket.put_many({f"{name}/checkpoint-{n}.pt": checkpoint(n) for n in range(count)})
        bench.bucket.put(f"uploaded/{name}/done", b"")
    return bench.bucket.url(name)


def list_run(bench: Bench, count: int) -> tuple[float, int, int]:
    """The median seconds, and the most requests and memory, of a cold `ls -l`."""
    source, runs = many(bench, count), []
    for _ in range(bench.repeats):
        with bench.mount(source) as mount:
            start = time.perf_counter()
            shown = subprocess.check_output(["ls", "-l", mount.path], text=True)
            seconds = time.perf_counter() - start
            assert shown.count(".pt\n") == count + 1
            assert f"latest -> checkpoint-{count - 1}.pt" in shown
            runs.append((seconds, bench.proxy.traffic().requests, mount.peak_memory()))
    times, requests, peaks = zip(*runs, strict=True)
    return statistics.median(times), max(requests), max(peaks)


@row
def listing(bench: Bench) -> Iterator[Figure]:
    """ls -l of a run of 2,500 checkpoints on S3, and of 25,000."""
    seconds, requests, _ = list_run(bench, 2500)
    yield Figure("2,500", seconds, "s")
    yield Figure("asked, mounting included", requests, "requests", at_most=20)
    longer, _, peak = list_run(bench, 25000)
    yield Figure("25,000 against 2,500", longer / seconds, "x", at_most=LINEAR)
    yield memory(peak)


@row
def best(bench: Bench) -> Iterator[Figure]:
    """best of 2,500 checkpoints on S3, with the metric inside each."""
    source = many(bench, 2500, scored=True)
    with bench.scratch() as cache:
        for when, most in ("at first", 2500), ("after a remount", 0):
            with bench.mount(source, cache=Path(cache)) as mount:
                start = time.perf_counter()
                assert os.readlink(mount / "best") == f"checkpoint-{BEST_STEP}.pt"
                yield Figure(when, time.perf_counter() - start, "s")
                reads = sum(each.reads_object for each in bench.proxy.traffic().exchanges)
                yield Figure("  reads of objects", reads, "requests", at_most=most)
                yield memory(mount.peak_memory())


def growth(
    bench: Bench, small: tuple[Ours, Weights], large: Mapping[str, Contender], want: Weights
) -> Iterator[Figure]:
    base = bench.race({"small": small[0]}, small[1])["small"]
    yield Figure("a tenth of it", base, "s")
    yield memory(max(small[0].peaks))
    for name, seconds in bench.race(large, want).items():
        yield Figure(name, seconds, "s")
        if isinstance(contender := large[name], Ours):
            yield Figure("  against the tenth", seconds / base, "x", at_most=LINEAR)
            yield memory(max(contender.peaks))


def fill(size: int) -> float:
    """The seconds that the machine takes to hand out this much new memory."""
    start = time.perf_counter()
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE):
        return time.perf_counter() - start


@row
def large_file(bench: Bench) -> Iterator[Figure]:
    """A 5 GB safetensors file on S3, against the 498 MB one."""
    source, want = bench.remote(model.ten_times), model.TenModels()
    small = ours(bench, bench.remote(model.one_file), model.FILE)
    large = {
        "all of it": ours(bench, source, model.FILE),
        "all of it, with a 1 GB cache": Ours(
            bench, lambda: bench.mount("--cache-size=1G", source), model.FILE
        ),
    }
    rival = "all of it, by s5cmd and a load"
    contenders: dict[str, Contender] = {**large, rival: downloading(bench, source, load_the_file)}
    figures = list(growth(bench, (small, model.weights(100)), contenders, want))
    yield from figures
    seconds = {figure.what: figure.value for figure in figures}
    yield Figure("speed-up over s5cmd", seconds[rival] / seconds["all of it"], "x", at_least=1)
    fetched = max(max(each.fetched) for each in large.values())
    yield Figure("fetched", fetched, "MB", at_most=1.1 * 10 * model.SIZE)
    for gigabytes in 1.5, 15:
        yield Figure(f"limit: filling {gigabytes} GB of memory", fill(int(gigabytes * 1e9)), "s")


@row
def many_inputs(bench: Bench) -> Iterator[Figure]:
    """avg/ of 50 local files, which are links to the five, against avg/ of the five."""
    run, path = bench.local(model.five_files), "avg/all/model.safetensors"
    inputs = model.mapped_inputs(run)
    with bench.scratch() as fifty:
        for n in range(50):
            os.link(run / f"checkpoint-{model.STEPS[n % 5]}.pt", f"{fifty}/checkpoint-{n}.pt")
        large = {"all 50": ours(bench, fifty, path)}
        yield from growth(bench, (ours(bench, run, path), mean(inputs)), large, mean(inputs * 10))
