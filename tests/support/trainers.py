"""Tiny models, and real trainers that are set up to train them."""

import lightning
import torch
import transformers
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from torch.utils.data import DataLoader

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


def hf_trainer(output, greater_is_better=True, **more):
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
        **more,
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


def small_network():
    return torch.nn.Sequential(
        torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 1)
    )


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


def fit_lightning(saver, epochs=4, resume=None):
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    torch.manual_seed(0)
    batches, model = DataLoader(torch.randn(16, 4), batch_size=8), Regressor(learning_rate=0.1)
    trainer.fit(model, batches, batches, ckpt_path=resume)
    return model
