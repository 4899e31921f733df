"""PEFT, transformers and diffusers give the outputs of the mean of the merged models."""

import copy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import diffusers
import peft
import pytest
import torch
import transformers

from support.mount import Mount
from support.tensors import Weights, mean

type Mounter = Callable[..., Mount]
type Copier = Callable[[Path], Iterator[Path]]

TOKENS = torch.arange(1000, 1012).view(2, 6)
STEPS = 10, 20, 30
CAUSAL = transformers.AutoModelForCausalLM
CLASSIFIER = transformers.AutoModelForSequenceClassification


def nudge(model: torch.nn.Module, seed: int) -> None:
    torch.manual_seed(seed)
    with torch.no_grad():
        for tensor in model.parameters():
            if tensor.requires_grad:
                tensor.add_(torch.randn_like(tensor) * 0.01)


def assert_outputs(got: Any, want: Any) -> None:
    logits = [model.eval()(TOKENS).logits for model in (got, want)]
    torch.testing.assert_close(*logits, rtol=1e-4, atol=2e-4)


def train(model: Any, run: Path) -> Any:
    """Save the adapter at each step. Returns the mean of the models that PEFT merges."""
    states: list[Weights] = []
    for step in STEPS:
        nudge(model, step)
        model.save_pretrained(run / f"checkpoint-{step}")
        merged = copy.deepcopy(model).merge_and_unload()
        states.append(merged.state_dict())
    merged.load_state_dict(mean(states))
    return merged


SETTINGS: dict[str, dict[str, Any]] = {
    "plain": {},
    "rslora with patterns": {
        "use_rslora": True,
        "rank_pattern": {"c_fc": 2},
        "alpha_pattern": {"attn.c_proj": 3},
    },
    "dora": {"use_dora": True},
}


@pytest.mark.parametrize("kind", SETTINGS)
@torch.no_grad()
def test_causal_model(mount: Mounter, run: Path, and_copy: Copier, kind: str) -> None:
    """The base is found in the Hugging Face cache, by the name that the adapter records."""
    name = "distilbert/distilgpt2"
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", r=8, lora_alpha=32, target_modules="all-linear", **SETTINGS[kind]
    )
    want = train(peft.get_peft_model(CAUSAL.from_pretrained(name), config), run)
    transformers.AutoTokenizer.from_pretrained(name)
    view = mount() / "run/avg/last-3"
    for path in and_copy(view / "merged"):
        assert_outputs(CAUSAL.from_pretrained(path), want)
        assert transformers.AutoTokenizer.from_pretrained(path).encode("Hello") == [15496]
    if kind == "dora":
        with pytest.raises(OSError, match="Input/output error"):
            (view / "adapter_model.safetensors").read_bytes()
        return
    for path in and_copy(view):
        assert_outputs(peft.PeftModel.from_pretrained(CAUSAL.from_pretrained(name), path), want)
        assert_outputs(CAUSAL.from_pretrained(path), want)


@torch.no_grad()
def test_tied_embedding(mount: Mounter, run: Path, and_copy: Copier) -> None:
    """The published GPT-2 has no `transformer.` in its names. PEFT's merge would differ here."""
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=4, target_modules=["wte", "c_attn"])
    model = peft.get_peft_model(CAUSAL.from_pretrained("openai-community/gpt2"), config)
    nudge(model, 1)
    model.save_pretrained(run / "checkpoint-1")
    for path in and_copy(mount() / "run/fp32/latest/merged"):
        assert_outputs(CAUSAL.from_pretrained(path), model)


@pytest.mark.parametrize(
    "name", ["distilbert/distilbert-base-uncased", "google-bert/bert-base-uncased"]
)
@torch.no_grad()
def test_new_classifier(mount: Mounter, run: Path, and_copy: Copier, name: str) -> None:
    """The published BERT has gamma and beta. The loader is not told how many labels there are."""
    torch.manual_seed(0)
    config = peft.LoraConfig(
        task_type="SEQ_CLS", r=4, bias="all", target_modules=["q_lin", "v_lin", "query", "value"]
    )
    want = train(peft.get_peft_model(CLASSIFIER.from_pretrained(name, num_labels=5), config), run)
    for path in and_copy(mount() / "run/avg/all/merged"):
        assert_outputs(CLASSIFIER.from_pretrained(path), want)


@pytest.mark.parametrize("records_alpha", [True, False])
@torch.no_grad()
def test_diffusers(mount: Mounter, run: Path, and_copy: Copier, records_alpha: bool) -> None:
    torch.manual_seed(0)
    base = diffusers.UNet2DConditionModel(
        block_out_channels=(32, 32),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=16,
    ).eval()
    base.save_pretrained(run.parent / "unet")
    unet, states = copy.deepcopy(base), []
    alpha = 16 if records_alpha else 4
    config = peft.LoraConfig(r=4, lora_alpha=alpha, target_modules=["to_q", "to_v", "conv1"])
    unet.add_adapter(config)
    for step in STEPS:
        nudge(unet, step)
        diffusers.StableDiffusionPipeline.save_lora_weights(
            run / f"checkpoint-{step}",
            peft.get_peft_model_state_dict(unet),
            unet_lora_adapter_metadata=config.to_dict() if records_alpha else None,
        )
        fused = copy.deepcopy(unet)
        fused.fuse_lora()
        fused.unload_lora()
        states.append(fused.state_dict())

    inputs = torch.randn(1, 4, 8, 8), 10, torch.randn(1, 3, 16)
    fused.load_state_dict(mean(states))
    want = fused(*inputs).sample
    assert (want - base(*inputs).sample).abs().max() > 1e-2
    view = mount("--base=unet") / "run/avg/all"
    for path in and_copy(view):
        loaded = copy.deepcopy(base)
        loaded.load_lora_adapter(path, prefix="unet", use_safetensors=True)
        torch.testing.assert_close(loaded(*inputs).sample, want, rtol=0, atol=1e-4)
    for path in and_copy(view / "merged"):
        loaded = diffusers.UNet2DConditionModel.from_pretrained(path)
        torch.testing.assert_close(loaded(*inputs).sample, want, rtol=0, atol=1e-4)
