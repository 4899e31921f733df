"""The benchmark's model: GPT-2's shapes, 124M random float32 parameters, 498 MB."""

import math
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from safetensors.torch import save_file

from support.files import into_tar
from support.tensors import Weights, adam

WIDTH = 768
FILE = "model.safetensors"
COMPRESSED_MEMBERS = {"model.safetensors": 100, "ema.safetensors": 200}
STEPS = (100, 200, 300, 400, 500)


def shapes() -> dict[str, tuple[int, ...]]:
    block: dict[str, tuple[int, ...]] = {
        "ln_1": (WIDTH,),
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "ln_2": (WIDTH,),
        "mlp.c_fc": (WIDTH, 4 * WIDTH),
        "mlp.c_proj": (4 * WIDTH, WIDTH),
    }
    layers = {f"h.{n}.{name}": shape for n in range(12) for name, shape in block.items()}
    found: dict[str, tuple[int, ...]] = {"wte.weight": (50257, WIDTH), "wpe.weight": (1024, WIDTH)}
    for name, shape in {**layers, "ln_f": (WIDTH,)}.items():
        found[f"{name}.weight"] = shape
        found[f"{name}.bias"] = shape[-1:]
    return found


SIZE = 4 * sum(map(math.prod, shapes().values()))


def weights(step: int) -> Weights:
    generator = torch.Generator().manual_seed(step)
    return {name: torch.randn(shape, generator=generator) for name, shape in shapes().items()}


class TenModels(Mapping[str, torch.Tensor]):
    """Each tensor is made when it is asked for, so that the answer takes no room from the load."""

    def __init__(self) -> None:
        self.model = weights(100)

    def __getitem__(self, key: str) -> torch.Tensor:
        n, name = key.split(".", 1)
        return self.model[name] + int(n)

    def __iter__(self) -> Iterator[str]:
        return (f"{n}.{name}" for name in self.model for n in range(10))

    def __len__(self) -> int:
        return 10 * len(self.model)


def mapped_inputs(run: Path) -> list[Weights]:
    return [torch.load(run / f"checkpoint-{step}.pt", mmap=True)["model"] for step in STEPS]


# Each of these writes one run into the folder that it is given.


def five_files(run: Path) -> None:
    for step in STEPS:
        torch.save({"model": weights(step)}, run / f"checkpoint-{step}.pt")


def file_with_adam(run: Path) -> None:
    state = weights(100)
    torch.save({"model": state, "optimizer": adam(state)}, run / "checkpoint-100.pt")


def tar_with_adam(run: Path) -> None:
    folder, state = run / "000100", weights(100)
    folder.mkdir()
    save_file(dict(state), folder / "model.safetensors", {"format": "pt"})
    torch.save(adam(state), folder / "optimizer.pt")
    into_tar(folder)


def one_file(run: Path) -> None:
    save_file(dict(weights(100)), run / FILE, {"format": "pt"})


def ten_times(run: Path) -> None:
    save_file(dict(TenModels()), run / FILE, {"format": "pt"})


def compressed_tar(run: Path) -> None:
    folder = run / "000100"
    folder.mkdir()
    for name, step in COMPRESSED_MEMBERS.items():
        save_file(dict(weights(step)), folder / name, {"format": "pt"})
    subprocess.run(["zstd", "-q", "--rm", into_tar(folder)], check=True)
