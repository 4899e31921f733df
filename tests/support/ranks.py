"""Forks the ranks of a job on CPU, for programs that are run as `PROGRAM FOLDER JOB...`."""

import faulthandler
import gc
import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist


def keep(path, answer):
    if dist.get_rank() == 0:
        torch.save(answer(), path)
    dist.barrier()


def united(state):
    """The union of every rank's dict."""
    states = [None] * dist.get_world_size()
    dist.all_gather_object(states, {name: t.detach().clone() for name, t in state.items()})
    return {name: tensor for each in reversed(states) for name, tensor in each.items()}


def run_rank(job, prepare, folder, rank, ranks, meeting):
    faulthandler.dump_traceback_later(240, exit=True)
    numbers = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_SIZE": ranks}
    os.environ.update({name: str(number) for name, number in numbers.items()})
    dist.init_process_group("gloo", init_method=f"file://{meeting}", rank=rank, world_size=ranks)
    prepare()
    torch.manual_seed(0)
    job(folder)
    dist.barrier()


def run_job(folder, job, ranks, prepare):
    folder.mkdir(exist_ok=True)
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as scratch:
        running = [
            fork.Process(
                target=run_rank, args=(job, prepare, folder, rank, ranks, f"{scratch}/meeting")
            )
            for rank in range(ranks)
        ]
        for process in running:
            process.start()
        while running and not any(process.exitcode for process in running):
            running = [process for process in running if process.exitcode != 0]
            multiprocessing.connection.wait([process.sentinel for process in running], 0.1)
        for process in running:
            process.kill()
    return not running


def main(jobs, prepare):
    """`jobs` has each job's function and number of ranks; each rank calls `prepare` first."""
    # DeepSpeed collects garbage often, and each rank would copy every page that the imports filled.
    gc.freeze()
    failed = [
        name
        for name in sys.argv[2:]
        if not run_job(Path(sys.argv[1], name), *jobs[Path(name).name], prepare)
    ]
    sys.exit(f"failed: {failed}" if failed else 0)
