"""timm, sentence-transformers and diffusers give the outputs of the mean that torch makes."""

import argparse
import copy
from collections.abc import Callable, Iterator
from pathlib import Path

import diffusers
import timm
import torch
from sentence_transformers import SentenceTransformer, models
from timm.utils import CheckpointSaver, ModelEmaV3

from support.mount import Mount
from support.tensors import Weights, mean

type Mounter = Callable[..., Mount]
type Copier = Callable[[Path], Iterator[Path]]


def nudge(model: torch.nn.Module, seed: int) -> Weights:
    """Move the weights, as some steps of training would, and return a copy of them."""
    torch.manual_seed(seed)
    with torch.no_grad():
        for tensor in model.parameters():
            tensor.add_(torch.randn_like(tensor) * 0.003)
    return copy.deepcopy(model.state_dict())


@torch.no_grad()
def test_timm(mount: Mounter, run: Path, and_copy: Copier) -> None:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    ema, optimizer = ModelEmaV3(model, decay=0.5), torch.optim.SGD(model.parameters())
    run.mkdir(parents=True)
    args = argparse.Namespace(model="resnet18", eval_metric="top1")
    saver = CheckpointSaver(model, optimizer, args, ema, checkpoint_dir=str(run))
    states, emas = [], []
    for epoch in range(3):
        states.append(nudge(model, epoch))
        ema.update(model)
        emas.append(copy.deepcopy(ema.module.state_dict()))
        saver.save_checkpoint(epoch, metric=70.0 + epoch)

    images, view = torch.randn(2, 3, 64, 64), mount() / "run/avg/best-3"
    # timm prefers the file's EMA unless it is told not to.
    for folder, use_ema, inputs in (view / "ema", True, emas), (view, False, states):
        model.load_state_dict(mean(inputs))
        for path in and_copy(folder):
            loaded = timm.create_model("resnet18").eval()
            timm.models.load_checkpoint(loaded, str(path / "checkpoint.pt"), use_ema=use_ema)
            assert torch.equal(loaded(images), model(images))


def test_sentence_transformers(mount: Mounter, run: Path, and_copy: Copier) -> None:
    body, _, normalize = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    modules = [body, models.Pooling(384, "cls"), models.Dense(384, 64), normalize]
    model = SentenceTransformer(modules=modules)
    states = []
    for step in 100, 200:
        states.append(nudge(model, step))
        model.save(str(run / f"checkpoint-{step}"), create_model_card=False)

    model.load_state_dict(mean(states))
    texts = ["A view is computed as it is read.", "Nothing is staged."]
    want = model.encode(texts, convert_to_tensor=True)
    assert want.shape == (2, 64)
    for path in and_copy(mount() / "run/avg/last-2"):
        got = SentenceTransformer(str(path)).encode(texts, convert_to_tensor=True)
        torch.testing.assert_close(got, want, rtol=0, atol=1e-6)


@torch.no_grad()
def test_diffusers_pipeline(mount: Mounter, run: Path, and_copy: Copier) -> None:
    torch.manual_seed(0)
    unet = diffusers.UNet2DModel(sample_size=16, block_out_channels=(32, 32, 32, 32))
    pipeline = diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())
    ema = diffusers.training_utils.EMAModel(
        unet.parameters(), decay=0.5, model_cls=type(unet), model_config=unet.config
    )
    states, emas = [], []
    for step in 1, 2, 3:
        states.append(nudge(unet, step))
        ema.step(unet.parameters())
        emas.append(dict(zip(states[-1], copy.deepcopy(ema.shadow_params), strict=True)))
        pipeline.save_pretrained(run / f"checkpoint-{step}")
        ema.save_pretrained(run / f"checkpoint-{step}/unet_ema")

    noise, view = torch.randn(1, 3, 16, 16), mount() / "run/avg/all"
    for folder, inputs in (view, states), (view / "ema", emas):
        unet.load_state_dict(mean(inputs))
        want = unet.eval()(noise, 10).sample
        for path in and_copy(folder):
            whole = diffusers.DDPMPipeline.from_pretrained(path)
            for loaded in whole.unet, diffusers.UNet2DModel.from_pretrained(path):
                torch.testing.assert_close(loaded(noise, 10).sample, want, rtol=0, atol=1e-5)
