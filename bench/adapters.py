"""Rows on merged/: a rank-16 LoRA on every linear layer, against PEFT's own merge."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file

from bench import model, peers
from bench.bench import Bench
from bench.figure import Figure
from bench.race import Ours, downloading, race
from bench.rows import row
from support.tensors import Weights

RANK = 16
LAYERS = ("c_attn", "c_proj", "c_fc")
VIEW = "run/fp32/latest/merged"


def base_and_adapter(folder: Path) -> None:
    """The factors are small multiples of 1/64, so that any order of additions gives one result."""
    base, checkpoint = folder / "base", folder / "run/checkpoint-100"
    for each in base, checkpoint:
        each.mkdir(parents=True)
    model.one_file(base)
    (base / "config.json").write_text(json.dumps({"model_type": "gpt2", "dtype": "float32"}))
    generator, factors = torch.Generator().manual_seed(0), {}
    for name, shape in model.shapes().items():
        if name.endswith(tuple(f"{layer}.weight" for layer in LAYERS)):
            module = f"base_model.model.{name.removesuffix('.weight')}"
            for factor, size in {"A": (RANK, shape[0]), "B": (shape[1], RANK)}.items():
                values = torch.randint(-8, 9, size, generator=generator) / 64
                factors[f"{module}.lora_{factor}.weight"] = values
    save_file(factors, checkpoint / "adapter_model.safetensors", {"format": "pt"})
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": 2 * RANK, "fan_in_fan_out": True}
    (checkpoint / "adapter_config.json").write_text(json.dumps(config | {"target_modules": LAYERS}))


def cloned(network: torch.nn.Module) -> Weights:
    return {name: tensor.clone() for name, tensor in network.state_dict().items()}


def from_pretrained(folder: Path) -> torch.nn.Module:
    import transformers

    transformers.logging.disable_progress_bar()
    return transformers.GPT2Model.from_pretrained(folder)


def merge_with_peft(folder: Path) -> Weights:
    peft = peers.library("peft")
    base = from_pretrained(folder / "base")
    adapted = peft.PeftModel.from_pretrained(base, folder / "run/checkpoint-100")
    return cloned(adapted.merge_and_unload())


def merged_view(bench: Bench, source: str | Path) -> Ours:
    def load(path: Path) -> Weights:
        return cloned(from_pretrained(path))

    return Ours(bench, lambda: bench.mount("--base=base", source), VIEW, load)


@row
def merged(bench: Bench) -> Iterator[Figure]:
    """from_pretrained of merged/, of a local base and a rank-16 adapter."""
    folder = bench.local(base_and_adapter)
    rivals = {"PEFT": lambda: contextlib.nullcontext(lambda: merge_with_peft(folder))}
    yield from race(bench, merged_view(bench, folder), rivals, merge_with_peft(folder), factor=1)


@row
def remote_merged(bench: Bench) -> Iterator[Figure]:
    """merged/ of a base and a rank-16 adapter, both on S3."""
    want, source = merge_with_peft(bench.local(base_and_adapter)), bench.remote(base_and_adapter)
    rivals = {"s5cmd, PEFT": downloading(bench, source, merge_with_peft)}
    yield from race(bench, merged_view(bench, source), rivals, want, factor=1, needed=model.SIZE)
