"""Real trainers write a run, and the real loaders read it through a mount."""

import os

import accelerate
import pytest
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint

from support.files import into_tar
from support.runs import assert_absent, index
from support.tensors import assert_same, cast, load, mean
from support.trainers import (
    Regressor,
    fit_lightning,
    from_pretrained,
    hf_trainer,
    small_network,
    tiny_gpt2,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.mark.parametrize(("greater_is_better", "top"), [(True, [6, 12]), (False, [3, 9])])
def test_hf_trainer(mount_anywhere, run, greater_is_better, top):
    trainer = hf_trainer(run, greater_is_better)
    trainer.train()
    best = os.path.basename(trainer.state.best_model_checkpoint)
    tree = mount_anywhere(run)

    assert os.readlink(tree / "best") == best
    assert index(tree.path)["metric"]["direction"] == ("max" if greater_is_better else "min")
    assert_same(from_pretrained(tree / "latest"), trainer.model.state_dict())
    assert_same(from_pretrained(tree / "fp32/best"), from_pretrained(run / best))
    average = mean([from_pretrained(run / f"checkpoint-{step}") for step in top])
    assert_same(from_pretrained(tree / "avg/best-2"), average)
    assert_same(from_pretrained(tree / "avg/best-2/bf16"), cast(average, torch.bfloat16))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tree / "avg/best-2")
    assert tokenizer.convert_tokens_to_ids("hello") == 1
    assert_absent(tree / "avg/best-2/optimizer.pt")


def test_hf_trainer_resumes_from_a_tar(mount_anywhere, run, tmp_path):
    first = hf_trainer(run)
    first.train()
    into_tar(run / "checkpoint-9")
    second = hf_trainer(tmp_path / "second")
    second.train(resume_from_checkpoint=str(mount_anywhere(run) / "checkpoint-9"))
    assert_same(second.model.state_dict(), first.model.state_dict())


def test_average_of_bf16_models_is_not_rounded_back(mount, run):
    for step in 1, 2:
        tiny_gpt2().bfloat16().save_pretrained(run / f"checkpoint-{step}")
    inputs = [from_pretrained(run / f"checkpoint-{step}") for step in (1, 2)]
    assert_same(from_pretrained(mount(run) / "avg/all"), mean(inputs))


def test_accelerate(mount_anywhere, source):
    project = accelerate.utils.ProjectConfiguration(source, automatic_checkpoint_naming=True)
    accelerator = accelerate.Accelerator(cpu=True, project_config=project)
    model = small_network()
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), 0.1))
    states = []
    for _ in range(3):
        accelerator.backward(model(torch.randn(16, 4)).square().mean())
        optimizer.step()
        states.append(load(accelerator.save_state() / "model.safetensors"))
    run = mount_anywhere(source) / "checkpoints"

    for name, want in {"latest": states[-1], "avg/last-3": mean(states)}.items():
        loaded = accelerate.load_checkpoint_and_dispatch(small_network(), str(run / name))
        assert_same(loaded.state_dict(), want)
    accelerator.load_state(str(run / "checkpoint_0"))
    assert_same(model.state_dict(), states[0])


@pytest.mark.parametrize("with_yaml", [False, True])
@pytest.mark.parametrize("mode", ["min", "max"])
def test_lightning(mount_anywhere, run, mode, with_yaml):
    saver = ModelCheckpoint(run, monitor="wobble", mode=mode, save_top_k=2, save_last=True)
    fit_lightning(saver)
    if with_yaml:
        saver.to_yaml()
    tree = mount_anywhere(run)

    assert os.readlink(tree / "best") == os.path.basename(saver.best_model_path)
    last = torch.load(saver.last_model_path)["state_dict"]
    assert_same(Regressor.load_from_checkpoint(tree / "latest").state_dict(), last)
    averaged = Regressor.load_from_checkpoint(tree / "avg/best-2/checkpoint.pt")
    assert averaged.hparams.learning_rate == 0.1
    top = [torch.load(path)["state_dict"] for path in sorted(saver.best_k_models)]
    assert_same(averaged.state_dict(), mean(top))
