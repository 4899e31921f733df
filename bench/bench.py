"""What every row has at hand: data, MinIO behind the proxy, mounts, and a fair race."""

import contextlib
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

from support.mount import Argument, Mount, mounted, wait_until
from support.proxy import Proxy, http_proxy
from support.s3 import CREDENTIALS, Bucket, s3_server
from support.tensors import Weights, assert_same
from support.tls import certificate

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
    endpoint: str  # The proxy's, or that of what stands in front of it.
    env: Mapping[str, str] = field(default_factory=dict)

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
    def mount(
        self, *arguments: Argument, cache: Path | None = None, env: Mapping[str, str] | None = None
    ) -> Iterator[Mount]:
        """With default options and, unless `cache` is given, a cold cache. Resets the counts."""
        self.proxy.reset()
        endpoint = f"--s3-endpoint={self.endpoint}"
        settings = {**CREDENTIALS, **self.env, **(env or {})}
        with (
            self.scratch() as work,
            mounted(Path(work), [endpoint, *arguments], settings, cache) as mount,
        ):
            yield mount

    @contextlib.contextmanager
    def over_tls(self) -> Iterator["Bench"]:
        """The same bench, with socat in front of the proxy to speak TLS."""
        with self.scratch() as scratch:
            key, signed = certificate(Path(scratch))
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            options = f"bind=127.0.0.1,fork,backlog=256,nodelay,verify=0,key={key},cert={signed}"
            behind = self.endpoint.replace("http://", "TCP:")
            command = ["socat", "-b262144", f"OPENSSL-LISTEN:{port},{options}", f"{behind},nodelay"]
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as socat:
                try:
                    wait_until(lambda: is_listening(port))
                    env = {"AWS_CA_BUNDLE": str(signed)}
                    yield replace(self, endpoint=f"https://127.0.0.1:{port}", env=env)
                finally:
                    socat.kill()

    def race(self, contenders: Mapping[str, Contender], want: Weights) -> dict[str, float]:
        """Run the contenders in turn, check that each gives `want`, and return median seconds."""
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(self.repeats):
            for name, contender in contenders.items():
                with contender() as work:
                    times[name].append(timed(work, want))
        return {name: statistics.median(seconds) for name, seconds in times.items()}


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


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
        yield Bench(data, repeats, server.bucket("bench"), proxy, proxy.endpoint())
