"""What every row has at hand: data, MinIO behind the proxy, mounts, and a fair race."""

import contextlib
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from support.mount import Argument, Mount, mounted
from support.proxy import Proxy, http_proxy
from support.s3 import CREDENTIALS, Bucket, s3_server
from support.tensors import Weights, assert_same

# A distant store: the time to the first byte, and the bytes per second of one connection.
LATENCY = 0.03
RATE = 50e6

type Writer = Callable[[Path], None]
# Entering it prepares a cold start and is not timed. Calling what it yields is.
type Contender = Callable[[], AbstractContextManager[Callable[[], Weights]]]


@dataclass
class Bench:
    data: Path
    repeats: int
    bucket: Bucket
    proxy: Proxy

    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        """Beside the data, because /tmp may be memory."""
        return tempfile.TemporaryDirectory(prefix="scratch-", dir=self.data)

    def local(self, writer: Writer) -> Path:
        """The folder that `writer` fills. It is written once and kept."""
        folder = self.data / "local" / writer.__name__
        if not folder.exists():
            print(f"  (writing {folder})", file=sys.stderr)
            folder.parent.mkdir(exist_ok=True)
            with self.scratch() as scratch:
                staged = Path(scratch, folder.name)
                staged.mkdir()
                writer(staged)
                staged.rename(folder)
            os.sync()
        return folder

    def remote(self, writer: Writer) -> str:
        """The same as a source on S3, likewise kept."""
        name = writer.__name__
        if not self.bucket.keys(f"uploaded/{name}/"):
            needed_locally = (self.data / "local" / name).exists()
            self.bucket.upload(self.local(writer), name)
            self.bucket.put(f"uploaded/{name}/done", b"")
            if not needed_locally:
                shutil.rmtree(self.local(writer))
            os.sync()
        return self.bucket.url(name)

    @contextlib.contextmanager
    def mount(self, *arguments: Argument, cache: Path | None = None) -> Iterator[Mount]:
        """With default options and, unless `cache` is given, a cold cache. Resets the counts."""
        self.proxy.reset()
        endpoint = f"--s3-endpoint={self.proxy.endpoint()}"
        with (
            self.scratch() as work,
            mounted(Path(work), [endpoint, *arguments], CREDENTIALS, cache) as mount,
        ):
            yield mount

    def race(self, contenders: Mapping[str, Contender], want: Weights) -> dict[str, float]:
        """Run the contenders in turn, check that each gives `want`, and return median seconds."""
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(self.repeats):
            for name, contender in contenders.items():
                with contender() as work:
                    times[name].append(timed(work, want))
        return {name: statistics.median(seconds) for name, seconds in times.items()}


def timed(work: Callable[[], Weights], want: Weights) -> float:
    """The seconds that `work` takes. It must give `want`, to the bit."""
    start = time.perf_counter()
    got = work()
    seconds = time.perf_counter() - start
    assert_same(got, want)
    return seconds


@contextlib.contextmanager
def open_bench(data: Path, repeats: int) -> Iterator[Bench]:
    data.mkdir(parents=True, exist_ok=True)
    with s3_server(data / "minio") as server, http_proxy(server.endpoint) as proxy:
        proxy.shape(LATENCY, RATE)
        yield Bench(data, repeats, server.bucket("bench"), proxy)
