"""Checkpoints of several files that lie side by side: EMAs, ranks and parts."""

import os

import pytest
import torch

from support.layouts import bare, lay_out, other, outcome
from support.runs import (
    assert_view,
    assert_view_fails,
    weights,
)
from support.tensors import mean


def test_ema_beside_the_model(mount, source):
    lay_out(source / "one", bare("model_1.pt", "ema_0.99_1.pt"))
    lay_out(source / "two", bare("model_1.pt", "ema_0.99_1.pt", "ema_0.999_1.pt"))
    lay_out(source / "E", bare("1_G.pt", "1_E.pt"))
    lay_out(source / "encoder", {"1_G.pt": weights(0), "1_E.pt": other(1)})
    lay_out(source / "unnumbered", bare("model.pt", "model_ema.pt"))
    lay_out(source / "inside", bare("1/model.pt", "1/ema-0.9.pt", "1/ema-0.5.pt"))
    tree = mount(source)
    for run in "one", "E", "unnumbered":
        assert_view(tree / run / "fp32/latest/ema", weights(1))
    assert_view_fails(tree, "inside/fp32/1/ema", "ema-0.5.pt, ema-0.9.pt", "--ema-key")
    assert_view_fails(tree, "two/fp32/1/ema", "ema_0.99_1.pt", "ema_0.999_1.pt")
    assert not (tree / "encoder/fp32/1/ema").exists()


def test_no_view_passes_a_slice_off_as_the_model(mount, source):
    lay_out(source / "files", bare("m_1.rank_0.pt", "m_1.rank_1.pt", "m_2.rank_0.pt"))
    lay_out(source / "folder", bare("step_2/model-rank0.pt", "step_2/model-rank1.pt"))
    lay_out(source / "final", bare("final.rank_0.pt", "final.rank_1.pt"))
    lay_out(source / "networks", bare("1/controlnet/model.pt", "1/unet/model.pt"))
    tree = mount(source)
    assert_view_fails(tree, "final/fp32/latest", "final.rank_0.pt: is one rank's")
    assert_view_fails(tree, "networks/fp32/1", "(controlnet/model.pt, unet/model.pt)")
    assert outcome(tree / "files/latest") == "m_2.rank_0.pt"
    assert_view_fails(tree, "files/fp32/2", "m_2.rank_0.pt: is one rank's")
    assert_view_fails(tree, "folder/fp32/2", "step_2: no view")


PARTS = {
    "labelled": ("m_{step}_part{n}.pt", 1),
    "shard first": ("hf_model_000{n}_{step}.pt", 1),
    "shard last": ("weights-{step}-{n}.safetensors", 0),
    "counted": ("ckpt_{step}-0000{n}-of-00003.safetensors", 1),
    "in a folder": ("step_{step}/shard_{n}.pt", 0),
    "ranks in a folder": ("step_{step}/model-rank{n}.pt", 0),
}


def layer(step, n):
    return other(10 * step + n, f"layer{n}")


def all_layers(step):
    return layer(step, 0) | layer(step, 1) | layer(step, 2)


@pytest.mark.parametrize("present", [[0], [0, 1], [0, 2]], ids=str)
def test_files_that_each_hold_a_part_are_merged(mount, source, subtests, present):
    for title, (name, first) in PARTS.items():
        saved = [(step, n) for step in (1, 2) for n in range(3)] + [(3, n) for n in present]
        files = {name.format(step=step, n=first + n): layer(step, n) for step, n in saved}
        lay_out(source / title, files)
    tree = mount(source)
    for title, (name, first) in PARTS.items():
        with subtests.test(title):
            run = tree / title
            assert outcome(run / "latest") == name.format(step=2, n=first).split("/")[0]
            assert_view(run / "fp32/latest", all_layers(2))
            assert_view(run / "avg/all", mean([all_layers(1), all_layers(2)]))
            assert not os.path.exists(run / "fp32/3/model.safetensors")


def test_parts_are_merged_only_where_that_is_certain(mount, source):
    def pair(title, first, second, last=1):
        lay_out(source / title, {"step_1_rank0.pt": first, f"step_1_rank{last}.pt": second})

    pair("wrapped", {"model": layer(1, 0), "ema": layer(5, 0), "step": 1}, {"model": layer(1, 1)})
    pair("shared", layer(1, 0) | layer(1, 1), layer(1, 1))
    pair("keys", {"model": layer(1, 0)}, {"net": layer(1, 1)})
    pair("gap", layer(1, 0), layer(1, 2), last=2)
    tree = mount(source)
    assert_view(tree / "wrapped/fp32/1", layer(1, 0) | layer(1, 1))
    assert torch.load(tree / "wrapped/fp32/1/checkpoint.pt").keys() == {"model", "step"}
    assert_view_fails(tree, "wrapped/fp32/1/ema", "only a part of the EMA")
    assert_view_fails(tree, "shared/fp32/1", "'layer1.weight' is in several")
    assert_view_fails(tree, "keys/fp32/1", "under another key")
    assert_view_fails(tree, "gap/fp32/1", "gap/step_1_rank0.pt: is one rank's")
