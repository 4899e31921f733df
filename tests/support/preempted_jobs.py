"""Real trainers that resume from their run, as a job that may be preempted does.

Each takes the run's folder and a Pace, and returns its final weights. Each imports its own
libraries, which take seconds to load.
"""

import os
import time
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

STEPS = 50


@dataclass
class Pace:
    events: Any  # A connection, which is sent each step that is about to be saved.
    seconds: float

    def before_save(self, step):
        time.sleep(self.seconds)
        self.events.send(step)


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.Tanh(), torch.nn.Linear(512, 64))


def train_step(model, optimizer, seed):
    batch = torch.randn(8, 64, generator=torch.Generator().manual_seed(seed))
    optimizer.zero_grad()
    (model(batch) - batch).square().mean().backward()
    optimizer.step()


def find_latest(run):
    try:
        return run / os.readlink(run / "@latest")
    except FileNotFoundError:
        return None


def rolling_file(run, pace):
    """As nanoGPT: one file, overwritten in place."""
    model, path, done = network(), run / "ckpt.pt", 0
    optimizer = torch.optim.Adam(model.parameters())
    if path.exists():
        state = torch.load(path)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["iter_num"]
    run.mkdir(exist_ok=True)
    for step in range(done + 1, STEPS + 1):
        train_step(model, optimizer, step)
        pace.before_save(step)
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "iter_num": step}
        torch.save(state, path)
    return model.state_dict()


def hf_trainer(run, pace):
    import transformers

    from support.trainers import from_pretrained, tiny_gpt2

    class Paced(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            pace.before_save(state.global_step)

    transformers.set_seed(0)
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (32, 8))]
    arguments = transformers.TrainingArguments(
        run,
        max_steps=STEPS,
        save_steps=1,
        save_total_limit=2,
        learning_rate=0.01,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(tiny_gpt2(), arguments, train_dataset=rows, callbacks=[Paced()])
    latest = find_latest(run)
    # Trainer would take one more step.
    if latest and latest.name == f"checkpoint-{STEPS}":
        return from_pretrained(latest)
    trainer.train(resume_from_checkpoint=latest and str(latest))
    return trainer.model.state_dict()


def lightning_last(run, pace):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network()

        def training_step(self, batch):
            return (self.network(batch) - batch).square().mean()

        def on_train_epoch_end(self):
            pace.before_save(self.current_epoch + 1)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    model, last = Module(), run / "last.ckpt"
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=STEPS,
        # Each mount here has another path, for which Lightning would begin last-v1.ckpt.
        callbacks=[ModelCheckpoint(run, save_last=True, enable_version_counter=False)],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    batches = torch.utils.data.DataLoader(torch.randn(16, 64), batch_size=8)
    trainer.fit(model, batches, ckpt_path=last if last.exists() else None)
    return model.state_dict()


def fsdp(run, pace):
    """Each rank has a node of its own, and the first one tells the other where to resume."""
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    model, done = network(), 0
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.Adam(model.parameters())

    def state():
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    latest = [find_latest(run) if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(latest)
    if latest[0]:
        loaded = state()
        dcp.load(loaded, checkpoint_id=run / latest[0].name)
        set_state_dict(
            model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"]
        )
        done = int(latest[0].name.removeprefix("step-"))
    for step in range(done + 1, STEPS + 1):
        train_step(model, optimizer, 2 * step + dist.get_rank())
        pace.before_save(step)
        dcp.save(state(), checkpoint_id=run / f"step-{step}")
    return {name: value.full_tensor() for name, value in model.state_dict().items()}


def run_rank(job, run, pace, rank, ranks, scratch):
    """Leaves the weights in `scratch`."""
    if ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        meeting = f"file://{scratch}/meeting"
        dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=ranks)
    torch.save(job(run, pace), scratch / f"weights-{rank}.pt")
    if ranks > 1:
        dist.barrier()
        dist.destroy_process_group()
