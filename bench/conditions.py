"""Rows on a far store, a slow disk, and a tar of many members."""

import os
import random
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench import model, peers
from bench.bench import LATENCY, RATE, Bench, Contender
from bench.figure import Figure
from bench.race import Ours, downloading, in_scratch, ours, race
from bench.races import load_the_file
from bench.rows import row
from support import ROOT
from support.files import into_tar
from support.tensors import Weights

MEMBERS = 512


@row
def far_store(bench: Bench) -> Iterator[Figure]:
    """The 498 MB file at 100 ms and 5 MB/s a connection."""
    source = bench.remote(model.one_file)

    def download(folder: Path) -> Weights:
        peers.s5cmd(bench, f"{source}/*", folder, connections=96, part_mib=5)
        return load_the_file(folder)

    rivals = {"s5cmd -c 96 -p 5, load": in_scratch(bench, download)}
    bench.proxy.shape(0.1, 5e6)
    try:
        yield from race(
            bench, ours(bench, source, model.FILE), rivals, model.weights(100), factor=1
        )
    finally:
        bench.proxy.shape(LATENCY, RATE)


@row
def slow_disk(bench: Bench) -> Iterator[Figure]:
    """The 498 MB file, with the cache on a disk that writes 125 MB/s."""
    source = bench.remote(model.one_file)
    with bench.scratch() as scratch:
        library = f"{scratch}/slow_disk.so"
        build = ["cc", "-shared", "-fPIC", "-o", library, f"{ROOT}/tests/support/slow_disk.c"]
        subprocess.run(build, check=True)
        env = {"LD_PRELOAD": library, "SLOW_DISK_RATE": "125000000"}
        slow = Ours(bench, lambda: bench.mount(source, env=env), model.FILE)
        contenders = {"slow": slow, "fast": ours(bench, source, model.FILE)}
        seconds = bench.race(contenders, model.weights(100))
    yield Figure("on the slow disk", seconds["slow"], "s")
    yield Figure("speed against a fast disk", seconds["fast"] / seconds["slow"], "x", at_least=0.7)
    yield Figure("the daemon's peak memory", max(slow.peaks), "MiB")


def write_members(run: Path, spread: int) -> None:
    folder, chance = run / "data", random.Random(1)
    folder.mkdir()
    for number in range(MEMBERS):
        size = (1 << 20) + chance.randint(-spread, spread)
        (folder / f"{number:03}").write_bytes(chance.randbytes(size))
    into_tar(folder)


def even_members(run: Path) -> None:
    write_members(run, 0)


def uneven_members(run: Path) -> None:
    write_members(run, 1 << 19)


@row
def many_members(bench: Bench) -> Iterator[Figure]:
    """Entering a tar of 512 members of 1 MiB on S3."""

    def enter(folder: Path) -> Weights:
        assert len(os.listdir(folder)) == MEMBERS
        return {}

    for sizes, writer in ("of one size", even_members), ("of many sizes", uneven_members):
        source = bench.remote(writer)
        contenders: dict[str, Contender] = {
            "ckptfs": ours(bench, source, "data", enter),
            "s5cmd": downloading(bench, source, lambda _: {}),
        }
        seconds = bench.race(contenders, {})
        yield Figure(f"members {sizes}", seconds["ckptfs"], "s")
        speed = seconds["s5cmd"] / seconds["ckptfs"]
        yield Figure("  speed against downloading it", speed, "x", at_least=0.8)
