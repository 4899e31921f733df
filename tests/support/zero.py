"""DeepSpeed's files without DeepSpeed: for sizes, faults and releases that it cannot be run at."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from support.tensors import Weights

type Files = dict[str, dict[str, Any]]
type Shapes = Mapping[str, tuple[int, ...]]


def model_name(rank: int | None = None) -> str:
    return f"{'' if rank is None else f'zero_pp_rank_{rank}_'}mp_rank_00_model_states.pt"


def rank_name(rank: int) -> str:
    return f"zero_pp_rank_{rank}_mp_rank_00_optim_states.pt"


def model_file(module: Weights, shapes: Shapes, ranks: int) -> dict[str, Any]:
    return {
        "module": dict(module),
        "buffer_names": [],
        "optimizer": None,
        "param_shapes": [{name: torch.Size(shape) for name, shape in shapes.items()}],
        "shared_params": {},
        "dp_world_size": ranks,
        "mp_world_size": 1,
    }


def placeholders(shapes: Shapes) -> Weights:
    return {name: torch.empty(0, dtype=torch.bfloat16) for name in shapes}


def rank_file(groups: list[torch.Tensor], ranks: int, stage: int) -> dict[str, Any]:
    """Adam's moments come first, as they do in DeepSpeed's files. Their values are arbitrary."""
    moments = [
        {key: torch.empty_like(flat) for key in ("exp_avg", "exp_avg_sq")} for flat in groups
    ]
    state = {
        "zero_stage": stage,
        "partition_count": ranks if stage == 3 else [ranks] * len(groups),
        "optimizer_state_dict" if stage == 3 else "base_optimizer_state": moments,
        "fp32_flat_groups" if stage == 3 else "single_partition_of_fp32_groups": groups,
    }
    return {"optimizer_state_dict": state}


def stripes(tensor: torch.Tensor, ranks: int) -> torch.Tensor:
    """A row for each rank."""
    return torch.nn.functional.pad(tensor.flatten(), (0, -tensor.numel() % ranks)).view(ranks, -1)


def zero_files(weights: Weights, ranks: int, stage: int) -> Files:
    """The content of each file of a tag with one group, at stage 2 or 3."""
    shapes = {name: tuple(tensor.shape) for name, tensor in weights.items()}
    if stage == 3:
        shares = torch.cat([stripes(tensor, ranks) for tensor in weights.values()], dim=1).unbind()
        files = {
            model_name(rank): model_file(placeholders(shapes), shapes, ranks)
            for rank in range(ranks)
        }
    else:
        flat = torch.cat([tensor.flatten() for tensor in weights.values()])
        size = 2 * -(-len(flat) // (2 * ranks))
        shares = [flat[rank * size : (rank + 1) * size] for rank in range(ranks)]
        rounded = {name: tensor.bfloat16() for name, tensor in weights.items()}
        files = {model_name(): model_file(rounded, shapes, ranks)}
    for rank, share in enumerate(shares):
        files[rank_name(rank)] = rank_file([share.clone()], ranks, stage)
    return files


def save_tag(folder: Path, files: Files) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        torch.save(content, folder / name)
    return folder
