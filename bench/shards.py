"""The rows for sharded checkpoints."""

import contextlib
import importlib
import io
import json
import math
import mmap
import os
import resource
import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from bench import model
from bench.bench import Bench, timed
from bench.figure import Figure, memory
from bench.race import downloading, ours, race
from bench.rows import row
from support import dcp, megatron, verl
from support.mount import Mount
from support.tensors import Weights, read_tensor
from support.zero import (
    Shapes,
    model_file,
    model_name,
    placeholders,
    rank_file,
    rank_name,
    save_tag,
    zero_files,
)

VIEW = "fp32/latest/model.safetensors"
SUB_GROUP = 10**9  # DeepSpeed's default, in elements of one rank.
# The sparse checkpoints have values in these, and holes for the rest.
PLANTED = [
    "model.layers.0.self_attn.k_proj.weight",
    "model.layers.40.self_attn.q_proj.weight",
    "model.norm.weight",
]


def zero3_over_4(run: Path) -> None:
    save_tag(run / "global_step100", zero_files(model.weights(100), ranks=4, stage=3))


@row
def zero(bench: Bench) -> Iterator[Figure]:
    """fp32/ of a 1.5 GB ZeRO-3 checkpoint over 4 ranks on S3."""
    sys.path.append(f"{sys.prefix}/pypi")
    os.environ["DS_ACCELERATOR"] = "cpu"
    converter = importlib.import_module("deepspeed.utils.zero_to_fp32")

    def merge(run: Path) -> Weights:
        with contextlib.redirect_stdout(None), contextlib.redirect_stderr(io.StringIO()):
            return dict(converter.get_fp32_state_dict_from_zero_checkpoint(run, "global_step100"))

    source = bench.remote(zero3_over_4)
    rivals = {"s5cmd, zero_to_fp32": downloading(bench, source, merge)}
    ckptfs = ours(bench, source, VIEW)
    yield from race(bench, ckptfs, rivals, model.weights(100), factor=2, needed=model.SIZE)


def llama_70b() -> Shapes:
    width, inner, keys, words = 8192, 28672, 1024, 128256
    block: Shapes = {
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
    }
    return {
        "model.embed_tokens.weight": (words, width),
        **{f"model.layers.{n}.{name}.weight": block[name] for n in range(80) for name in block},
        "model.norm.weight": (width,),
        "lm_head.weight": (words, width),
    }


def planted() -> Weights:
    generator, shapes = torch.Generator().manual_seed(0), llama_70b()
    return {name: torch.randn(shapes[name], generator=generator) for name in PLANTED}


def write_sparse(folder: Path, ranks: int) -> None:
    shapes, values = llama_70b(), planted()
    sizes, places = [0], {}
    for name, shape in shapes.items():
        if sizes[-1] >= SUB_GROUP:
            sizes.append(0)
        places[name] = len(sizes) - 1, sizes[-1]
        sizes[-1] += math.prod(shape) // ranks
    first = model_name(0)
    save_tag(folder, {first: model_file(placeholders(shapes), shapes, ranks)})
    content = rank_file([torch.empty(size) for size in sizes], ranks, stage=3)
    for rank in range(ranks):
        if rank:
            shutil.copy(folder / first, folder / model_name(rank))
        with torch.serialization.skip_data():
            torch.save(content, folder / rank_name(rank))
        with torch.serialization.set_default_mmap_options(mmap.MAP_SHARED):
            saved = torch.load(folder / rank_name(rank), mmap=True)
        for name, tensor in values.items():
            (group, start), share = places[name], tensor.view(ranks, -1)[rank]
            flat = saved["optimizer_state_dict"]["fp32_flat_groups"][group]
            flat[start : start + len(share)] = share


def sparse_over_256(run: Path) -> None:
    write_sparse(run / "global_step100", 256)


def sparse_over_1024(run: Path) -> None:
    write_sparse(run / "global_step100", 1024)


@contextlib.contextmanager
def with_1024_descriptors(bench: Bench, run: Path) -> Iterator[Mount]:
    with bench.mount(run) as mount:
        resource.prlimit(mount.pid, resource.RLIMIT_NOFILE, (1024, 1024))
        yield mount


def time_size(bench: Bench, run: Path, view: str = VIEW) -> float:
    """The median over cold mounts."""
    seconds = []
    for _ in range(bench.repeats):
        with with_1024_descriptors(bench, run) as mount:
            start = time.perf_counter()
            size = os.stat(mount / view).st_size
            seconds.append(time.perf_counter() - start)
        assert 0 < size - 4 * sum(map(math.prod, llama_70b().values())) < 1e6
    return statistics.median(seconds)


def slowest_start(path: Path) -> float:
    slowest = 0.0
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
        for name in llama_70b():
            first, end = header[name]["data_offsets"]
            start = time.perf_counter()
            os.pread(file.fileno(), min(end - first, 10**6), 8 + length + first)
            slowest = max(slowest, time.perf_counter() - start)
    return slowest


def time_tensors(
    bench: Bench, run: Path, at_most: float | None, view: str = VIEW
) -> Iterator[Figure]:
    with with_1024_descriptors(bench, run) as mount:
        os.stat(path := mount / view)
        for name, tensor in planted().items():
            seconds = timed(partial(read_tensor, path, name), {name: tensor})
            yield Figure(f"a tensor of {tensor.nbytes / 1e6:.3g} MB", seconds, "s", at_most)
        yield Figure("the slowest first megabyte of any tensor", slowest_start(path), "s", at_most)
        yield memory(mount.peak_memory())


@row
def zero_70b(bench: Bench) -> Iterator[Figure]:
    """fp32/ of a sparse local ZeRO-3 checkpoint of 70B parameters, with 1,024 descriptors."""
    seconds = {}
    for ranks, writer in (256, sparse_over_256), (1024, sparse_over_1024):
        run = bench.local(writer)
        seconds[ranks] = time_size(bench, run)
        yield Figure(f"its size, over {ranks} ranks", seconds[ranks], "s", at_most=10)
        yield from time_tensors(bench, run, at_most=1 if ranks == 256 else None)
    growth = seconds[1024] / seconds[256]
    yield Figure("time to the size, for 4 times the metadata", growth, "x", at_most=4.4)


def distributed_over_256(run: Path) -> None:
    dcp.save_sparse(run / "step-100", llama_70b(), planted(), 256)


@row
def dcp_70b(bench: Bench) -> Iterator[Figure]:
    """fp32/ of a sparse local FSDP checkpoint of 70B parameters with Adam, over 256 ranks."""
    run = bench.local(distributed_over_256)
    yield Figure("its size", time_size(bench, run), "s", at_most=10)
    yield from time_tensors(bench, run, at_most=1)


def megatron_tp8_pp4(run: Path) -> None:
    keys, queries, norm = planted().values()
    first, later = torch.zeros(2, 8, 1280, 8192)  # For each group: queries, keys and values.
    first[:, 1024:1152] = keys.view(8, 128, -1)
    later[:, :1024] = queries.view(8, 1024, -1)
    name = "decoder.layers.self_attention.linear_qkv.weight"
    values = {
        (name, 0): first.flatten(0, 1),
        (name, 40): later.flatten(0, 1),
        ("decoder.final_layernorm.weight", 0): norm,
    }
    llama = megatron.Llama(80, 8192, 28672, 64, 8, 128256)
    megatron.save_sparse(run / "iter_0000100", llama, values, tensor=8, pipeline=4)


@row
def megatron_70b(bench: Bench) -> Iterator[Figure]:
    """fp32/hf/ of a sparse local Megatron checkpoint of 70B parameters with Adam, TP 8 and PP 4."""
    run, view = bench.local(megatron_tp8_pp4), "fp32/latest/hf/model.safetensors"
    yield Figure("its size", time_size(bench, run, view), "s", at_most=10)
    yield from time_tensors(bench, run, at_most=1, view=view)


def verl_over_256(run: Path) -> None:
    verl.save_sparse(run / "global_step_100/actor", llama_70b(), planted(), 256)


@row
def verl_70b(bench: Bench) -> Iterator[Figure]:
    """fp32/ of a sparse local verl checkpoint of 70B parameters, as DTensors over 256 ranks."""
    run = bench.local(verl_over_256)
    yield Figure("its size", time_size(bench, run), "s", at_most=10)
    yield from time_tensors(bench, run, at_most=1)
