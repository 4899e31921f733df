"""Which tensors a view takes: ema/, bf16/, fp16/, trainable/, unwrapped/ and the key options."""

import itertools

import pytest
import torch

from support.runs import assert_absent, assert_view, assert_view_fails, save, save_files, weights
from support.tensors import adam, cast, mean


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


@pytest.mark.parametrize("key", ["state_dict", "model", "module", "net", "model_state_dict"])
def test_weights_are_found_under_the_usual_keys(mount, run, key):
    save(run / "step_1.pt", {"optimizer": adam(weights(1)), key: weights(1), "epoch": 1})
    assert_view(mount(run) / "weights/latest", weights(1))


def test_ambiguous_weights_need_a_key(mount, run):
    save(run / "step_1.pt", {"generator": weights(1), "critic": weights(2)})
    assert_view_fails(mount(run), "fp32/1", "generator", "critic", "--weights-key")
    assert_view(mount("--weights-key=critic", run) / "fp32/1", weights(2))


def test_keys_are_dotted_paths_and_numbers_index_lists(mount, run):
    save(run / "step_1.pt", {"a": {"b": weights(1)}, "ema": {"emas": [weights(2), weights(3)]}})
    tree = mount("--weights-key=a.b", "--ema-key=ema.emas.1", run)
    assert_view(tree / "fp32/1", weights(1))
    assert_view(tree / "fp32/1/ema", weights(3))


def test_key_that_leads_nowhere_is_an_error(mount, run):
    save_files(run, [1])
    assert_view_fails(mount("--weights-key=student", run), "fp32/1", "student")


def test_keys_may_name_a_file_in_a_folder(mount, run):
    save(run / "step_1/model.safetensors", weights(1))
    save(run / "step_1/extra.pt", {"teacher": weights(2), "shadow": weights(3)})
    tree = mount("--weights-key=extra.pt:teacher", "--ema-key=extra.pt:shadow", run)
    assert_view(tree / "fp32/1", weights(2))
    assert_view(tree / "fp32/1/ema", weights(3))


def test_ema_in_a_side_file(mount_anywhere, run):
    save(run / "step_1/model.safetensors", weights(1))
    save(run / "step_1/state.pth", {"model_ema": weights(2), "epoch": 1})
    assert_view(mount_anywhere(run) / "fp32/latest/ema", weights(2))


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_narrowing_rounds_to_nearest_even(mount, run, name, dtype):
    ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11]
    edges = torch.tensor([*ties, 65520, 3.4e38, 2**-25, 3 * 2**-25, -0.0, torch.inf, torch.nan])
    state = {**weights(1), "edges": edges}
    save(run / "step_1.pt", state)
    assert_view(mount(run) / "fp32/1" / name, cast(state, dtype))


def test_trainable_patterns_add_up_and_are_anchored(mount, run):
    save_files(run, [1])
    tree = mount(r"--trainable=head\.", "--trainable=body.b", "--trainable=weight", run)
    want = {name: weights(1)[name] for name in ("head.weight", "body.bias")}
    assert_view(tree / "weights/1/trainable", want)


def test_unwrapped_drops_only_wrappers(mount, run):
    plain = {
        "module.a": "a",
        "_forward_module.b": "b",
        "module._orig_mod.c._orig_mod.d": "c.d",
        "submodule.e": "submodule.e",
        "f.module.g": "f.module.g",
    }
    state = {name: torch.rand(3) for name in plain}
    save(run / "step_1.pt", state)
    assert_view(mount(run) / "fp32/1/unwrapped", {plain[name]: state[name] for name in state})


def test_two_spellings_are_an_error_unless_unwrapped(mount, run):
    save(run / "step_1.pt", weights(1))
    save(run / "step_2.pt", prefixed("_orig_mod.", weights(2)))
    tree = mount(run)
    assert_view_fails(tree, "avg/last-2", "_orig_mod.")
    assert_view(tree / "avg/last-2/unwrapped", mean([weights(1), weights(2)]))


def test_refinements_combine_in_any_order(mount, run):
    for step in 1, 2:
        state = {"model": weights(step), "model_ema": weights(step + 10)}
        save(run / f"step_{step}.pt", {key: prefixed("module.", state[key]) for key in state})
    view = mount(r"--trainable=module\.head", run) / "avg/last-2"
    want = {"head.weight": mean([weights(11), weights(12)])["head.weight"].bfloat16()}
    for order in itertools.permutations(["ema", "bf16", "trainable", "unwrapped"]):
        assert_view(view.joinpath(*order), want)


def test_refinement_with_nothing_to_give_is_absent(mount, run):
    save_files(run, [1])
    view = mount(run) / "fp32/1"
    for name in "ema", "trainable", "bf16/fp16", "bf16/bf16":
        assert_absent(view / name)
    assert_absent(mount("--trainable=nothing", run) / "fp32/1/trainable")
