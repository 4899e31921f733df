"""The rows. Each checks every value that it loads against torch's, to the bit."""

import contextlib
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from benchmark import model
from benchmark.bench import Bench, timed
from benchmark.figure import Figure, memory
from harness.tensors import Weights, load, mean

type Row = Callable[[Bench], Iterator[Figure]]

ROWS: dict[str, Row] = {}


def row(function: Row) -> Row:
    ROWS[function.__name__.replace("_", "-")] = function
    return function


def mapped_inputs(run: Path) -> list[Weights]:
    return [torch.load(run / f"checkpoint-{step}.pt", mmap=True)["model"] for step in model.STEPS]


def mean_in_torch(run: Path) -> Weights:
    """The quickest plain way: mapped inputs, added in place in float64, a tensor at a time."""
    first, *rest = mapped_inputs(run)
    result = {}
    for name, tensor in first.items():
        total = tensor.double()
        for weights in rest:
            total.add_(weights[name])
        result[name] = total.div_(1 + len(rest)).float()
    return result


def cold_load(bench: Bench, path: Path, want: Weights, needed: int) -> Iterator[Figure]:
    """Load a file of a mount on S3, which depends on `needed` bytes there."""
    bench.proxy.reset()
    yield Figure("load, one run", timed(lambda: load(path), want), "s")
    traffic = bench.proxy.traffic()
    yield Figure("fetched", traffic.fetched, "MB", at_most=1.1 * needed)
    yield Figure("asked", traffic.requests, "requests")


@row
def tar(bench: Bench) -> Iterator[Figure]:
    """498 MB of weights inside a 1.5 GB tar on S3."""
    source, want = bench.remote(model.tar_with_adam), model.weights(100)
    member = "latest/model.safetensors"
    with bench.scratch() as cache:
        with bench.mount(source, cache=Path(cache)) as mount:
            subprocess.run(
                ["ls", "-l", mount.path, mount / "000100"], check=True, capture_output=True
            )
            listed = bench.proxy.traffic().fetched
            yield Figure("fetched by ls -l of the run and the tar", listed, "MB", at_most=8e6)
            yield from cold_load(bench, mount / member, want, model.SIZE)
            yield memory(mount.peak_memory())
        with bench.mount(source, cache=Path(cache)) as mount:
            seconds = timed(lambda: load(mount / member), want)
            yield Figure("load after a remount, one run", seconds, "s")
            fetched = bench.proxy.traffic().fetched_data
            yield Figure("data fetched after a remount", fetched, "bytes", at_most=0)


@row
def weights(bench: Bench) -> Iterator[Figure]:
    """weights/ of a 1.5 GB torch file with Adam state on S3."""
    with bench.mount(bench.remote(model.file_with_adam)) as mount:
        path = mount / "weights/latest/model.safetensors"
        yield from cold_load(bench, path, model.weights(100), model.SIZE)
        yield memory(mount.peak_memory())


@row
def remote_average(bench: Bench) -> Iterator[Figure]:
    """avg/ of five 498 MB torch files on S3."""
    want = mean(mapped_inputs(bench.local(model.five_files)))
    with bench.mount(bench.remote(model.five_files)) as mount:
        yield from cold_load(bench, mount / "avg/last-5/model.safetensors", want, 5 * model.SIZE)
        yield memory(mount.peak_memory())


@row
def local_average(bench: Bench) -> Iterator[Figure]:
    """avg/ of five local 498 MB torch files, against computing it in torch."""
    run, peaks = bench.local(model.five_files), []

    @contextlib.contextmanager
    def through_ckptfs() -> Iterator[Callable[[], Weights]]:
        with bench.mount(run) as mount:
            yield lambda: load(mount / "avg/last-5/model.safetensors")
            peaks.append(mount.peak_memory())

    @contextlib.contextmanager
    def in_torch() -> Iterator[Callable[[], Weights]]:
        yield lambda: mean_in_torch(run)

    # Working out the answer also brings the inputs into the page cache, for both sides.
    seconds = bench.race({"ckptfs": through_ckptfs, "torch": in_torch}, mean(mapped_inputs(run)))
    for name, median in seconds.items():
        yield Figure(name, median, "s")
    yield Figure("speed-up", seconds["torch"] / seconds["ckptfs"], "x", at_least=1)
    yield memory(max(peaks))
