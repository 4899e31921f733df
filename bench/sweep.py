"""The row on comparing the runs of a sweep."""

import argparse
import io
import json
import statistics
import time
from collections.abc import Iterator

import safetensors.torch
import torch

from bench.bench import Bench
from bench.figure import Figure
from bench.rows import row
from support.mount import run_ckptfs
from support.s3 import CREDENTIALS

RUNS = 100
STEPS = range(500, 2501, 500)
BEST_RUN, BEST_STEP = 37, 1500


def pickled(value: object) -> bytes:
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def trainer_state(run: int, last: int) -> bytes:
    history: list[dict[str, float]] = []
    for step in range(10, last + 1, 10):
        history.append({"step": step, "loss": 2 / step**0.1, "grad_norm": 1, "learning_rate": 1e-4})
        if step in STEPS:
            loss = 1 + abs(run - BEST_RUN) / 100 + abs(step - BEST_STEP) / 1e4
            history.append({"step": step, "eval_loss": loss, "eval_runtime": 12.5})
    return json.dumps({"global_step": last, "log_history": history}, indent=2).encode()


def upload_sweep(bench: Bench) -> str:
    """The files that HF Trainer writes, for a small model. It is kept."""
    if bench.bucket.keys("uploaded/sweep/"):
        return bench.bucket.url("sweep")
    model = {f"layer.{n}.weight": torch.zeros(64, 64) for n in range(16)}
    moments = {n: {"exp_avg": each.clone()} for n, each in enumerate(model.values())}
    arguments = argparse.Namespace(metric_for_best_model="loss", greater_is_better=False)
    files = {
        "config.json": b'{"model_type": "gpt2"}',
        "model.safetensors": safetensors.torch.save(model),
        "optimizer.pt": pickled({"state": moments, "param_groups": []}),
        "scheduler.pt": pickled({"last_epoch": 1}),
        "rng_state.pth": pickled({"cpu": torch.get_rng_state()}),
        "training_args.bin": pickled(arguments),
    }
    for run in range(RUNS):
        bench.bucket.put_many(
            {
                f"sweep/lr={run + 1}e-5/checkpoint-{step}/{name}": data
                for step in STEPS
                for name, data in {**files, "trainer_state.json": trainer_state(run, step)}.items()
            }
        )
    bench.bucket.put("uploaded/sweep/done", b"")
    return bench.bucket.url("sweep")


@row
def sweep(bench: Bench) -> Iterator[Figure]:
    """ckptfs ls of 100 runs of 5 checkpoints on S3, with no mount and a cold cache."""
    source, times = upload_sweep(bench), []
    for _ in range(bench.repeats):
        bench.proxy.reset()
        with bench.scratch() as cache:
            options = "--json", f"--s3-endpoint={bench.endpoint}", f"--cache-dir={cache}"
            start = time.perf_counter()
            done = run_ckptfs("ls", *options, source, env={**CREDENTIALS, **bench.env})
            times.append(time.perf_counter() - start)
        table = json.loads(done.stdout)["sweep"]
        assert table["best"] == f"lr={BEST_RUN + 1}e-5/checkpoint-{BEST_STEP}"
        assert [len(each["scores"]) for each in table["runs"]] == [len(STEPS)] * RUNS
    yield Figure("100 runs", statistics.median(times), "s", at_most=5)
    yield Figure("asked", bench.proxy.traffic().requests, "requests")
