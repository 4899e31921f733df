"""What no program can beat on this machine: moving the bytes, and loading them."""

import statistics
import subprocess
import time
from collections.abc import Iterator

from bench import model
from bench.bench import Bench, timed
from bench.figure import Figure
from support.mount import environment
from support.s3 import s3_client
from support.tensors import load

RANGES = 32

measured: list[Figure] = []


def fetch_and_discard(bench: Bench) -> float:
    bench.remote(model.one_file)
    key = {"Bucket": bench.bucket.name, "Key": f"one_file/{model.FILE}"}
    url = s3_client(bench.proxy.endpoint()).generate_presigned_url("get_object", key)
    share = -(-model.SIZE // RANGES)
    command = ["curl", "--parallel", "--parallel-immediate", "--no-progress-meter"]
    for start in range(0, model.SIZE, share):
        command += ["-fo", "/dev/null", "-r", f"{start}-{start + share - 1}", url, "--next"]
    start_time = time.perf_counter()
    subprocess.run(command[:-1], env=environment(), check=True)
    return time.perf_counter() - start_time


def limits(bench: Bench) -> Iterator[Figure]:
    """Measured once, and shown beside every race."""
    if not measured:
        path, want = bench.local(model.one_file) / model.FILE, model.weights(100)
        runs = range(bench.repeats + 1)  # The first warms the page cache.
        fetches = [fetch_and_discard(bench) for _ in runs][1:]
        loads = [timed(lambda: load(path), want) for _ in runs][1:]
        measured.append(Figure("limit: 32 ranged GETs, discarded", statistics.median(fetches), "s"))
        measured.append(Figure("limit: loading a warm local file", statistics.median(loads), "s"))
    yield from measured
