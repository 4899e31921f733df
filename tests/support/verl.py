"""verl's files without verl: any rank's DTensors, made in this one process."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

from support.tensors import Weights
from support.zero import Shapes


@contextlib.contextmanager
def as_rank(rank: int, ranks: int) -> Iterator[Any]:
    """Gives the mesh."""
    dist.init_process_group("fake", rank=rank, world_size=ranks, store=FakeStore())
    try:
        yield init_device_mesh("cpu", (ranks,))
    finally:
        dist.destroy_process_group()


def rank_state(mesh: Any, shapes: Shapes) -> dict[str, Any]:
    """Cut evenly by rows. The values are arbitrary."""
    return {
        name: DTensor.from_local(torch.empty(rows // mesh.size(), *rest), mesh, [Shard(0)])
        for name, (rows, *rest) in shapes.items()
    }


def save_sparse(folder: Path, shapes: Shapes, values: Weights, ranks: int) -> None:
    """The model's files, and the optimizer's. All but `values` are holes."""
    folder.mkdir(parents=True)
    for rank in range(ranks):
        path = folder / f"model_world_size_{ranks}_rank_{rank}.pt"
        with as_rank(rank, ranks) as mesh, torch.serialization.skip_data():
            state = rank_state(mesh, shapes)
            torch.save(state, path)
            size = sum(tensor.to_local().numel() for tensor in state.values())
            torch.save(
                {"moments": torch.empty(2, size)}, folder / path.name.replace("model", "optim")
            )
        records = torch._C.PyTorchFileReader(str(path))
        with path.open("r+b") as file:
            for name, tensor in values.items():
                # The mesh has a storage too, which comes after the first tensor's.
                number = list(shapes).index(name)
                record = f"data/{number + (number > 0)}"
                piece = tensor.chunk(ranks)[rank].numpy().tobytes()
                os.pwrite(file.fileno(), piece, records.get_record_offset(record))
