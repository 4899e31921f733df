"""Nothing in a view stays as the newest input had it, and nothing is dropped without a word."""

import argparse
import json

import numpy as np
import torch
from torch import nn

from support.commands import report, text
from support.runs import assert_logged, assert_view, assert_view_fails, save, weights
from support.tensors import adam, assert_same, cast, load, mean


def other_weights(view):
    described = json.loads((view / "view.json").read_text())["other_weights"]
    return {each["key"]: each["in_checkpoint"] for each in described}


def test_every_set_in_the_checkpoint_goes_through_the_arithmetic(mount, run):
    for step in 1, 2:
        state = {
            "state_dict": weights(step),
            "state_dict_ema": weights(step + 10),
            "generator": {"0.weight": torch.full((2,), float(step))},
            "callbacks": {"EMA": {"shadow_params": [torch.full((2,), 2.0 * step)]}},
            "center": nn.Parameter(torch.full((2,), 4.0 * step)),
            "args": argparse.Namespace(class_weights=torch.tensor([0.1, step])),
            "history": torch.ones(step),
            "optimizer": adam(weights(step)),
        }
        save(run / f"step_{step}.pt", state)
    tree = mount(run)
    got = torch.load(tree / "avg/all/bf16/checkpoint.pt", weights_only=False)
    assert_same(got["state_dict_ema"], cast(mean([weights(11), weights(12)]), torch.bfloat16))
    assert got["generator"]["0.weight"].tolist() == [1.5, 1.5]
    assert got["callbacks"]["EMA"]["shadow_params"][0].tolist() == [3, 3]
    assert got["center"].tolist() == [6, 6]
    assert torch.equal(got["args"].class_weights, state["args"].class_weights)
    assert got["history"].tolist() == [1, 1]
    keys = ["", "state_dict_ema", "generator", "callbacks.EMA.shadow_params"]
    assert other_weights(tree / "avg/all") == dict.fromkeys(keys, True)
    assert "'generator', which only checkpoint.pt has" in text("explain", tree / "avg/all")

    got = torch.load(tree / "avg/all/ema/checkpoint.pt", weights_only=False)
    for key in "state_dict", "state_dict_ema":
        assert_same(got[key], mean([weights(11), weights(12)]))
    assert other_weights(tree / "avg/all/ema")["state_dict"] is False


def test_a_set_that_cannot_go_through_it_is_left_out(mount, run):
    for step in 1, 2:
        state = {
            "model": weights(step),
            "grown": {"head.weight": torch.ones(step)},
            "renamed": {f"head{step}.weight": torch.ones(2)},
            "module": nn.Linear(2, step),
            "arrays": {"head.weight": np.ones(2)},
            "epoch": step,
        }
        save(run / f"step_{step}.pt", state | ({"late": weights(5)} if step == 2 else {}))
    tree = mount(run)
    assert list(torch.load(tree / "avg/all/checkpoint.pt", weights_only=True)) == ["model", "epoch"]
    left = ["grown", "renamed", "module", "arrays", "late"]
    assert other_weights(tree / "avg/all") == dict.fromkeys(left, False)
    assert "'late', which are left out" in text("explain", tree / "avg/all")
    as_stored = torch.load(tree / "weights/2/checkpoint.pt", weights_only=False)
    assert torch.equal(as_stored["module"].weight, state["module"].weight)


def test_a_numpy_array_among_the_weights_is_an_error(mount, run):
    save(run / "step_1.pt", {"model": {**weights(1), "stats.mean": np.ones(3)}})
    save(run / "step_2.pt", {"model": {**weights(1), "stats": {"mean": np.ones(3)}}})
    torch.save({**weights(1), "scale": np.ones(3)}, run / "step_3.pt", pickle_protocol=5)
    save(run / "step_4.pt", {"model": weights(1), "numpy_rng": np.random.get_state()})
    tree = mount(run)
    for step, name in {1: "stats.mean", 2: "stats.mean", 3: "scale"}.items():
        assert_view_fails(tree, f"fp32/{step}", f"step_{step}.pt: '{name}' is a numpy array")
    assert_view(tree / "fp32/4", weights(1))


def test_the_parts_of_one_network_are_joined_but_rivals_are_not(mount, run):
    save(run / "step_1.pt", {"model": {"projector": weights(1), "backbone": weights(2)}})
    save(run / "step_2.pt", {"model": {"student": weights(1), "teacher": weights(2)}})
    tree = mount(run)
    parts = {"projector": weights(1), "backbone": weights(2)}
    assert_view(tree / "fp32/1", {f"{p}.{n}": t for p in parts for n, t in parts[p].items()})
    assert_view_fails(tree, "fp32/2", "'model.student', 'model.teacher'")


def test_a_part_may_be_a_learned_number_or_have_parts(mount, run):
    scale = {"logit_scale": torch.tensor(2.5)}
    save(run / "step_1.pt", {"model": {"text": weights(1)} | scale})
    save(run / "step_2.pt", {"model": {"text": weights(1), "clip": {"head": scale}, "width": 8}})
    save(run / "step_3.pt", {"model": {"text": weights(1), "extractor": scale}})
    tree = mount(run)
    part = {f"text.{name}": tensor for name, tensor in weights(1).items()}
    assert_view(tree / "fp32/1", part | scale)
    assert_view(tree / "fp32/2", part | {"clip.head.logit_scale": scale["logit_scale"]})
    assert_view(tree / "fp32/3", part | {"extractor.logit_scale": scale["logit_scale"]})


def test_the_input_that_brings_nan_is_named(mount, run):
    for step in 1, 2, 3:
        state = weights(step)
        state["body.weight"][20, 7] = {1: torch.inf, 2: torch.nan, 3: 0}[step]
        save(run / f"step_{step}.pt", state)
    tree = mount(run)
    assert load(tree / "avg/all/bf16/model.safetensors")["body.weight"].isnan().sum() == 1
    words = "step_2.pt brings NaN into the mean of 'body.weight'"
    assert_logged(tree, words)
    (warning,) = report("explain", tree / "avg/all/bf16")["warnings"]
    assert words in warning
    assert words in text("explain", tree / "avg/all/bf16/model.safetensors")
    load(tree / "avg/1+3/model.safetensors")
    assert report("explain", tree / "avg/1+3")["warnings"] == []
