"""A sparse distributed checkpoint, with the .metadata that FSDP would write from many ranks."""

import functools
import io
import itertools
import os
import pickle
from pathlib import Path

import torch
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    TensorProperties,
    TensorStorageMetadata,
)

from support.tensors import Weights
from support.zero import Shapes

FRAME = 2048  # More than torch.save puts before or after a tensor's bytes.


def saved(tensor: torch.Tensor) -> bytes:
    torch.save(tensor.clone(), item := io.BytesIO())
    return item.getvalue()


@functools.cache
def saved_zeros(*sizes: int) -> bytes:
    return saved(torch.zeros(sizes))


def save_sparse(folder: Path, shapes: Shapes, values: Weights, ranks: int) -> None:
    """The model and Adam's moments, cut evenly by rows. Weights other than `values` are zero."""
    places = {}
    paths: dict[str, tuple[str, ...]] = {f"model.{name}": ("model", name) for name in shapes}
    entries = {
        f"model.{name}": TensorStorageMetadata(TensorProperties(), torch.Size(shape), [])
        for name, shape in shapes.items()
    }
    for name, key in itertools.product(shapes, ("exp_avg", "exp_avg_sq")):
        paths[fqn := f"optimizer.state.{name}.{key}"] = "optimizer", "state", name, key
        entries[fqn] = TensorStorageMetadata(TensorProperties(), torch.Size(shapes[name]), [])
    folder.mkdir(parents=True)
    for rank in range(ranks):
        file_name, end = f"__{rank}_0.distcp", 0
        with (folder / file_name).open("wb") as file:
            for fqn, entry in entries.items():
                rows, *rest = entry.size
                offsets, sizes = [rank * rows // ranks] + [0] * len(rest), [rows // ranks, *rest]
                entry.chunks.append(ChunkStorageMetadata(torch.Size(offsets), torch.Size(sizes)))
                tensor = values.get(fqn.removeprefix("model."))
                item = saved_zeros(*sizes) if tensor is None else saved(tensor.chunk(ranks)[rank])
                length = len(item)
                if tensor is not None:
                    os.pwrite(file.fileno(), item, end)
                elif fqn.startswith("model."):
                    os.pwrite(file.fileno(), item[:FRAME], end)
                    os.pwrite(file.fileno(), item[-FRAME:], end + max(0, length - FRAME))
                # Each rank sends its own copy of a name, so the pickle repeats it.
                index = MetadataIndex(".".join(paths[fqn]), offsets, rank)
                places[index] = _StorageInfo(file_name, end, length)
                end += length
            file.truncate(end)
    with (folder / ".metadata").open("wb") as file:
        pickle.dump(Metadata(entries, paths, places), file)
