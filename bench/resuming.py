"""Rows in which a trainer's own loader resumes from S3."""

import contextlib
import importlib
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from bench import model
from bench.bench import Bench
from bench.figure import Figure
from bench.race import downloading, ours, race
from bench.rows import row
from support.tensors import Weights, adam

FILE = "checkpoint-100.pt"
FOLDER = "checkpoint-100"


def load_the_state(run: Path) -> Weights:
    state = torch.load(run / FILE)
    assert len(state["optimizer"]["state"]) == len(state["model"])
    return dict(state["model"])


@row
def torch_load(bench: Bench) -> Iterator[Figure]:
    """Plain torch.load of a 1.5 GB file with Adam state on S3."""
    source = bench.remote(model.file_with_adam)
    rivals = {"s5cmd, load": downloading(bench, source, load_the_state)}
    ckptfs = ours(bench, source, "", load_the_state)
    yield from race(bench, ckptfs, rivals, model.weights(100), factor=1.3, needed=3 * model.SIZE)


@row
def torch_load_tls(bench: Bench) -> Iterator[Figure]:
    """The same over TLS."""
    source = bench.remote(model.file_with_adam)
    with bench.over_tls() as secure:
        rivals = {"s5cmd, load": downloading(secure, source, load_the_state)}
        ckptfs = ours(secure, source, "", load_the_state)
        yield from race(secure, ckptfs, rivals, model.weights(100), factor=None)


def with_moments(weights: Weights) -> dict[str, Any]:
    moments = dict(zip(weights, adam(weights)["state"].values(), strict=True))
    return {"model": dict(weights), "optimizer": {"state": moments}}


def four_distributed_files(run: Path) -> None:
    writer = dcp.FileSystemWriter(run / FOLDER, thread_count=4)
    dcp.save(with_moments(model.weights(100)), storage_writer=writer, no_dist=True)


def race_distributed(
    bench: Bench, state: dict[str, Any], factor: float | None, needed: int
) -> Iterator[Figure]:
    warnings.filterwarnings("ignore", "torch.distributed is disabled")

    def load(run: Path) -> Weights:
        for tensor in state["model"].values():
            tensor.view(-1)[0] = 0
        dcp.load(state, checkpoint_id=run / FOLDER, no_dist=True)
        return dict(state["model"])

    source = bench.remote(four_distributed_files)
    rivals = {"s5cmd, load": downloading(bench, source, load)}
    ckptfs = ours(bench, source, "", load)
    yield from race(bench, ckptfs, rivals, model.weights(100), factor=factor, needed=needed)


@row
def dcp_load(bench: Bench) -> Iterator[Figure]:
    """dcp.load of 1.5 GB with Adam state, saved as four files on S3."""
    yield from race_distributed(bench, with_moments(model.weights(1)), 1.3, 3 * model.SIZE)


@row
def dcp_torchrun(bench: Bench) -> Iterator[Figure]:
    """The same on one thread, as torchrun sets for each of several ranks."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield from race_distributed(bench, with_moments(model.weights(1)), None, 3 * model.SIZE)
    finally:
        torch.set_num_threads(threads)


@row
def dcp_weights(bench: Bench) -> Iterator[Figure]:
    """dcp.load of only the weights in those files."""
    yield from race_distributed(bench, {"model": dict(model.weights(1))}, None, model.SIZE)


def seven_shards(run: Path) -> None:
    transformers = importlib.import_module("transformers")
    gpt2 = transformers.GPT2Model(transformers.GPT2Config())
    gpt2.load_state_dict(model.weights(100))
    gpt2.save_pretrained(run / FOLDER, max_shard_size="64MB")


@row
def from_pretrained(bench: Bench) -> Iterator[Figure]:
    """from_pretrained of GPT-2 in seven shards on S3."""
    transformers = importlib.import_module("transformers")
    transformers.logging.disable_progress_bar()
    gpt2 = transformers.GPT2Model

    def load(run: Path) -> Weights:
        state = gpt2.from_pretrained(run / FOLDER).state_dict()
        return {name: tensor.clone() for name, tensor in state.items()}

    source = bench.remote(seven_shards)
    rivals = {"s5cmd, load": downloading(bench, source, load)}
    ckptfs = ours(bench, source, "", load)
    yield from race(bench, ckptfs, rivals, model.weights(100), factor=1.25, needed=model.SIZE)


@contextlib.contextmanager
def deepspeed_engine(bench: Bench, step: int) -> Iterator[Any]:
    """ZeRO-2 on one rank, after a step that leaves the weights as they are."""
    sys.path.append(f"{sys.prefix}/pypi")
    os.environ.update(DS_ACCELERATOR="cpu", RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    deepspeed = importlib.import_module("deepspeed")
    module = torch.nn.ParameterList(model.weights(step).values())
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {"stage": 2},
    }
    with bench.scratch() as scratch:
        meeting = f"file://{scratch}/meeting"
        torch.distributed.init_process_group("gloo", init_method=meeting, rank=0, world_size=1)
        try:
            deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
            optimizer = torch.optim.AdamW(module.parameters(), lr=0)
            engine = deepspeed.initialize(model=module, optimizer=optimizer, config=config)[0]
            engine.backward(sum(parameter.sum() for parameter in module))
            engine.step()
            yield engine
        finally:
            torch.distributed.destroy_process_group()


@row
def deepspeed_load(bench: Bench) -> Iterator[Figure]:
    """DeepSpeed's load_checkpoint of 2 GB of ZeRO-2 on S3."""
    with deepspeed_engine(bench, 100) as engine:

        def zero2_on_one_rank(run: Path) -> None:
            engine.save_checkpoint(run)

        def load(run: Path) -> Weights:
            for parameter in engine.module:
                parameter.data.view(-1)[0] = 0
            assert engine.load_checkpoint(run)[0]
            return dict(zip(model.shapes(), engine.module, strict=True))

        source = bench.remote(zero2_on_one_rank)
        rivals = {"s5cmd, load": downloading(bench, source, load)}
        ckptfs = ours(bench, source, "", load)
        yield from race(bench, ckptfs, rivals, model.weights(100), factor=None)
