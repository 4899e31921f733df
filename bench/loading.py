"""Rows on how a file is loaded: by many processes, out of order, and again."""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from safetensors import safe_open

from bench import model
from bench.bench import Bench, Contender
from bench.figure import Figure, memory
from bench.race import ours
from bench.rows import row
from support.mount import Mount
from support.tensors import Weights, load

# Waits for its input to end, so that all begin at once; prints a checksum of what it loaded.
RANK = """
import sys, zlib, safetensors.numpy
print(flush=True)
sys.stdin.read()
tensors = safetensors.numpy.load_file(sys.argv[1])
print(sum(zlib.crc32(tensor) for tensor in tensors.values()))
"""


def load_in_processes(path: Path, count: int) -> set[bytes]:
    with contextlib.ExitStack() as stack:
        command, pipe = [sys.executable, "-c", RANK, str(path)], subprocess.PIPE
        ranks = [
            stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))
            for _ in range(count)
        ]
        outputs = [rank.stdout for rank in ranks if rank.stdout]
        for output in outputs:
            output.readline()
        for rank in ranks:
            if rank.stdin:
                rank.stdin.close()
        return {output.read() for output in outputs}


@row
def sharing(bench: Bench) -> Iterator[Figure]:
    """Eight processes that load one file from S3 at once."""
    want = load_in_processes(bench.local(model.one_file) / model.FILE, 1)
    with bench.mount(bench.remote(model.one_file)) as mount:
        assert load_in_processes(mount / model.FILE, 8) == want != {b""}
        yield Figure("fetched", bench.proxy.traffic().fetched, "MB", at_most=1.05 * model.SIZE)
        yield memory(mount.peak_memory())


def load_by_name(path: Path, threads: int = 1) -> Weights:
    with safe_open(path, "pt") as file, ThreadPoolExecutor(threads) as pool:
        names = sorted(file.keys())
        tensors = pool.map(lambda name: file.get_tensor(name).clone(), names)
        return dict(zip(names, tensors, strict=True))


@row
def order(bench: Bench) -> Iterator[Figure]:
    """weights/ from S3, whose tensors lie in the model's order, loaded in other orders."""
    source, path = bench.remote(model.file_with_adam), "weights/latest/model.safetensors"
    contenders = {
        "in file order": ours(bench, source, path),
        "in name order": ours(bench, source, path, load_by_name),
        "in name order, by 4 threads": ours(bench, source, path, lambda p: load_by_name(p, 4)),
    }
    seconds = bench.race(contenders, model.weights(100))
    plain = seconds.pop("in file order")
    yield Figure("in file order", plain, "s")
    for name, median in seconds.items():
        yield Figure(name, median / plain, "x", at_most=1.3)
    yield memory(max(max(each.peaks) for each in contenders.values()))


@row
def again(bench: Bench) -> Iterator[Figure]:
    """A file that has been loaded before, and one in a local source, against the file itself."""
    folder, source = bench.local(model.one_file), bench.remote(model.one_file)

    def as_it_is(path: Path) -> Contender:
        def work() -> Weights:
            return load(path)

        work()
        return lambda: contextlib.nullcontext(work)

    with bench.scratch() as cache, bench.mount(source, cache=Path(cache)) as warm:

        def remount() -> contextlib.AbstractContextManager[Mount]:
            return bench.mount(source, cache=Path(cache))

        remounted = ours(bench, source, model.FILE)
        remounted.mount = remount

        @contextlib.contextmanager
        def after_remount() -> Iterator[Callable[[], Weights]]:
            with remounted() as work:
                yield work
            fetched.append(bench.proxy.traffic().fetched_data)

        fetched: list[int] = []
        contenders: dict[str, Contender] = {
            "file": as_it_is(folder / model.FILE),
            "page cache": as_it_is(warm / model.FILE),
            "disk cache": after_remount,
            "local source": ours(bench, folder, model.FILE),
        }
        seconds = bench.race(contenders, model.weights(100))
        yield Figure("the local file itself", seconds["file"], "s")
        ratios = {name: median / seconds["file"] for name, median in seconds.items()}
        yield Figure("again, from the page cache", ratios["page cache"], "x", at_most=1.1)
        yield Figure("after a remount, from the disk cache", ratios["disk cache"], "x")
        yield Figure("data fetched after a remount", max(fetched), "bytes", at_most=0)
        yield Figure("for the first time, from a local source", ratios["local source"], "x")
        yield memory(max(warm.peak_memory(), *remounted.peaks))
