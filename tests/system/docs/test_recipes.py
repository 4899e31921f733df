"""The code blocks of the README and the task pages, run as they are written.

Only the bucket's name is replaced. A section is named PAGE#ANCHOR, and a test declares with
@follows the ones that it runs.
"""

import copy
import gc
import os
import re
import shutil
import subprocess
import sys

import accelerate
import lightning
import pytest
import torch
import torch.distributed.checkpoint as dcp
import transformers
import yaml
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

from support import ROOT
from support.mount import environment, is_mounted, program, unmount
from support.pages import assert_shown, console_steps, sections
from support.runs import assert_view, cut, names, save, set_time, write
from support.s3 import CREDENTIALS
from support.shard_models import run_jobs
from support.tensors import assert_same, load, mean
from support.trainers import Regressor, fit_lightning, hf_trainer, small_network

TASKS = "resume", "evaluate", "average", "save", "cluster"
PAGES = {"README": "README.md", **{task: f"docs/{task}.md" for task in TASKS}}
SAMPLES = ROOT / "tests/samples/runs"

FOLLOWED = set()
NOT_RUN_HERE = {
    "README#trying-it": "scripts/test is this suite, and mount/test_mounting.py runs scripts/demo",
    "README#your-own-runs": "it installs a package, so mount/test_package.py runs it",
    "cluster#mounting-in-a-pod": "it needs Kubernetes, and the page says that it was not run",
}

# The reader's own script. It says where it starts, and with --output saves four more steps.
TRAIN = """
import argparse, os, torch

parser = argparse.ArgumentParser()
parser.add_argument("--output")
parser.add_argument("--resume")
arguments = parser.parse_args()
start = torch.load(arguments.resume)["step"] if arguments.resume else 0
print("starts at", start)
if arguments.output:
    os.makedirs(arguments.output, exist_ok=True)
    for step in range(start + 100, start + 500, 100):
        state = {"model": {"weight": torch.full([9, 9], step / 1)}, "val_loss": abs(step - 190) / 1}
        torch.save({**state, "step": step}, f"{arguments.output}/checkpoint-{step}.pt")
"""


def code_of(section):
    page, _, anchor = section.partition("#")
    return sections(PAGES[page])[anchor]


class Reader:
    """Someone who copies from the manual, with ckptfs on PATH and MinIO for S3."""

    def __init__(self, folder, endpoint, bucket):
        self.folder, self.bucket, self.followed = folder, bucket, set()
        self.source = bucket.url("runs")
        write(folder / "train.py", TRAIN)
        write(folder / "bin/srun", '#!/bin/sh\nexec "$@"\n').chmod(0o755)
        write(folder / "bin/python", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n').chmod(0o755)
        shutil.copy(program(), folder / "bin/ckptfs")
        self.env = {
            **CREDENTIALS,
            "AWS_ENDPOINT_URL": endpoint,
            "PATH": f"{folder}/bin:{os.environ['PATH']}",
            "TMPDIR": str(folder),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "XDG_STATE_HOME": str(folder / "state"),
            "SLURM_JOB_ID": "7",
            "LC_ALL": "C.UTF-8",
        }

    def shell(self, script, status=0, flags="-ec"):
        command = ["bash", flags, script.replace("s3://bucket/runs", self.source)]
        result = subprocess.run(
            command, env=environment(self.env), capture_output=True, text=True, timeout=300
        )
        assert result.returncode == status, f"{script}\n{result.stdout}\n{result.stderr}"
        return result.stdout

    def follow(self, section, status=0, **given):
        """Runs its blocks, and returns what they print. `names` then has Python's variables."""
        self.followed.add(section)
        self.names, printed = {"os": os, "torch": torch, **given}, ""
        for language, code in code_of(section):
            if language == "python":
                exec(code, self.names)
            elif language == "sh":
                printed += self.shell(code, status)
            elif language == "bash":  # A whole script, which must stop by itself.
                printed += self.shell(code, status, "-c")
            elif language == "yaml":
                [container] = yaml.safe_load(code)["spec"]["initContainers"]
                assert container["command"] == ["sh", "-c"]
                printed += self.shell(container["args"][0].replace("/model/", "model/"), status)
            else:
                assert language == "console"
                for command, shown in console_steps(code):
                    assert_shown(shown, self.shell(command))
        return printed

    def upload(self):
        """Moves the folder `made` to the bucket."""
        self.bucket.upload(self.folder / "made", "runs")
        (self.folder / "made").rename(self.folder / "uploaded")

    def mount(self):
        self.shell("mkdir -p mnt; ckptfs s3://bucket/runs mnt")


def follows(*wanted):
    FOLLOWED.update(wanted)
    return pytest.mark.parametrize("reader", [set(wanted)], indirect=True, ids=["manual"])


@pytest.fixture
def reader(request, s3, bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reader = Reader(tmp_path, s3.endpoint, bucket)
    yield reader
    # A loader's mapping would keep the daemon alive.
    reader.names = None
    gc.collect()
    for mountpoint in "mnt", "ckptfs-7/mnt":
        unmount(tmp_path / mountpoint)
    assert reader.followed == request.param


def test_every_block_is_run_or_has_a_reason():
    found = {f"{name}#{anchor}" for name, page in PAGES.items() for anchor in sections(page)}
    assert found - FOLLOWED == NOT_RUN_HERE.keys()


def weights_of(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def network(seed):
    torch.manual_seed(seed)
    model = small_network()
    return model, torch.optim.Adam(model.parameters(), 0.1)


def take_step(model, optimizer):
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()


@pytest.fixture
def sweep(reader):
    """Three runs in the bucket, and their weights by run and step. exp1's step 500 is cut short."""
    losses = {"exp1": [0.9, 0.3, 0.5, 0.6, 0.1], "exp2": [0.2, 0.4], "exp3": [0.8, 0.7]}
    saved = {}
    for seed, (run, scores) in enumerate(losses.items()):
        model, optimizer = network(seed)
        for step, loss in zip(range(100, 600, 100), scores, strict=False):
            take_step(model, optimizer)
            saved[run, step] = weights_of(model)
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            state.update(val_loss=loss, reward=2.5 if step == 300 else 1.5)
            save(reader.folder / f"made/{run}/checkpoint-{step}.pt", state)
    cut(reader.folder / "made/exp1/checkpoint-500.pt")
    reader.upload()
    return saved


@follows("README#ckptfs")
def test_the_first_screen(reader, tmp_path):
    set_time(shutil.copytree(SAMPLES, tmp_path / "tests/samples/runs"), 1_700_000_000)
    reader.follow("README#ckptfs")
    assert not is_mounted(tmp_path / "mnt")


@follows(
    "resume#resume-training",
    "resume#without-a-mount",
    "resume#if-something-goes-wrong",
    "resume#your-own-loop",
    "cluster#agreeing-on-one-checkpoint",
)
def test_resuming(reader, sweep, tmp_path):
    assert "starts at 400\n" in reader.follow("resume#resume-training")
    assert not is_mounted(tmp_path / "mnt")
    assert "starts at 400\n" in reader.follow("resume#without-a-mount")
    printed = reader.follow("resume#if-something-goes-wrong")
    assert re.search(r"checkpoint-500.pt .* incomplete", printed)
    assert "-> checkpoint-400.pt" in printed

    reader.mount()
    assert "starts at 400\n" in reader.follow("cluster#agreeing-on-one-checkpoint")
    model, optimizer = network(9)
    reader.follow("resume#your-own-loop", model=model, optimizer=optimizer)
    assert_same(weights_of(model), sweep["exp1", 400])
    assert optimizer.state_dict()["state"][0]["step"] == 4


@follows("resume#the-first-run-of-a-job")
def test_a_job_starts_afresh_only_without_a_checkpoint(reader, tmp_path):
    section = "resume#the-first-run-of-a-job"
    assert reader.follow(section, status=1) == ""  # Nothing is mounted.
    reader.mount()
    assert reader.follow(section) == "starts at 0\n"
    save(tmp_path / "made/exp1/checkpoint-7.pt", {"model": weights_of(network(0)[0]), "step": 7})
    reader.upload()
    assert reader.follow(section) == "starts at 7\n"


@follows(
    "evaluate#evaluate-a-model",
    "evaluate#choosing-the-metric",
    "evaluate#comparing-the-runs-of-a-sweep",
    "evaluate#if-something-goes-wrong",
)
def test_evaluating(reader, sweep, tmp_path):
    model, _ = network(9)
    printed = reader.follow("evaluate#evaluate-a-model", model=model)
    assert re.search(r"checkpoint-200.pt .* best", printed)
    assert_same(weights_of(model), sweep["exp1", 200])
    assert reader.follow("evaluate#choosing-the-metric").endswith("/exp1/checkpoint-300.pt\n")
    assert "checkpoint-200.pt" in reader.follow("evaluate#if-something-goes-wrong")

    printed = reader.follow("evaluate#comparing-the-runs-of-a-sweep")
    assert re.findall(r"^exp\d", printed, re.MULTILINE) == ["exp2", "exp1", "exp3"]
    assert f"{reader.source}/exp2/checkpoint-100.pt\n" in printed
    assert_same(load(tmp_path / "best.safetensors"), sweep["exp2", 100])


@follows(
    "average#average-checkpoints",
    "average#keeping-a-copy",
    "average#a-soup-of-several-runs",
    "average#if-something-goes-wrong",
    "cluster#loading-a-model",
)
def test_averaging(reader, sweep, tmp_path):
    model, _ = network(9)
    last_three = mean([sweep["exp1", step] for step in (200, 300, 400)])
    reader.follow("average#average-checkpoints", model=model)
    assert_same(weights_of(model), last_three)
    assert "200+300+400" in reader.follow("average#if-something-goes-wrong")
    assert "avg/200+300+400\n" in reader.follow("average#keeping-a-copy")
    assert_same(load(tmp_path / "mean.safetensors"), last_three)
    reader.follow("average#a-soup-of-several-runs")
    assert_same(load(tmp_path / "soup.safetensors"), mean([sweep["exp1", 200], sweep["exp2", 100]]))

    for _ in range(2):  # The container restarts.
        reader.follow("cluster#loading-a-model")
    assert names(tmp_path / "model/avg") == {"model.safetensors", "view.json"}
    assert_view(tmp_path / "model/avg", last_three)

    # The rows of the page's table, in order. A step is repeated to give it more weight.
    rows = re.findall(r"^\| `(@avg/.*?)`", (ROOT / PAGES["average"]).read_text(), re.MULTILINE)
    inputs = "234", "23", "1234", "234", "13", "1333", "233444", "2334444"
    for row, steps in zip(rows, inputs, strict=True):
        want = mean([sweep["exp1", 100 * int(step)] for step in steps])
        torch.testing.assert_close(load(tmp_path / "mnt/exp1" / row / "model.safetensors"), want)


def stored_steps(reader):
    """The steps in the bucket, after checking that each holds what TRAIN saved."""
    keys = [key for key in reader.bucket.keys("runs/exp1/") if "/.ckptfs/" not in key]
    states = [torch.load(write(reader.folder / "got.pt", reader.bucket.get(key))) for key in keys]
    for key, state in zip(keys, states, strict=True):
        assert key == f"runs/exp1/checkpoint-{state['step']}.pt"
        assert state["model"]["weight"].eq(state["step"]).all()
    return [state["step"] for state in states]


@follows("save#save-checkpoints", "save#deleting-old-checkpoints")
def test_saving_and_pruning(reader, tmp_path):
    assert re.search(r"checkpoint-400.pt .* latest", reader.follow("save#save-checkpoints"))
    assert not is_mounted(tmp_path / "mnt")
    assert stored_steps(reader) == [100, 200, 300, 400]
    assert "Would delete 2 saves" in reader.follow("save#deleting-old-checkpoints")
    assert stored_steps(reader) == [200, 400]


@follows("save#keeping-the-mount-and-freeing-the-disk")
def test_saving_with_little_disk(reader, tmp_path):
    reader.follow("save#keeping-the-mount-and-freeing-the-disk")
    assert not is_mounted(tmp_path / "mnt")
    assert stored_steps(reader) == [100, 200, 300, 400]
    assert names(tmp_path / "runs/exp1") == {"checkpoint-300.pt", "checkpoint-400.pt"}


@follows("cluster#slurm")
def test_the_slurm_job(reader, tmp_path):
    """With a stand-in for srun; `scripts/test slurm` has the real one."""
    write(tmp_path / "train.sh", '#!/bin/sh\nexec python train.py "$@"\n').chmod(0o755)
    for start in 0, 400:
        assert reader.follow("cluster#slurm") == f"starts at {start}\n"
        assert not is_mounted(tmp_path / "ckptfs-7/mnt")
        shutil.rmtree(tmp_path / "ckptfs-7")  # The next job gets another node.
    assert stored_steps(reader) == list(range(100, 900, 100))
    reader.source = "s3://mislaid/runs"
    assert reader.follow("cluster#slurm", status=1) == ""


@follows("resume#hugging-face-trainer", "evaluate#hugging-face", "average#hugging-face")
def test_hugging_face(reader, tmp_path):
    first = hf_trainer(tmp_path / "made/exp1")
    first.train()
    saved = {n: load(tmp_path / f"made/exp1/checkpoint-{n}/model.safetensors") for n in (3, 6, 9)}
    cut(tmp_path / "made/exp1/checkpoint-12/optimizer.pt")
    reader.upload()
    reader.mount()

    trainer = hf_trainer(tmp_path / "again")
    reader.follow("resume#hugging-face-trainer", trainer=trainer)
    assert names(tmp_path / "again") == {"checkpoint-12"}
    assert_same(weights_of(trainer.model), weights_of(first.model))

    def assert_loaded(want):
        got = weights_of(reader.names["model"])
        assert_same({name: got[name] for name in want}, want)

    loaders = {"AutoModelForCausalLM": transformers.AutoModelForCausalLM}
    reader.follow("evaluate#hugging-face", AutoTokenizer=transformers.AutoTokenizer, **loaders)
    assert_loaded(saved[6])
    assert reader.names["tokenizer"].convert_tokens_to_ids("hello") == 1
    reader.follow("average#hugging-face", **loaders)
    assert_loaded(mean([saved[3], saved[6]]))


@follows("resume#lightning", "evaluate#lightning", "average#lightning")
def test_lightning(reader, tmp_path):
    run = tmp_path / "made/exp1"
    fit_lightning(ModelCheckpoint(run, monitor="wobble", mode="max", save_top_k=-1))
    saved = [torch.load(path)["state_dict"] for path in sorted(run.iterdir())]
    reader.upload()
    reader.mount()

    class Resumed(Regressor):
        def train_dataloader(self):
            return DataLoader(torch.ones(16, 4), batch_size=8)

        def on_train_start(self):
            self.first = self.global_step, weights_of(self)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=5, limit_val_batches=0, **quiet)
    module = Resumed(0.1)
    reader.follow("resume#lightning", trainer=trainer, module=module)
    assert (module.first[0], trainer.global_step) == (8, 10)
    assert_same(module.first[1], saved[3])

    reader.follow("evaluate#lightning", MyModule=Regressor)
    assert_same(weights_of(reader.names["module"]), saved[1])
    reader.follow("average#lightning", MyModule=Regressor)
    assert_same(weights_of(reader.names["module"]), mean([saved[1], saved[3]]))


@follows("resume#accelerate")
def test_accelerate(reader, tmp_path):
    project = accelerate.utils.ProjectConfiguration("made/exp1", automatic_checkpoint_naming=True)
    accelerator = accelerate.Accelerator(cpu=True, project_config=project)
    model, optimizer = accelerator.prepare(*network(0))
    saved = []
    for _ in range(3):
        take_step(model, optimizer)
        accelerator.save_state()
        saved.append(weights_of(model))
    cut(tmp_path / "made/exp1/checkpoints/checkpoint_2/optimizer.bin")
    reader.upload()
    reader.mount()
    reader.follow("resume#accelerate", accelerator=accelerator)
    assert_same(weights_of(model), saved[1])
    assert optimizer.state_dict()["state"][0]["step"] == 2


@follows("resume#fsdp-and-torchdistributedcheckpoint")
def test_distributed_checkpoint(reader, tmp_path):
    saved = {step: weights_of(network(step)[0]) for step in (1, 2, 3)}
    for step, weights in saved.items():
        dcp.save({"model": weights}, checkpoint_id=f"made/exp1/step-{step}")
    (tmp_path / "made/exp1/step-3/.metadata").unlink()
    reader.upload()
    reader.mount()
    state = {"model": copy.deepcopy(saved[1])}
    reader.follow("resume#fsdp-and-torchdistributedcheckpoint", dcp=dcp, state=state)
    assert_same(state["model"], saved[2])


@follows("resume#deepspeed")
def test_deepspeed(reader, tmp_path):
    """DeepSpeed needs a process of its own, so support/recipe_jobs.py runs the line."""
    reader.shell("mkdir runs mnt; ckptfs --writable runs mnt")
    run_jobs(tmp_path, "resume", program="recipe_jobs")
    reader.followed.add("resume#deepspeed")
    saved, step, resumed = torch.load(tmp_path / "answer.pt")
    assert step == 2
    assert_same(resumed, saved[2])
