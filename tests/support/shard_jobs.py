"""Real sharded training on CPU, as a program: `shard_jobs.py FOLDER JOB...`.

The libraries are imported once, and the ranks are forked. Each job saves a run in FOLDER/JOB/run,
and the answer of the framework's own converter in FOLDER/JOB/answer.pt.
"""

import accelerate
import deepspeed
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from deepspeed.utils import safe_get_full_fp32_param
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType, fully_shard
from torch.distributed.tensor import Shard, distribute_tensor

from support import ranks
from support.ranks import keep
from support.shard_models import ZERO_JOBS, Net, batch

# The check asks for fast fp16 kernels, and slow ones will do.
type(deepspeed.get_accelerator()).is_fp16_supported = lambda _: True
# Its shared-memory collectives would need a compiler.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


def adam(model):
    """Three groups, of which the last has fewer elements than there are ranks."""
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [[p for p in trained if min(p.dim(), 2) == rank] for rank in (2, 1, 0)]
    return torch.optim.AdamW([{"params": group} for group in groups if group], lr=0.01)


def zero_config(stage, dtype="fp32", zero=(), **more):
    buckets = {"reduce_bucket_size": 400_000, "allgather_bucket_size": 400_000}
    return {
        "train_micro_batch_size_per_gpu": 2,
        "zero_allow_untested_optimizer": True,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": stage, **buckets, **dict(zero)},
        "bf16": {"enabled": dtype == "bf16"},
        "fp16": {"enabled": dtype == "fp16", "initial_scale_power": 2},
        **more,
    }


def start(model, config, optimizer=None):
    return deepspeed.initialize(model=model, optimizer=optimizer or adam(model), config=config)[0]


def train(engine, step):
    engine.backward(engine(batch(100 * step + dist.get_rank())))
    engine.step()


def converted(folder, **options):
    state = get_fp32_state_dict_from_zero_checkpoint(folder, **options)
    return {name: tensor.clone() for name, tensor in state.items()}


def live_weights(engine):
    """The running engine's own idea of its weights, for layouts that zero_to_fp32 rejects."""
    state = dict(engine.module.state_dict())
    for name, parameter in engine.module.named_parameters(remove_duplicate=False):
        master = safe_get_full_fp32_param(parameter) if parameter.requires_grad else None
        state[name] = state[name] if master is None else master.view_as(parameter)
    return state


def zero_job(folder):
    _, stage, dtype, options = ZERO_JOBS[folder.name]
    options = dict(options)
    exclude, live = options.pop("exclude_frozen", False), options.pop("live", False)
    engine = start(Net(), zero_config(stage, dtype, **options))
    for step in 1, 2:
        train(engine, step)
        engine.save_checkpoint(
            folder / "run", client_state={"val_loss": step / 10}, exclude_frozen_parameters=exclude
        )
        state = live_weights(engine) if live else None
        name = "answer.pt" if step == 2 else "earlier.pt"
        keep(folder / name, lambda state=state: state or converted(folder / "run"))


def zero_large(folder):
    engine = start(Net(vocabulary=40_001, width=201), zero_config(3))
    train(engine, 1)
    engine.save_checkpoint(folder / "run")
    keep(folder / "answer.pt", lambda: converted(folder / "run"))


def zero_resume(folder):
    """Loads FOLDER/run, which the test has linked to a mount, and takes one more step."""
    engine = start(Net(seed=1), zero_config(3, "bf16", {"sub_group_size": 40}))
    path, client = engine.load_checkpoint(folder / "run")
    assert path and client["val_loss"] == 0.2 and engine.global_steps == 2
    engine.save_checkpoint(folder / "again")
    keep(folder / "answer.pt", lambda: converted(folder / "again"))
    train(engine, 3)


def zero_accelerate(folder):
    accelerate.PartialState(cpu=True)
    plugin = accelerate.DeepSpeedPlugin(hf_ds_config=zero_config(2, gradient_accumulation_steps=1))
    accelerator = accelerate.Accelerator(deepspeed_plugin=plugin)
    model = Net()
    engine, _ = accelerator.prepare(model, adam(model))
    train(engine, 1)
    accelerator.save_state(folder / "run/000100")
    dist.barrier()
    keep(folder / "answer.pt", lambda: converted(folder / "run/000100"))


def zero_lightning(folder):
    """Lightning's strategy refuses CPU, so this saves as it does, with a real Trainer's state."""
    model = nn.Sequential()
    model.add_module("net", Net())
    engine = start(model, zero_config(3, "bf16"))
    train(engine, 1)
    client = torch.load(folder.parent / "lightning.ckpt")
    client = {key: client[key] for key in client.keys() - {"state_dict", "optimizer_states"}}
    path = folder / "run/epoch=0-step=1.ckpt"
    engine.save_checkpoint(path, client_state=client, tag="checkpoint")
    keep(folder / "answer.pt", lambda: converted(path))


def zero_renamed(folder):
    """One module under two names, at stages 2 and 3. The step is the stage."""
    for stage in 2, 3:
        model = Net()
        model.again = model.up
        engine = start(model, zero_config(stage, "bf16"))
        train(engine, 1)
        engine.save_checkpoint(folder / "run", tag=f"global_step{stage}")
        keep(folder / f"{stage}.pt", lambda: converted(folder / "run"))


def save_distributed(folder, state, name):
    dcp.save(state, checkpoint_id=folder / "run" / name)
    if dist.get_rank() == 0:
        dcp_to_torch_save(folder / "run" / name, folder / "answer.pt")


def stepped(model):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    model(batch(dist.get_rank())).backward()
    optimizer.step()
    return optimizer


def without_scalar(model):
    del model.scale  # FSDP takes none.
    return model


def fsdp2_state(**sizes):
    model = without_scalar(Net(**sizes))
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    return get_state_dict(model, stepped(model))


def fsdp2(folder):
    model, optimizer = fsdp2_state()
    extra = {"val_loss": 0.25, "history": [{"note": "first"}, {"at": torch.tensor([1, 2])}]}
    save_distributed(folder, {"model": model, "optimizer": optimizer, **extra}, "step_1")


def fsdp2_large(folder):
    model, optimizer = fsdp2_state(vocabulary=20_001, width=201)
    save_distributed(folder, {"model": model, "optimizer": optimizer}, "step_1")


def torchtitan(folder):
    model, optimizer = fsdp2_state()
    state = {
        **model,
        "optimizer": optimizer,
        "lr_scheduler": {"last_epoch": 1},
        "dataloader": {f"dp_rank_{dist.get_rank()}": b"position"},
        "train_state": {"step": torch.tensor(1)},
    }
    save_distributed(folder, state, "step-1")


def fsdp1(folder):
    """Nested as accelerate and Trainer write it."""
    model = FullyShardedDataParallel(
        without_scalar(Net()), device_id=torch.device("cpu"), use_orig_params=True
    )
    optimizer = stepped(model)
    with FullyShardedDataParallel.state_dict_type(model, StateDictType.SHARDED_STATE_DICT):
        weights = model.state_dict()
        moments = FullyShardedDataParallel.optim_state_dict(model, optimizer)
    dcp.save({"optimizer": moments}, checkpoint_id=folder / "run/checkpoint-1/optimizer_0")
    save_distributed(folder, {"model": weights}, "checkpoint-1/pytorch_model_fsdp_0")


def grids(folder):
    mesh = init_device_mesh("cpu", (2, 2))
    cuts = {
        "rows.weight": ((5, 3), 0, 0),
        "columns.weight": ((301, 1003), 1, 1),
        "both.weight": ((301, 1003), 0, 1),
        "inner.weight": ((3, 5, 7, 2), 2, 1),
        "thin.weight": ((1, 1), 0, 1),
    }
    state = {
        name: distribute_tensor(torch.randn(shape).bfloat16(), mesh, [Shard(one), Shard(other)])
        for name, (shape, one, other) in cuts.items()
    }
    state["transposed.weight"] = torch.randn(9, 4).t()
    state["empty.weight"] = torch.zeros(0, 3)
    save_distributed(folder, state, "step-1")


# Each job's function and number of ranks.
JOBS = {name: (zero_job, count) for name, (count, *_) in ZERO_JOBS.items()} | {
    job.__name__: (job, count)
    for count, jobs in {
        2: [zero_accelerate, zero_lightning, fsdp1],
        3: [zero_renamed, fsdp2, fsdp2_large, torchtitan],
        4: [zero_large, zero_resume, grids],
    }.items()
    for job in jobs
}


def start_deepspeed():
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)


if __name__ == "__main__":
    ranks.main(JOBS, start_deepspeed)
