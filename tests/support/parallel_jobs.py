"""DeepSpeed's model-parallel layouts, and torch's further distributed checkpoints, on CPU.

It is run as shard_jobs.py is. A job saves two steps in FOLDER/JOB/run, and their answers in
FOLDER/JOB/1.pt and 2.pt.
"""

import argparse
import re

import deepspeed
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from deepspeed.checkpoint import ds_to_universal
from deepspeed.moe.layer import MoE
from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer
from deepspeed.pipe import LayerSpec, PipelineModule, TiedLayerSpec
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

from support import ranks
from support.ranks import keep, united
from support.shard_jobs import (
    converted,
    live_weights,
    start,
    start_deepspeed,
    train,
    zero_config,
)
from support.shard_models import Net

STEPS = 1, 2
WIDTH = 12


def rows(step, width=WIDTH):
    generator = torch.Generator().manual_seed(100 * step + dist.get_rank())
    return torch.randn(2, width, generator=generator)


def to_universal(folder, step):
    """Converts a tag into FOLDER/universal, and gives what it made of each parameter."""
    made = folder / f"universal/global_step{step}_universal"
    options = argparse.Namespace(
        input_folder=str(folder / f"run/global_step{step}"),
        output_folder=str(made),
        num_extract_workers=1,
        num_merge_workers=1,
        keep_temp_folder=False,
        strict=True,
        inject_missing_state=True,
    )
    ds_to_universal.main(options)
    files = {
        path.parent.name: torch.load(path, weights_only=False)
        for path in made.glob("zero/*/fp32.pt")
    }
    return {name: file["param"] if isinstance(file, dict) else file for name, file in files.items()}


class Scaled(nn.Linear):
    def __init__(self):
        super().__init__(WIDTH, WIDTH)
        self.register_buffer("scale", torch.rand(WIDTH))
        self.register_buffer("count", torch.tensor([2**40]))


def pipeline_job(folder, stage, dtype, ends, middle=Scaled, **more):
    layers = [
        ends,
        LayerSpec(middle),
        torch.relu,
        LayerSpec(nn.Linear, WIDTH, WIDTH),
        nn.Tanh(),
        ends,
    ]
    model = PipelineModule(
        layers, num_stages=2, loss_fn=nn.MSELoss(), partition_method="uniform", seed_layers=True
    )
    engine = start(model, zero_config(stage, dtype, gradient_accumulation_steps=2, **more))
    for step in STEPS:
        data = rows(step).to(next(model.parameters()).dtype)
        engine.train_batch(iter([(data, data)] * 2))
        engine.save_checkpoint(folder / "run")
        state = united(live_weights(engine))
        keep(folder / f"{step}.pt", lambda state=state: state)


def pipeline(folder):
    pipeline_job(folder, 1, "bf16", LayerSpec(nn.Linear, WIDTH, WIDTH))


def pipeline_no_zero(folder):
    pipeline_job(folder, 0, "fp32", LayerSpec(nn.Linear, WIDTH, WIDTH))


def pipeline_tied(folder):
    """With the bf16 optimizer: under the other, the reduction of tied gradients never ends."""
    ends = TiedLayerSpec("ends", nn.Linear, WIDTH, WIDTH, bias=False)
    pipeline_job(folder, 1, "bf16", ends, nn.Identity, data_types={"grad_accum_dtype": "fp32"})
    if dist.get_rank() == 0:
        to_universal(folder, 2)


class Mixture(nn.Module):
    def __init__(self, parallel):
        super().__init__()
        self.first = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(
            MoE(WIDTH, nn.Linear(WIDTH, WIDTH), count, ep_size=parallel, min_capacity=1)
            for count in (4, 2)
        )

    def forward(self, hidden):
        hidden = self.first(hidden.to(self.first.weight.dtype))
        for block in self.blocks:
            hidden = hidden + block(hidden)[0]
        return hidden.float().square().mean()


def experts_job(folder, config, parallel=2):
    model = Mixture(parallel)
    torch.manual_seed(dist.get_rank())
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    groups = {"params": list(model.parameters()), "name": "all"}
    optimizer = torch.optim.AdamW(split_params_into_different_moe_groups_for_optimizer(groups))
    engine = start(model, config, optimizer)

    def renumber(match):
        block = model.blocks[int(match[2])]
        first = dist.get_rank(block.deepspeed_moe.ep_group) * block.num_local_experts
        return f"{match[1]}{first + int(match[3])}"

    for step in STEPS:
        engine.backward(engine(rows(step)))
        engine.step()
        engine.save_checkpoint(folder / "run")
        local = r"(blocks\.(\d).*deepspeed_experts\.)(\d)"
        state = united({re.sub(local, renumber, k): t for k, t in live_weights(engine).items()})
        keep(folder / f"{step}.pt", lambda state=state: state)


def experts(folder):
    experts_job(folder, zero_config(2, "bf16"))


def experts_no_zero(folder):
    experts_job(folder, zero_config(0))


def experts_data_first(folder):
    experts_job(folder, zero_config(1, "bf16", use_data_before_expert_parallelism=True))


class Fused(nn.Module):
    """Cut by rows, by columns and part by part; with a buffer and a tie."""

    def __init__(self):
        super().__init__()
        self.register_buffer("ids", torch.arange(3))
        self.first = nn.Linear(WIDTH, WIDTH)
        self.gate_up = nn.Linear(WIDTH, 2 * 6)
        self.down = nn.Linear(6, WIDTH)
        self.last = nn.Linear(WIDTH, WIDTH, bias=False)
        self.last.weight = self.first.weight

    def forward(self, hidden):
        gate, up = self.gate_up(self.first(hidden.to(self.first.weight.dtype))).chunk(2, dim=-1)
        return self.last(self.down(gate * up)).float().square().mean()


def autotp(folder):
    specs = [
        {
            "patterns": [r".*gate_up\.weight$"],
            "partition_type": "column",
            "shape": [2, -1],
            "partition_dim": 0,
        },
        {"patterns": [r".*down\.weight$"], "partition_type": "row"},
    ]
    cuts = {
        "autotp_size": 2,
        "partition_config": {"use_default_specs": False, "layer_specs": specs},
    }
    model = nn.Sequential()
    model.add_module("net", Fused())
    config = zero_config(2, "bf16", tensor_parallel=cuts)
    engine = deepspeed.initialize(
        model=model, optimizer=torch.optim.AdamW, config=config, model_parameters=model.parameters()
    )[0]
    for step in STEPS:
        engine.backward(engine(torch.full((2, WIDTH), step + dist.get_rank() // 2.0)))
        engine.step()
        engine.save_checkpoint(folder / "run")

        def answer(step=step):
            """The converter takes the tied name's rounded copy, and makes the buffer a float."""
            whole = to_universal(folder, step)
            return whole | {"net.last.weight": whole["net.first.weight"], "net.ids": model.net.ids}

        keep(folder / f"{step}.pt", answer)


def universal_job(folder, stage):
    model = Net()
    del model.scale  # The converter takes no scalar.
    engine = start(model, zero_config(stage, "bf16"))
    for step in STEPS:
        train(engine, step)
        engine.save_checkpoint(folder / "run")
        keep(folder / f"{step}.pt", lambda: converted(folder / "run"))
        if dist.get_rank() == 0:
            to_universal(folder, step)
        dist.barrier()


def universal_stage2(folder):
    universal_job(folder, 2)


def universal_stage3(folder):
    universal_job(folder, 3)


def save_steps(folder, save):
    """Uneven and empty chunks, cut by rows and by columns, and a tensor that all ranks have."""
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    cuts = {"rows.weight": ((11, 5), 0), "columns.weight": ((3, 7), 1), "thin.weight": ((2, 4), 0)}
    for step in STEPS:
        whole = {name: torch.randn(shape) for name, (shape, _) in cuts.items()}
        state = {
            name: distribute_tensor(whole[name], mesh, [Shard(cuts[name][1])]) for name in cuts
        }
        plain = {"norm.weight": torch.randn(5)}
        save(state | plain, folder / f"run/step_{step}")
        keep(folder / f"{step}.pt", lambda whole=whole, plain=plain: whole | plain)


def no_collectives(folder):
    save_steps(
        folder,
        lambda state, path: dcp.save(
            {"model": state, "val_loss": 0.5}, checkpoint_id=path, use_collectives=False
        ),
    )


def no_collectives_stages(folder):
    """Each rank alone holds a layer."""
    for step in STEPS:
        state = {f"{dist.get_rank()}.weight": torch.randn(3, 2) + dist.get_rank()}
        dcp.save(state, checkpoint_id=folder / f"run/step_{step}", use_collectives=False)
        whole = united(state)
        keep(folder / f"{step}.pt", lambda whole=whole: whole)


def safetensors_pieces(folder):
    def save(state, path):
        groups = {name: 1 + (name == "rows.weight") for name in state}
        writer = dcp.HuggingFaceStorageWriter(str(path), groups, save_distributed=True)
        dcp.save(state, storage_writer=writer)

    save_steps(folder, save)


JOBS = {
    job.__name__: (job, count)
    for count, jobs in {
        2: [pipeline_no_zero, pipeline_tied, experts_no_zero, universal_stage2, universal_stage3],
        3: [no_collectives, no_collectives_stages, safetensors_pieces],
        4: [pipeline, experts, experts_data_first, autotp],
    }.items()
    for job in jobs
}

if __name__ == "__main__":
    ranks.main(JOBS, start_deepspeed)
