"""Pickled modules and plain pickles, against torch's own state_dict()."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from support.runs import MB, assert_view, assert_view_fails, cut, save, weights, write
from support.tensors import assert_same, cast, mean


def network(seed):
    torch.manual_seed(seed)
    shared = nn.Linear(4, 4)
    net = nn.ModuleDict(
        {
            "first": shared,
            "again": shared,
            "opt": nn.Linear(4, 2, bias=False),
            "norm": nn.BatchNorm1d(4),
            "lstm": nn.LSTM(4, 3),
            "scaler": nn.utils.spectral_norm(nn.Linear(3, 3)),
            "gains": nn.ParameterList([torch.randn(20_000)]),
        }
    )
    net.register_buffer("kept", torch.randn(3))
    net.register_buffer("scratch", torch.randn(3), persistent=False)
    net.register_module("nothing", None)
    net.plain = torch.randn(2)
    net["first"].bias.requires_grad = False
    return net


def states(steps):
    return [network(step).state_dict() for step in steps]


def dump(path, state, protocol=4):
    return write(path, pickle.dumps(state, protocol))


WRITERS = {
    "zip": torch.save,
    "legacy": lambda net, path: torch.save(net, path, _use_new_zipfile_serialization=False),
    "protocol-5": lambda net, path: torch.save(net, path, pickle_protocol=5),
    "plain-3": lambda net, path: dump(path, net, 3),
    "plain-5": lambda net, path: dump(path, net, 5),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_module_gives_its_state_dict_and_loads_as_the_mean(mount, run, writer):
    for step in 1, 2:
        WRITERS[writer](network(step), run / f"model-{step}.pt")
    tree = mount(run)
    want = mean(states([1, 2]))
    assert_view(tree / "weights/latest", network(2).state_dict())
    assert_view(tree / "avg/all", want)
    loaded, reference = torch.load(tree / "avg/all/checkpoint.pt", weights_only=False), network(2)
    reference.load_state_dict(want)
    assert_same(loaded.state_dict(), want)
    assert [(n, type(p), p.requires_grad) for n, p in loaded.named_parameters()] == [
        (n, type(p), p.requires_grad) for n, p in reference.named_parameters()
    ]
    assert loaded["lstm"]._flat_weights[0] is loaded["lstm"].weight_ih_l0
    assert torch.equal(loaded.scratch, reference.scratch)


def test_every_module_of_a_dict_is_averaged(mount, run):
    for step in 1, 2:
        net, averaged = network(step), torch.optim.swa_utils.AveragedModel(nn.Linear(2, 2))
        optimizer = torch.optim.SGD(net.parameters())
        others = {"critic": network(step + 10), "loss": nn.MSELoss(), "optimizer": optimizer}
        save(run / f"epoch_{step}.pth", {"model": net, "swa": averaged, **others})
    tree = mount("--trainable=first", run)
    loaded = torch.load(tree / "avg/all/checkpoint.pt", weights_only=False)
    assert loaded.keys() == {"model", "swa", "critic", "loss"}
    assert_same(loaded["model"].state_dict(), mean(states([1, 2])))
    assert_same(loaded["critic"].state_dict(), mean(states([11, 12])))
    # No module can be made of some of its tensors.
    part = torch.load(tree / "avg/all/trainable/checkpoint.pt")
    assert part.keys() == {"first.weight", "first.bias"}


def test_the_ema_of_a_wrapped_module_takes_its_place(mount, run):
    save(run / "epoch_1.pth", {"model": nn.DataParallel(network(1)), "ema": network(2)})
    view = mount(run) / "fp32/latest/ema"
    assert_view(view, network(2).state_dict())
    loaded = torch.load(view / "checkpoint.pt", weights_only=False)
    assert_same(loaded["model"].module.state_dict(), network(2).state_dict())


def test_the_only_module_is_the_model_as_in_ultralytics(mount, run):
    for epoch in 1, 2:
        save(
            run / f"epoch{epoch}.pt", {"model": None, "ema": network(epoch).half(), "epoch": epoch}
        )
    tree = mount(run)
    want = mean([cast(state, torch.half) for state in states([1, 2])])
    assert_view(tree / "avg/all", want)
    assert_same(
        torch.load(tree / "avg/all/checkpoint.pt", weights_only=False)["ema"].state_dict(), want
    )


class Persistent(nn.Linear):
    """As StyleGAN and EDM2 pickle a module: a call of a function on a dict with its state."""

    def __reduce__(self):
        return copy.copy, ({"type": "class", "class_name": "Linear", "state": self.__dict__},)


def snapshot(seed):
    torch.manual_seed(seed)
    return Persistent(3, 2)


def test_snapshots_of_two_ema_lengths_are_never_mixed(mount, run):
    for step in 8, 16:
        for length in 50, 100:
            name = f"network-snapshot-{step:07}-0.{length:03}.pkl"
            dump(run / name, {"ema": snapshot(step + length)})
    tree = mount(run)
    assert_view_fails(tree, "avg/all", "--pattern")
    tree = mount(r"--pattern=network-snapshot-(\d+)-0\.050\.pkl", run)
    assert_view(tree / "avg/all", mean([snapshot(seed).state_dict() for seed in (58, 66)]))


def test_stylegan_has_an_ema_and_a_choice_of_model(mount, run):
    nets = {"G": snapshot(1), "D": snapshot(2), "G_ema": snapshot(3), "augment_pipe": None}
    dump(run / "network-snapshot-000200.pkl", nets)
    tree = mount(run)
    assert_view_fails(tree, "fp32/latest", "'G', 'D', 'G_ema'", "--weights-key")
    assert_view(tree / "fp32/latest/ema", nets["G_ema"].state_dict())
    assert_view(mount("--weights-key=G", run) / "fp32/latest", nets["G"].state_dict())


def test_a_pickle_is_not_read_whole_to_open_it(mount, run):
    state = {f"layer{n}.weight": torch.full((MB,), float(n)) for n in range(20)}
    dump(run / "snapshot-1.pkl", {"model": state, "replay": np.zeros(MB)})
    tree = mount(run)
    assert (tree / "weights/latest/model.safetensors").stat().st_size > 80 * MB
    assert tree.bytes_read() < 2 * MB
    assert_view(tree / "weights/latest", state)


def test_a_pickle_that_is_cut_after_a_full_stop_is_not_latest(mount, run):
    dump(run / "snapshot-1.pkl", weights(1))
    path = dump(run / "snapshot-2.pkl", {"w": torch.full((100_000,), ord("."), dtype=torch.uint8)})
    cut(path)
    assert path.read_bytes().endswith(b".")
    assert (mount(run) / "latest").readlink().name == "snapshot-1.pkl"


def test_what_only_code_could_give_is_refused_by_name(mount, run):
    hooked, cyclic = nn.Sequential(nn.Linear(2, 2)), nn.Sequential(nn.Linear(2, 2))
    hooked[0]._state_dict_hooks[0] = print
    cyclic.append(cyclic)
    quantized = nn.Sequential(nn.Linear(2, 2), torch.ao.nn.quantized.Linear(2, 2))
    for step, net in enumerate([hooked, cyclic, quantized]):
        save(run / f"step_{step}.pt", net)
    dump(run / "step_3.pt", nn.Linear(2, 2), protocol=2)
    write(run / "step_4.pt", pickle.dumps(weights(1)) * 2)
    tree = mount(run)
    causes = ["'0' has a state-dict hook", "within itself", "'1' is a quantized", "protocol 2"]
    for step, cause in enumerate([*causes, "more follows its first pickle"]):
        assert_view_fails(tree, f"fp32/{step}", f"step_{step}.pt", cause)
