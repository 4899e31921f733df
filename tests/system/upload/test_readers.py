"""Uploading a checkpoint and freeing its local copy never disturb those who read it."""

import contextlib
import os
from pathlib import Path

import pytest
import safetensors.torch

from support.mount import run_ckptfs, wait_until
from support.runs import MB, large_weights, names, save
from support.tensors import assert_same


def mount_uploading(store, source, *options):
    url = f"{store.files.url()}/"
    return store.mount("--writable", f"--upload={url}", *options, source, url)


def sync(tree):
    done = run_ckptfs("sync", tree.path)
    assert done.returncode == 0, done.stderr


def open_files(tree):
    found = []
    for link in Path(f"/proc/{tree.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.append(link.readlink().name)
    return found


@pytest.mark.parametrize("form", ["files", "tar"])
def test_an_open_view_outlasts_the_local_copies_of_its_inputs(store, source, form):
    tree = mount_uploading(store, source, f"--upload-format={form}", "--keep-local=1")
    inputs = [large_weights(step, MB) for step in (1, 2)]
    save(tree / "run/checkpoint-1/model.safetensors", inputs[0])
    with (tree / "run/@fp32/1/model.safetensors").open("rb", buffering=0) as view:
        save(tree / "run/checkpoint-2/model.safetensors", inputs[1])
        sync(tree)
        assert names(source / "run") == {"checkpoint-2"}
        # The disk space is given back, though the view is open.
        wait_until(lambda: "model.safetensors (deleted)" not in open_files(tree), 30)
        assert_same(safetensors.torch.load(view.read()), inputs[0])


def test_an_upload_does_not_change_the_version_of_a_view(store, source):
    tree = mount_uploading(store, source)
    state = large_weights(1, MB)
    save(tree / "run/checkpoint-1/model.safetensors", state)
    path = tree / "run/@fp32/1/model.safetensors"
    with path.open("rb", buffering=0) as view:
        sync(tree)
        assert_same(safetensors.torch.load(view.read()), state)
        with path.open("rb") as again:
            assert os.fstat(again.fileno()).st_ino == os.fstat(view.fileno()).st_ino
