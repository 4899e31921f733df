"""Rows in which ckptfs runs against its peers. Every side must load the same bits."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import torch

from bench import model, peers
from bench.bench import Bench
from bench.figure import Figure
from bench.race import Ours, downloading, in_scratch, on_peer, ours, race
from bench.rows import row
from support.mount import Mount
from support.s3 import CREDENTIALS
from support.tensors import Weights, load, mean
from support.unprivileged import mounted_unprivileged

MEMBER = "000100/model.safetensors"


def load_the_file(folder: Path) -> Weights:
    return load(folder / model.FILE)


@row
def file(bench: Bench) -> Iterator[Figure]:
    """A 498 MB safetensors file on S3."""
    source = bench.remote(model.one_file)
    bench.bucket.put("one_file/", b"")  # s3fs mounts only a folder that has a marker.
    rivals = {
        "s5cmd, load": downloading(bench, source, load_the_file),
        "s3fs": on_peer(bench, peers.s3fs, source, load_the_file),
        "rclone": on_peer(bench, peers.rclone, source, load_the_file),
    }
    ckptfs = ours(bench, source, model.FILE)
    yield from race(bench, ckptfs, rivals, model.weights(100), factor=1.25, needed=model.SIZE)


@row
def streamer(bench: Bench) -> Iterator[Figure]:
    """The same, against a loader that reads from S3 by itself."""
    source = bench.remote(model.one_file)
    peers.library("runai_model_streamer")
    url = f"{source}/{model.FILE}"
    rivals = {"Run:ai's streamer": in_scratch(bench, lambda _: peers.model_streamer(bench, url))}
    yield from race(bench, ours(bench, source, model.FILE), rivals, model.weights(100), factor=None)


@row
def unprivileged(bench: Bench) -> Iterator[Figure]:
    """The same, with a daemon that is not root."""
    source = bench.remote(model.one_file)

    def mount() -> contextlib.AbstractContextManager[Mount]:
        if os.geteuid() != 0:
            return bench.mount(source)
        bench.proxy.reset()
        endpoint = f"--s3-endpoint={bench.proxy.endpoint()}"
        return mounted_unprivileged([endpoint, source], CREDENTIALS)

    rivals = {"s5cmd, load": downloading(bench, source, load_the_file)}
    ckptfs = Ours(bench, mount, model.FILE)
    yield from race(bench, ckptfs, rivals, model.weights(100), factor=1.25, needed=model.SIZE)


def extract(folder: Path, archive: str) -> None:
    subprocess.run(["tar", "-xf", archive], cwd=folder, check=True)


def extract_and_load(folder: Path) -> Weights:
    extract(folder, "000100.tar")
    return load(folder / MEMBER)


@row
def tar(bench: Bench) -> Iterator[Figure]:
    """498 MB of weights inside a 1.5 GB tar on S3."""
    source = bench.remote(model.tar_with_adam)

    def through_ratarmount(folder: Path) -> Weights:
        with peers.ratarmount(folder / "000100.tar", folder.parent) as inside:
            return load(inside / MEMBER)

    with bench.mount(source) as mount:
        subprocess.run(["ls", "-l", mount.path, mount / "000100"], check=True, capture_output=True)
        listed = bench.proxy.traffic().fetched
    yield Figure("fetched by ls -l of the run and the tar", listed, "MB", at_most=8e6)
    rivals = {
        "ratarmount on rclone": on_peer(bench, peers.rclone, source, through_ratarmount),
        "s5cmd, tar -x, load": downloading(bench, source, extract_and_load),
    }
    ckptfs = ours(bench, source, "latest/model.safetensors")
    yield from race(bench, ckptfs, rivals, model.weights(100), factor=2.5, needed=model.SIZE)


@row
def weights(bench: Bench) -> Iterator[Figure]:
    """weights/ of a 1.5 GB torch file with Adam state on S3."""
    source = bench.remote(model.file_with_adam)

    def load_mapped(folder: Path) -> Weights:
        mapped = torch.load(folder / "checkpoint-100.pt", mmap=True)["model"]
        return {name: tensor.clone() for name, tensor in mapped.items()}

    rivals = {"s5cmd, load": downloading(bench, source, load_mapped)}
    ckptfs = ours(bench, source, "weights/latest/model.safetensors")
    yield from race(bench, ckptfs, rivals, model.weights(100), factor=2, needed=model.SIZE)


def mean_in_torch(run: Path) -> Weights:
    """The quickest plain way: mapped inputs, added in place in float64, a tensor at a time."""
    first, *rest = model.mapped_inputs(run)
    result = {}
    for name, tensor in first.items():
        total = tensor.double()
        for weights in rest:
            total.add_(weights[name])
        result[name] = total.div_(1 + len(rest)).float()
    return result


@row
def average(bench: Bench) -> Iterator[Figure]:
    """avg/ of five local 498 MB torch files."""
    run = bench.local(model.five_files)
    # Working out the answer also brings the inputs into the page cache, for both sides.
    want = mean(model.mapped_inputs(run))
    rivals = {"torch": in_scratch(bench, lambda _: mean_in_torch(run))}
    yield from race(bench, ours(bench, run, "avg/last-5/model.safetensors"), rivals, want, factor=2)


@row
def remote_average(bench: Bench) -> Iterator[Figure]:
    """avg/ of five 498 MB torch files on S3."""
    want = mean(model.mapped_inputs(bench.local(model.five_files)))
    source = bench.remote(model.five_files)
    rivals = {"s5cmd, torch": downloading(bench, source, mean_in_torch)}
    ckptfs = ours(bench, source, "avg/last-5/model.safetensors")
    yield from race(bench, ckptfs, rivals, want, factor=1.7, needed=5 * model.SIZE)


@row
def zstd(bench: Bench) -> Iterator[Figure]:
    """Every member of a 1 GB .tar.zst on S3."""
    source = bench.remote(model.compressed_tar)

    def load_members(folder: Path) -> Weights:
        return {f"{path.name}/{k}": t for path in folder.iterdir() for k, t in load(path).items()}

    def extract_and_load_members(folder: Path) -> Weights:
        extract(folder, "000100.tar.zst")
        return load_members(folder / "000100")

    want = {
        f"{name}/{key}": tensor
        for name, step in model.COMPRESSED_MEMBERS.items()
        for key, tensor in model.weights(step).items()
    }
    rivals = {"s5cmd, tar -x, load": downloading(bench, source, extract_and_load_members)}
    yield from race(
        bench, ours(bench, source, "000100", load_members), rivals, want, factor=1 / 1.5
    )
