"""The manual's line for DeepSpeed, as a program like shard_jobs.py. Its folder has `mnt`."""

import os

import torch

from support import ranks
from support.pages import sections
from support.shard_jobs import live_weights, start, start_deepspeed, train, zero_config
from support.shard_models import Net


def deepspeed_resumes(folder):
    """Saves three steps, cuts the last short, and resumes. Leaves what it saved and what it got."""
    os.chdir(folder.parent)
    engine, saved = start(Net(), zero_config(2)), {}
    for step in 1, 2, 3:
        train(engine, step)
        engine.save_checkpoint("mnt/exp1")
        saved[step] = {name: t.clone() for name, t in live_weights(engine).items()}
    os.truncate("mnt/exp1/global_step3/mp_rank_00_model_states.pt", 100)

    engine = start(Net(seed=1), zero_config(2))
    [(_, code)] = sections("docs/resume.md")["deepspeed"]
    exec(code, {"os": os, "engine": engine})
    torch.save((saved, engine.global_steps, live_weights(engine)), "answer.pt")


if __name__ == "__main__":
    ranks.main({"resume": (deepspeed_resumes, 1)}, start_deepspeed)
