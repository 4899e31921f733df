"""The other ways to get a checkpoint from S3, each with the best settings that we know."""

import contextlib
import importlib
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from unittest import mock

from bench.bench import Bench
from support.mount import Argument, environment, is_mounted, unmount, wait_until
from support.s3 import CREDENTIALS
from support.tensors import Weights


def tool(name: str) -> Path:
    return Path(os.environ["CKPTFS_PEERS"], "bin", name)


def library(name: str) -> ModuleType:
    if (folder := os.environ["CKPTFS_PEER_LIBRARIES"]) not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(name)


def model_streamer(bench: Bench, url: str) -> Weights:
    """Run:ai's loader, which reads a safetensors file from S3 straight into memory."""
    settings = {
        **CREDENTIALS,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": bench.endpoint,
        "AWS_REGION": "us-east-1",
        "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
    }
    with (
        mock.patch.dict(os.environ, settings),
        library("runai_model_streamer").SafetensorsStreamer() as streamer,
    ):
        streamer.stream_file(url)
        return dict(streamer.get_tensors())


def s5cmd(
    bench: Bench, source: Argument, target: Argument, connections: int = 16, part_mib: int = 16
) -> None:
    command = [str(tool("s5cmd")), "--log=error", f"--endpoint-url={bench.endpoint}", "cp"]
    env = environment({**CREDENTIALS, **bench.env, "AWS_REGION": "us-east-1"})
    options = [f"-c={connections}", f"-p={part_mib}"]
    subprocess.run([*command, *options, source, target], env=env, check=True)


@contextlib.contextmanager
def serving(command: Sequence[Argument], path: Path) -> Iterator[Path]:
    """Run a filesystem that stays in the foreground and mounts on `path`."""
    path.mkdir()
    log_file = path.with_suffix(".log")
    env = environment({**CREDENTIALS, "HOME": str(path.parent)})
    with (
        log_file.open("wb") as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log) as process,
    ):
        try:
            wait_until(lambda: is_mounted(path) or process.poll() is not None, 120)
            if process.poll() is not None:
                raise RuntimeError(f"{command[0]} did not mount: {log_file.read_text()}")
            yield path
        finally:
            unmount(path)
            process.kill()


def rclone(endpoint: str, source: str, work: Path) -> contextlib.AbstractContextManager[Path]:
    path = work / "rclone"
    options = [
        "--read-only",
        "--vfs-cache-mode=full",
        "--vfs-read-chunk-streams=16",
        "--vfs-read-chunk-size=4M",
        f"--cache-dir={work / 'rclone-cache'}",
        "--s3-provider=Minio",
        "--s3-env-auth",
        f"--s3-endpoint={endpoint}",
    ]
    remote = source.replace("s3://", ":s3:")
    return serving([tool("rclone"), "mount", *options, remote, path], path)


def s3fs(endpoint: str, source: str, work: Path) -> contextlib.AbstractContextManager[Path]:
    path = work / "s3fs"
    bucket, prefix = source.removeprefix("s3://").split("/", 1)
    options = (
        f"ro,url={endpoint},use_path_request_style,tmpdir={work},parallel_count=16,multipart_size=8"
    )
    return serving(["s3fs", "-f", "-o", options, f"{bucket}:/{prefix}", path], path)


def ratarmount(archive: Path, work: Path) -> contextlib.AbstractContextManager[Path]:
    path = work / "ratarmount"
    return serving([tool("ratarmount"), "-f", "--index-file", ":memory:", archive, path], path)
