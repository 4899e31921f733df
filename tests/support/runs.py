"""Writing small runs, and looking at what a mount makes of them."""

import contextlib
import errno
import json
import os

import pytest
import torch
from safetensors.torch import save_file

from support.mount import wait_until
from support.tensors import adam, assert_same, load

MB = 1_000_000
VIRTUAL = {"latest", "fp32", "weights", "avg"}


def weights(seed, dtype=torch.float32):
    """A small state dict. The sizes are odd, so that vector kernels have a remainder."""
    generator = torch.Generator().manual_seed(seed)
    shapes = {"body.weight": (37, 19), "body.bias": (37,), "head.weight": (3, 37)}
    floats = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    return {**{name: t.to(dtype) for name, t in floats.items()}, "norm.count": torch.tensor(seed)}


def large_weights(seed, size):
    """About `size` bytes of float32, in 16 tensors."""
    generator = torch.Generator().manual_seed(seed)
    shape = (size // (16 * 4 * 1001), 1001)
    return {f"layer.{n}.weight": torch.randn(shape, generator=generator) for n in range(16)}


def size_of(state):
    return sum(tensor.nbytes for tensor in state.values())


def write(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def save(path, state):
    """With safetensors or with torch, by the suffix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".safetensors":
        save_file(state, path, {"format": "pt"})
    else:
        torch.save(state, path)
    return path


def save_files(run, steps, name="checkpoint-{}.pth"):
    """Torch files whose weights are weights(step)."""
    for step in steps:
        state = weights(step)
        save(run / name.format(step), {"model": state, "optimizer": adam(state), "epoch": step})


def save_folder(folder, state):
    save(folder / "model.safetensors", state)
    save(folder / "optimizer.pt", adam(state))
    return folder


def save_checkpoint(run, step):
    """As HF Trainer does, with weights(step)."""
    folder = save_folder(run / f"checkpoint-{step}", weights(step))
    write(folder / "trainer_state.json", json.dumps({"global_step": step}))
    return folder


def cut(path, size=None):
    """Leave `size` bytes, or half, as an interrupted writer would."""
    os.truncate(path, path.stat().st_size // 2 if size is None else size)


def set_time(path, seconds):
    for each in [path, *path.rglob("*")]:
        os.utime(each, (seconds, seconds))


def names(folder):
    return set(os.listdir(folder))


def index(run):
    return json.loads((run / "@index.json").read_text())


def assert_view(folder, want):
    assert_same(load(folder / "model.safetensors"), want)


def assert_absent(path):
    with pytest.raises(FileNotFoundError):
        os.lstat(path)


@contextlib.contextmanager
def raises_errno(*codes):
    with pytest.raises(OSError) as raised:
        yield
    assert raised.value.errno in codes, raised.value


def assert_logged(mount, *words):
    with contextlib.suppress(TimeoutError):
        wait_until(lambda: all(word in mount.log() for word in words), 2)
    for word in words:
        assert word in mount.log()


def assert_view_fails(mount, view, *words):
    """Reading the view is an error, not an absence, and the log holds these words."""
    with raises_errno(errno.EIO):
        (mount / view / "model.safetensors").read_bytes()
    assert_logged(mount, *words)
