"""verl's checkpoint manager on CPU, and torch's zstd extension. It is run as shard_jobs.py is.

A job saves two steps in FOLDER/JOB/run, and the running model's gathered weights in STEP.pt.
"""

import sys
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import Shard

from support import ranks
from support.ranks import keep

# verl imports these, and its checkpoint manager uses none of them.
UNUSED = (
    "omegaconf",
    "peft",
    "peft.utils",
    "peft.utils.save_and_load",
    "tensordict",
    "verl.protocol",
)
for name in *UNUSED, "verl.utils.checkpoint.checkpoint_handler", "verl.utils.model":
    sys.modules[name] = mock.MagicMock(__version__="1.0", __spec__=None, DictConfig=dict)

from verl.utils.checkpoint.fsdp_checkpoint_manager import FSDPCheckpointManager  # noqa: E402


def tiny_model(dtype=torch.float32):
    """The vocabulary is uneven, and k_proj has fewer rows than there are ranks."""
    config = transformers.Qwen2Config(
        vocab_size=19,
        hidden_size=8,
        intermediate_size=10,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=1,
        tie_word_embeddings=True,
        architectures=["Qwen2ForCausalLM"],
    )
    return transformers.Qwen2ForCausalLM(config).to(dtype)


def train(folder, model, save):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
    for step in 1, 2:
        ids = torch.tensor([[step, dist.get_rank(), 5, 18]])
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        save(optimizer, step)
        whole = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
        keep(folder / f"{step}.pt", lambda whole=whole: dict(whole))


def verl_job(folder, model, role="actor"):
    def save(optimizer, step):
        path = folder / f"run/global_step_{step}"
        FSDPCheckpointManager(model, optimizer).save_checkpoint(str(path / role), global_step=step)
        keep(
            path / ("data.pt" if role else "data_0.pt"), lambda: {"seed": torch.get_rng_state()[:8]}
        )

    train(folder, model, save)


def mesh(*shape):
    return init_device_mesh("cpu", shape, mesh_dim_names=("ddp", "fsdp")[-len(shape) :])


def fsdp2(folder):
    verl_job(folder, fully_shard(tiny_model(), mesh=mesh(3)))


def hsdp_by_columns(folder):
    def place(parameter):
        return Shard(parameter.dim() - 1)

    verl_job(
        folder, fully_shard(tiny_model(torch.bfloat16), mesh=mesh(2, 2), shard_placement_fn=place)
    )


def fsdp1(folder):
    cpu = torch.device("cpu")
    verl_job(folder, FullyShardedDataParallel(tiny_model(), device_id=cpu, device_mesh=mesh(2)))


def sharded_tensors(folder):
    """As verl's SFT trainer lays it out."""
    verl_job(folder, FullyShardedDataParallel(tiny_model(), device_id=torch.device("cpu")), role="")


def zstd(folder):
    model = fully_shard(tiny_model(), mesh=mesh(2))

    def save(_, step):
        writer = dcp.FileSystemWriter(folder / f"run/step_{step}", _extensions=[ZStandard()])
        dcp.save({"model": model.state_dict(), "val_loss": step / 10}, storage_writer=writer)

    train(folder, model, save)


JOBS = {
    job.__name__: (job, count)
    for count, jobs in {2: [fsdp1, zstd], 3: [fsdp2, sharded_tensors], 4: [hsdp_by_columns]}.items()
    for job in jobs
}

if __name__ == "__main__":
    ranks.main(JOBS, lambda: None)
