"""Torch's answers, and comparison to the bit."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

type Weights = Mapping[str, torch.Tensor]


def load(path: Path) -> Weights:
    """Read all of a safetensors file. The loader alone only maps it; cloning reads each byte."""
    return {name: tensor.clone() for name, tensor in load_file(path).items()}


def adam(weights: Weights) -> dict[str, Any]:
    """An optimizer's state dict for these weights, twice their size."""
    moments = {
        n: {"step": torch.tensor(1.0), "exp_avg": t * 0.1, "exp_avg_sq": t * t * 0.5}
        for n, t in enumerate(weights.values())
    }
    return {"state": moments, "param_groups": [{"lr": 0.001, "params": list(moments)}]}


def cast(weights: Weights, dtype: torch.dtype) -> Weights:
    return {name: t.to(dtype) if t.is_floating_point() else t for name, t in weights.items()}


def mean(inputs: Sequence[Weights]) -> Weights:
    """The average that `avg/` promises, of inputs in ascending step order."""
    limit = torch.finfo(torch.float32).max
    result = {}
    for name in {name: None for weights in inputs for name in weights}:
        tensors = [weights[name] for weights in inputs if name in weights]
        if not tensors[-1].is_floating_point():
            result[name] = tensors[-1]
            continue
        total = tensors[0].to(torch.float64, copy=True)
        for tensor in tensors[1:]:
            total += tensor
        result[name] = total.div_(len(tensors)).clamp_(-limit, limit).float()
    return result


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """Its bytes, with every NaN made the same, since torch's own NaNs vary."""
    flat = tensor.detach().flatten().contiguous()
    if flat.is_floating_point() and flat.itemsize > 1:
        flat = flat.masked_fill(flat.isnan(), torch.nan)
    return flat.view(torch.uint8)


def assert_same(got: Weights, want: Weights) -> None:
    """The same names, types, shapes and bits."""
    assert got.keys() == want.keys(), f"names differ: {sorted(got.keys() ^ want.keys())}"
    for name, tensor in want.items():
        found, expected = (got[name].dtype, got[name].shape), (tensor.dtype, tensor.shape)
        assert found == expected, f"{name} is {found}, not {expected}"
        assert torch.equal(bits(got[name]), bits(tensor)), f"{name} has other values"


def read_tensor(path: Path, name: str) -> Weights:
    """One float32 tensor, without mapping the file: the kernel may refuse 282 GB."""
    with path.open("rb", buffering=0) as file:
        length = int.from_bytes(file.read(8), "little")
        entry = json.loads(file.read(length))[name]
        tensor = torch.empty(entry["shape"])
        file.seek(8 + length + entry["data_offsets"][0])
        file.readinto(tensor.numpy())
    return {name: tensor}
