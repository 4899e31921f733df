"""Checkpoints in each form that has a reader of its own, with the bytes that a mount must show."""

import io
import json
import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field

import safetensors.torch
import torch

from support.tensors import Weights
from support.zero import zero_files

type Files = dict[str, bytes]


@dataclass
class Checkpoint:
    step: int
    name: str
    weights: Weights
    shown: Files  # By path in the run.
    stored: Files
    doomed: bool = False  # Set before its removal starts.
    views: set[str] = field(default_factory=set)  # Those of it that have been asked for.


type Form = Callable[[int, Weights], Checkpoint]


def random_weights(seed: int) -> Weights:
    """About 800 KB. Tensors straddle the cache's pages, and leave vector kernels a remainder."""
    generator = torch.Generator().manual_seed(seed)
    shapes = {"embed": (331, 257), "body": (257, 301), "head": (131, 257), "bias": (257,)}
    return {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}


def pickled(content: object) -> bytes:
    torch.save(content, buffer := io.BytesIO())
    return buffer.getvalue()


def unpacked(step: int, weights: Weights, files: Files) -> Checkpoint:
    name = f"global_step{step}"
    shown = {f"{name}/{path}": data for path, data in files.items()}
    return Checkpoint(step, name, weights, shown, shown)


def folder(step: int, weights: Weights) -> Checkpoint:
    return unpacked(step, weights, {"model.safetensors": safetensors.torch.save(dict(weights))})


def torch_file(step: int, weights: Weights) -> Checkpoint:
    name = f"checkpoint-{step}.pth"
    strided = {**weights, "body": weights["body"].T.contiguous().T}
    files = {name: pickled({"model": strided, "val_loss": 1 / step})}
    return Checkpoint(step, name, weights, files, files)


def zero(step: int, weights: Weights) -> Checkpoint:
    ranks = zero_files(weights, ranks=3, stage=3)
    for content in ranks.values():
        content.get("optimizer_state_dict", {}).pop("optimizer_state_dict", None)
    return unpacked(step, weights, {name: pickled(content) for name, content in ranks.items()})


def indexed(step: int, weights: Weights) -> Checkpoint:
    places = {
        name: f"model-{n:05}-of-{len(weights):05}.safetensors" for n, name in enumerate(weights, 1)
    }
    files = {places[name]: safetensors.torch.save({name: t}) for name, t in weights.items()}
    files["model.safetensors.index.json"] = json.dumps({"weight_map": places}).encode()
    return unpacked(step, weights, files)


def tarred(step: int, weights: Weights, compress: bool = False) -> Checkpoint:
    checkpoint, buffer = folder(step, weights), io.BytesIO()
    with (
        tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1)
        if compress
        else tarfile.open(fileobj=buffer, mode="w")
    ) as tar:
        for path, data in checkpoint.shown.items():
            member = tarfile.TarInfo(path)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    checkpoint.stored = {f"{checkpoint.name}.{'tgz' if compress else 'tar'}": buffer.getvalue()}
    return checkpoint


def gzipped(step: int, weights: Weights) -> Checkpoint:
    return tarred(step, weights, compress=True)


def zipped(step: int, weights: Weights) -> Checkpoint:
    checkpoint, buffer = folder(step, weights), io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path, data in checkpoint.shown.items():
            archive.writestr(path, data)
    checkpoint.stored = {f"{checkpoint.name}.zip": buffer.getvalue()}
    return checkpoint
