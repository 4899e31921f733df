"""Real trainers save through one mount, and resume from another whose local folder is empty."""

import itertools
import os

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from transformers.trainer_utils import get_last_checkpoint

from support.faults import Unavailable
from support.mount import run_ckptfs
from support.runs import assert_view, names, save, weights
from support.shard_models import run_jobs
from support.stores import hdfs_store, s3_store
from support.tensors import assert_same, load
from support.trainers import fit_lightning, from_pretrained, hf_trainer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture
def node(tmp_path):
    """node(store, *options) gives the mount and the local folder of a new training node."""
    numbers = itertools.count()

    def start(store, *options):
        local, url = tmp_path / f"local{next(numbers)}", store.files.url()
        local.mkdir()
        return store.mount("--writable", f"--upload={url}", *options, local, url), local

    return start


def sync(tree):
    ran = run_ckptfs("sync", tree.path)
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("form", ["files", "tar"])
def test_hf_trainer(node, store, form):
    tree, local = node(store, f"--upload-format={form}")
    first = hf_trainer(tree / "run", save_total_limit=2)
    first.train()
    sync(tree)
    # It keeps the best and the last.
    assert names(local / "run") == {"checkpoint-6", "checkpoint-12"}

    tree, _ = node(store, f"--upload-format={form}")
    assert get_last_checkpoint(tree / "run") == str(tree / "run/checkpoint-12")
    assert_same(from_pretrained(tree / "run/@latest"), first.model.state_dict())
    second = hf_trainer(tree / "run", save_total_limit=2)
    second.train(resume_from_checkpoint=str(tree / "run/checkpoint-6"))
    assert_same(second.model.state_dict(), first.model.state_dict())
    assert_same(from_pretrained(tree / "run/@latest"), first.model.state_dict())


def test_hf_trainer_saves_through_an_outage(node, request):
    store = s3_store(request.getfixturevalue)
    tree, _ = node(store, "--allow-stale", "--timeout=1", "--refresh=0.1")
    names(tree.path)
    store.inject(Unavailable())
    trainer = hf_trainer(tree / "run", save_total_limit=2)
    trainer.train()
    store.inject(None)
    sync(tree)
    assert_same(from_pretrained(node(store)[0] / "run/@latest"), trainer.model.state_dict())


@pytest.mark.parametrize("save_last", [True, "link"])
def test_lightning(node, store, tmp_path, save_last):
    def saver(folder):
        return ModelCheckpoint(
            folder, monitor="wobble", mode="max", save_top_k=2, save_last=save_last
        )

    unbroken = fit_lightning(saver(tmp_path / "plain"))
    tree, _ = node(store)
    fit_lightning(saver(tree / "run"), epochs=2)
    sync(tree)

    tree, _ = node(store)
    again = saver(tree / "run")
    resume = tree / "run" / ("last.ckpt" if save_last is True else "@latest")
    assert_same(fit_lightning(again, resume=resume).state_dict(), unbroken.state_dict())
    assert_same(torch.load(again.last_model_path)["state_dict"], unbroken.state_dict())
    sync(tree)
    latest = torch.load(node(store)[0] / "run/@latest")
    assert_same(latest["state_dict"], unbroken.state_dict())


def test_torch_and_safetensors(node, store):
    tree, _ = node(store)
    for step in 1, 2:
        save(tree / f"torch/checkpoint-{step}.pth", {"model": weights(step)})
        save(tree / f"safe/step-{step}.safetensors", weights(step))
    sync(tree)

    tree, local = node(store)
    assert_same(torch.load(tree / "torch/@latest", mmap=True)["model"], weights(2))
    assert_same(load(tree / "safe/@latest"), weights(2))
    assert names(local) == set()
    save(tree / "torch/checkpoint-3.pth", {"model": weights(3)})
    assert_view(tree / "torch/@fp32/latest", weights(3))


def test_deepspeed(node, request, tmp_path):
    stores = {"s3": s3_store(request.getfixturevalue), "hdfs": hdfs_store(request.getfixturevalue)}

    def run_on_new_nodes(job):
        trees = [node(store)[0] for store in stores.values()]
        for name, tree in zip(stores, trees, strict=True):
            (tmp_path / name / job).mkdir(parents=True)
            (tmp_path / name / job / "run").symlink_to(tree.path)
        run_jobs(tmp_path, *(f"{name}/{job}" for name in stores))
        return trees

    for tree in run_on_new_nodes("stage3-subgroups"):
        sync(tree)
    for name, tree in zip(stores, run_on_new_nodes("zero_resume"), strict=True):
        assert (tree / "latest").read_text() == os.readlink(tree / "@latest") == "global_step2"
        resumed = torch.load(tmp_path / name / "zero_resume/answer.pt")
        assert_same(resumed, torch.load(tmp_path / name / "stage3-subgroups/answer.pt"))
