"""Real trainers write a run, and the real loaders read it through a mount."""

import os

import accelerate
import lightning
import pytest
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from torch.utils.data import DataLoader

from harness.files import into_tar
from harness.tensors import assert_same, cast, load, mean
from runs import assert_absent, index

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

# What each of four validations scores. Its name says nothing of a direction, so only what the
# trainer recorded can tell that the second is the highest and the third the lowest.
WOBBLE = [0.5, 0.9, 0.1, 0.7]


def tiny_gpt2():
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)


def from_pretrained(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(report.values()), report
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def hf_trainer(output, greater_is_better=True):
    transformers.set_seed(0)
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (8, 8))]
    scores = iter(WOBBLE)
    words = Tokenizer(WordLevel({"?": 0, "hello": 1}, unk_token="?"))
    arguments = transformers.TrainingArguments(
        output,
        max_steps=12,
        save_steps=3,
        eval_steps=3,
        eval_strategy="steps",
        learning_rate=0.01,
        metric_for_best_model="wobble",
        greater_is_better=greater_is_better,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    return transformers.Trainer(
        tiny_gpt2(),
        arguments,
        train_dataset=rows,
        eval_dataset=rows,
        data_collator=transformers.default_data_collator,
        processing_class=transformers.PreTrainedTokenizerFast(tokenizer_object=words),
        compute_metrics=lambda _: {"wobble": next(scores)},
    )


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


def small_network():
    return torch.nn.Sequential(
        torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 1)
    )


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


class Regressor(lightning.LightningModule):
    def __init__(self, learning_rate):
        super().__init__()
        self.save_hyperparameters()
        self.network = small_network()

    def training_step(self, batch):
        return self.network(batch).square().mean()

    def validation_step(self, batch):
        self.log("wobble", WOBBLE[self.current_epoch])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.learning_rate)


@pytest.mark.parametrize("with_yaml", [False, True])
@pytest.mark.parametrize("mode", ["min", "max"])
def test_lightning(mount_anywhere, run, mode, with_yaml):
    saver = ModelCheckpoint(run, monitor="wobble", mode=mode, save_top_k=2, save_last=True)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=4,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    batches = DataLoader(torch.randn(16, 4), batch_size=8)
    trainer.fit(Regressor(learning_rate=0.1), batches, batches)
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
