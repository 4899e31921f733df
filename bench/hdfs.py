"""The row on Hadoop's own HDFS. Its namenode and datanode are slowed as S3 is."""

import contextlib
import dataclasses
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from bench import model
from bench.bench import LATENCY, RATE, Bench
from bench.figure import Figure
from bench.race import Loader, in_scratch, ours, race
from bench.races import MEMBER
from bench.rows import row
from support.hdfs import Folder, hdfs_proxies, hdfs_server
from support.mount import environment
from support.tensors import Weights, load

ARCHIVE = "000100.tar"


def download_extract_and_load(remote: Folder, size: int, ranges: int) -> Loader:
    def work(folder: Path) -> Weights:
        share = -(-size // ranges)
        parts = {folder / f"part{offset}": offset for offset in range(0, size, share)}
        command: list[str | Path] = ["curl", "--parallel", "--parallel-immediate"]
        for path, offset in parts.items():
            url = remote.request_url("OPEN", ARCHIVE, offset=offset, length=share)
            command += ["--no-progress-meter", "-fLo", path, url, "--next"]
        subprocess.run(command[:-1], env=environment(), check=True)
        with subprocess.Popen(["cat", *parts], stdout=subprocess.PIPE) as joined:
            subprocess.run(["tar", "-x"], stdin=joined.stdout, cwd=folder, check=True)
        return load(folder / MEMBER)

    return work


@row
def hdfs_tar(bench: Bench) -> Iterator[Figure]:
    """498 MB of weights inside a 1.5 GB tar on HDFS."""
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(hdfs_server(Path(stack.enter_context(bench.scratch()))))
        folder = server.folder("run")
        folder.upload(bench.local(model.tar_with_adam))
        os.sync()
        size = folder.status(ARCHIVE)["length"]
        proxy = stack.enter_context(hdfs_proxies(server))
        proxy.shape(LATENCY, RATE)
        source = proxy.url(folder.url())
        slowed = Folder(urlsplit(source).netloc, folder.path)
        rivals = {
            "curl, tar -x, load": in_scratch(bench, download_extract_and_load(slowed, size, 1)),
            "curl in 16 ranges, tar -x, load": in_scratch(
                bench, download_extract_and_load(slowed, size, 16)
            ),
        }
        counted = dataclasses.replace(bench, proxy=proxy.datanode)
        ckptfs = ours(counted, source, "latest/model.safetensors")
        yield from race(bench, ckptfs, rivals, model.weights(100), factor=2.5, needed=model.SIZE)
