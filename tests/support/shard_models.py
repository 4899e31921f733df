"""What the tests of shards share with the program that trains for them, shard_jobs.py."""

import subprocess
import sys

import torch
from torch import nn

from support import ROOT
from support.mount import environment

# Ranks, stage, training type, and more settings. With `live` the answer is the running engine's,
# since zero_to_fp32 rejects the layout or, at stage 1, loses the frozen parameters.
ZERO_JOBS = {
    "stage0": (2, 0, "fp32", {"live": True}),
    "stage1": (1, 1, "fp32", {}),
    "stage1-bf16": (3, 1, "bf16", {}),
    "bf16-optimizer": (2, 1, "bf16", {"data_types": {"grad_accum_dtype": "fp32"}, "live": True}),
    "stage2-fp16": (2, 2, "fp16", {}),
    "stage2-shuffled": (3, 2, "bf16", {"zero": {"round_robin_gradients": True}}),
    "stage2-aligned": (3, 2, "bf16", {"zero": {"parameter_alignment": True}}),
    "stage2-11-ranks": (11, 2, "fp32", {}),
    "stage3": (1, 3, "fp32", {}),
    "stage3-fp16": (3, 3, "fp16", {}),
    "stage3-subgroups": (4, 3, "bf16", {"zero": {"sub_group_size": 40}}),
    "stage3-no-frozen": (2, 3, "fp32", {"exclude_frozen": True}),
}


class Net(nn.Module):
    """Has odd sizes, a scalar, buffers of three kinds, and frozen and tied parameters."""

    def __init__(self, vocabulary=23, width=7, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.scale = nn.Parameter(torch.tensor(1.5))
        self.register_buffer("ids", torch.arange(5) + 2**40)
        self.register_buffer("mask", torch.tensor([True, False, True]))
        self.register_buffer("frequency", torch.rand(3))
        self.embedding = nn.Embedding(vocabulary, width)
        self.up = nn.Linear(width, 5)
        self.down = nn.Linear(5, width)
        self.frozen = nn.Linear(width, width).requires_grad_(False)
        self.head = nn.Linear(width, vocabulary, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, ids):
        hidden = self.frozen(self.down(self.up(self.embedding(ids))))
        return (self.head(hidden) * getattr(self, "scale", 1)).float().square().mean()


def batch(seed):
    return torch.randint(23, (2, 4), generator=torch.Generator().manual_seed(seed))


def run_jobs(folder, *jobs, program="shard_jobs", packages=f"{sys.prefix}/pypi"):
    settings = {
        "PYTHONPATH": f"{ROOT / 'tests'}:{packages}",
        "DS_ACCELERATOR": "cpu",
        "GLOO_SOCKET_IFNAME": "lo",
        "MASTER_ADDR": "127.0.0.1",
        "OMP_NUM_THREADS": "1",
        "TORCHDYNAMO_DISABLE": "1",
        "TRITON_CACHE_DIR": str(folder / "triton"),
    }
    # Checkpoints record the path that they were saved to.
    command = [sys.executable, "-m", f"support.{program}", ".", *jobs]
    subprocess.run(command, cwd=folder, env=environment(settings), check=True, timeout=600)
    return folder
