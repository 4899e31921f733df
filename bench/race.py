"""ckptfs and its peers, in turn, on one piece of work."""

import contextlib
import os
import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from bench import peers
from bench.bench import Bench, Contender
from bench.figure import Figure, memory
from bench.limits import limits
from support.mount import Mount
from support.tensors import Weights, load

type Loader = Callable[[Path], Weights]

OURS = "ckptfs"


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@dataclass
class Ours:
    """A contender that loads `path` from a cold mount, and notes what that cost."""

    bench: Bench
    mount: Callable[[], AbstractContextManager[Mount]]
    path: str
    loader: Loader = load
    peaks: list[int] = field(default_factory=list)
    fetched: list[int] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)

    @contextlib.contextmanager
    def __call__(self) -> Iterator[Callable[[], Weights]]:
        with self.mount() as mount:
            yield lambda: self.loader(mount / self.path)
            self.cpu_seconds.append(cpu_seconds(mount.pid))
            self.peaks.append(mount.peak_memory())
            self.fetched.append(self.bench.proxy.traffic().fetched)


def ours(bench: Bench, source: str | Path, path: str, loader: Loader = load) -> Ours:
    return Ours(bench, lambda: bench.mount(source), path, loader)


def in_scratch(bench: Bench, work: Loader) -> Contender:
    """A contender that is given an empty folder."""

    @contextlib.contextmanager
    def contender() -> Iterator[Callable[[], Weights]]:
        with bench.scratch() as scratch:
            yield lambda: work(Path(scratch))

    return contender


def downloading(bench: Bench, source: str, then: Loader) -> Contender:
    """Copy all of `source` with s5cmd, and go on from the copy."""

    def work(folder: Path) -> Weights:
        peers.s5cmd(bench, f"{source}/*", folder)
        return then(folder)

    return in_scratch(bench, work)


def on_peer(
    bench: Bench,
    mount: Callable[[str, str, Path], AbstractContextManager[Path]],
    source: str,
    then: Loader,
) -> Contender:
    """Mounting is not timed, as it is not for ckptfs."""

    @contextlib.contextmanager
    def contender() -> Iterator[Callable[[], Weights]]:
        with bench.scratch() as work, mount(bench.proxy.endpoint(), source, Path(work)) as path:
            yield lambda: then(path)

    return contender


def race(
    bench: Bench,
    ckptfs: Ours,
    rivals: Mapping[str, Contender],
    want: Weights,
    *,
    factor: float | None,
    needed: int | None = None,
) -> Iterator[Figure]:
    """ckptfs must be `factor` times as fast as the best rival, and fetch about `needed` bytes."""
    seconds = bench.race({OURS: ckptfs, **rivals}, want)
    for name, median in seconds.items():
        yield Figure(name, median, "s", charted=True)
    best = min(seconds[name] for name in rivals)
    yield Figure("speed-up over the best of the others", best / seconds[OURS], "x", at_least=factor)
    if needed:
        yield Figure("fetched by ckptfs", max(ckptfs.fetched), "MB", at_most=1.1 * needed)
    if needed:
        cost = statistics.median(ckptfs.cpu_seconds) / needed * 1e9
        yield Figure("the daemon's CPU time for each GB", cost, "s")
    yield memory(max(ckptfs.peaks))
    yield from limits(bench)
