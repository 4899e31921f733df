"""linear/, decay-D/ and weights that the path gives."""

import json

import torch
from safetensors.torch import load_file

from support.runs import assert_absent, assert_view, save, save_files, weights, write


def weighted(shares):
    """The mean of weights(step), for each step and its share in ascending order."""
    result = weights(max(shares))
    for name, tensor in result.items():
        if tensor.is_floating_point():
            total = sum(weights(step)[name].double() * share for step, share in shares.items())
            result[name] = (total / sum(shares.values())).float()
    return result


def test_weights_follow_the_name(mount, run):
    save_files(run, [1, 2, 3])
    tree = mount(run)
    for name, shares in {
        "all": {1: 1, 2: 1, 3: 1},
        "all/linear": {1: 1, 2: 2, 3: 3},
        "last-2/linear": {2: 1, 3: 2},
        "all/decay-0.5": {1: 0.25, 2: 0.5, 3: 1},
        "all/decay-0.9": {1: 0.9**2, 2: 0.9, 3: 1},
        "1x0.3+3x0.7": {1: 0.3, 3: 0.7},
        "3x0.3+checkpoint-1.pthx2": {1: 2, 3: 0.3},
    }.items():
        assert_view(tree / "avg" / name, weighted(shares))
    inputs = json.loads((tree / "avg/all/linear/view.json").read_text())["inputs"]
    assert [each["weight"] for each in inputs] == [1, 2, 3]


def test_weights_that_mean_nothing_are_absent(mount, run):
    save_files(run, [1, 2])
    tree = mount(run)
    for name in ["decay-0", "decay-1", "decay-1.5", "decay-", "decay-nan", "linear/decay-0.5"]:
        assert_absent(tree / "avg/all" / name)
    for name in ["1x0+2x0", "1x1+2", "1x-1+2x2", "1x1+1x2", "1x1+9x1", "1x1+2x2/linear"]:
        assert_absent(tree / "avg" / name)
    assert_absent(tree / "fp32/1/linear")


def test_mean_of_adapters_is_exact_with_weights(mount, run):
    a, b = "base_model.model.q.lora_A.weight", "base_model.model.q.lora_B.weight"
    generator = torch.Generator().manual_seed(0)
    want = torch.zeros(5, 7)
    for step, share in {1: 0.25, 2: 0.75}.items():
        state = {
            a: torch.randn(2, 7, generator=generator),
            b: torch.randn(5, 2, generator=generator),
        }
        save(run / f"checkpoint-{step}/adapter_model.safetensors", state)
        settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "target_modules": ["q"]}
        write(run / f"checkpoint-{step}/adapter_config.json", json.dumps(settings))
        want += share * 3 * state[b] @ state[a]
    view = mount(run) / "avg/1x1+2x3"
    got = load_file(view / "adapter_model.safetensors")
    settings = json.loads((view / "adapter_config.json").read_text())
    torch.testing.assert_close(settings["lora_alpha"] / settings["r"] * got[b] @ got[a], want)
