"""Megatron-Core's files without Megatron, for sizes that it cannot be run at."""

import argparse
import dataclasses
import functools
import itertools
import json
import os
import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import SavePlan, TensorWriteData, WriteItem, WriteItemType

from support.dcp import FRAME, saved

# A name and a layer, which is 0 for what is not stacked, to that float32 tensor.
type Values = Mapping[tuple[str, int], torch.Tensor]

COPIES = {
    "": torch.bfloat16,
    **{f"optimizer.state.{key}.": torch.float32 for key in ("param", "exp_avg", "exp_avg_sq")},
}


@dataclasses.dataclass(frozen=True)
class Llama:
    num_layers: int
    hidden_size: int
    ffn_hidden_size: int
    num_attention_heads: int
    num_query_groups: int
    vocab_size: int

    def tensors(self) -> dict[str, tuple[tuple[int, ...], int, int]]:
        """Each one's shape in a layer, the axis that is cut, and its chunks on each rank."""
        width, inner, layer = self.hidden_size, self.ffn_hidden_size, "decoder.layers."
        keys = width // self.num_attention_heads * self.num_query_groups
        return {
            "embedding.word_embeddings.weight": ((self.vocab_size, width), 0, 1),
            f"{layer}self_attention.linear_qkv.layer_norm_weight": ((width,), 0, 0),
            f"{layer}self_attention.linear_qkv.weight": ((width + 2 * keys, width), 0, 1),
            f"{layer}self_attention.linear_proj.weight": ((width, width), 1, 1),
            f"{layer}mlp.linear_fc1.layer_norm_weight": ((width,), 0, 0),
            f"{layer}mlp.linear_fc1.weight": ((2 * inner, width), 0, 2),
            f"{layer}mlp.linear_fc2.weight": ((width, inner), 1, 1),
            "decoder.final_layernorm.weight": ((width,), 0, 0),
            "output_layer.weight": ((self.vocab_size, width), 0, 1),
        }


@functools.cache
def frames(sizes: torch.Size, dtype: torch.dtype) -> tuple[bytes, bytes, int]:
    """The start, the end and the length of an item of zeros."""
    item = saved(torch.zeros(sizes, dtype=dtype))
    return item[:FRAME], item[-FRAME:], len(item)


def append(path: Path, chunk: torch.Tensor | None, sizes: torch.Size, dtype: torch.dtype) -> Any:
    head, tail, length = frames(sizes, dtype)
    path.touch()
    with path.open("r+b") as file:
        start = file.seek(0, os.SEEK_END)
        file.write(head if chunk is None else saved(chunk.to(dtype).contiguous().view(sizes)))
        if chunk is None:
            file.seek(start + length - len(tail))
            file.write(tail)
        return _StorageInfo(path.name, start, file.tell() - start)


def chunks(
    model: Llama, name: str, values: Values, tensor: int, pipeline: int
) -> Iterator[tuple[int, Any, torch.Tensor | None]]:
    """Each one's rank, box and values."""
    shape, axis, each = model.tensors()[name]
    stacked, count = ".layers." in name, max(each * tensor, 1)
    for layer, part in itertools.product(range(model.num_layers if stacked else 1), range(count)):
        offsets, sizes = [0] * len(shape), list(shape)
        sizes[axis] //= count
        offsets[axis] = part * sizes[axis]
        box = ChunkStorageMetadata(
            torch.Size([layer] * stacked + offsets), torch.Size([1] * stacked + sizes)
        )
        whole = values.get((name, layer))
        rank = layer * pipeline // model.num_layers * tensor + part % tensor
        yield rank, box, None if whole is None else whole.chunk(count, axis)[part]


def save_sparse(folder: Path, model: Llama, values: Values, tensor: int, pipeline: int) -> None:
    """Weights in bfloat16, their masters and Adam's moments. All but `values` are holes."""
    folder.mkdir(parents=True)
    entries, places, writes = {}, {}, []
    for (prefix, dtype), (name, (shape, _, _)) in itertools.product(
        COPIES.items(), model.tensors().items()
    ):
        size = torch.Size((model.num_layers,) * (".layers." in name) + shape)
        entry = entries[prefix + name] = TensorStorageMetadata(TensorProperties(dtype), size, [])
        for rank, box, chunk in chunks(model, name, values, tensor, pipeline):
            entry.chunks.append(box)
            place = append(folder / f"__{rank}_0.distcp", chunk, box.sizes, dtype)
            places[MetadataIndex(prefix + name, box.offsets)] = place
            about = TensorWriteData(box, entry.properties, size)
            index = MetadataIndex(prefix + name, box.offsets)
            writes.append(WriteItem(index, WriteItemType.SHARD, tensor_data=about))
    metadata = Metadata(entries, None, places)
    metadata.all_local_plans = [SavePlan(writes)]
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))
    torch.save({"args": argparse.Namespace(**dataclasses.asdict(model))}, folder / "common.pt")
    (folder / "metadata.json").write_text(json.dumps({"sharded_backend": "torch_dist"}))
