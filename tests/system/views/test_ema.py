"""ema/ has the model's names, whatever wraps the EMA."""

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

from support.runs import assert_absent, assert_view, assert_view_fails, save
from support.tensors import assert_same, mean


def network(seed):
    """It has buffers, layers of equal shapes, and a tied weight."""
    torch.manual_seed(seed)
    layers = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Linear(4, 4, bias=False)
    layers[3].weight = layers[2].weight
    net = nn.Sequential(*layers)
    for tensor in net.parameters():
        nn.init.normal_(tensor)
    net(torch.randn(5, 3))
    return net


def under(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def parameters(net):
    return {name: tensor.detach() for name, tensor in net.named_parameters()}


def with_parameters_of(ema, net):
    net.load_state_dict(parameters(ema), strict=False)
    return net.state_dict()


COUNTERS = {"initted": torch.tensor(True), "step": torch.tensor([5])}
WHOLE = {
    "AveragedModel": lambda net, ema: AveragedModel(ema).state_dict(),
    "of DDP": lambda net, ema: under("module.module.", ema.state_dict()),
    "compiled": lambda net, ema: under("_orig_mod.", ema.state_dict()),
    "ema-pytorch": lambda net, ema: (
        COUNTERS | under("online_model.", net.state_dict()) | under("ema_model.", ema.state_dict())
    ),
    "all values": lambda net, ema: list(ema.state_dict().values()),
    "nested": lambda net, ema: {"decay": 0.9, "ema_model": ema.state_dict()},
}
PARAMETERS_ONLY = {
    "shadow list": lambda ema: {"decay": 0.9, "shadow_params": list(parameters(ema).values())},
    "shadow dict": lambda ema: {"decay": 0.9, "shadow_params": parameters(ema)},
    "bare list": lambda ema: list(parameters(ema).values()),
    "named": parameters,
    "ParameterList": lambda ema: nn.ParameterList(ema.parameters()).state_dict(prefix="shadow."),
}


def test_wrappers_come_off(mount, run):
    net, ema = network(1), network(2)
    for step, wrap in enumerate(WHOLE.values()):
        save(run / f"step_{step}.pt", {"model": net.state_dict(), "ema": wrap(net, ema)})
    tree = mount(run)
    for step in range(len(WHOLE)):
        assert_view(tree / f"fp32/{step}/ema", ema.state_dict())
        assert_same(torch.load(tree / f"fp32/{step}/ema/checkpoint.pt")["model"], ema.state_dict())


def test_what_the_ema_does_not_track_is_the_models(mount, run):
    for step, wrap in enumerate(PARAMETERS_ONLY.values()):
        save(run / f"step_{step}.pt", {"model": network(1).state_dict(), "ema": wrap(network(2))})
    tree = mount(run)
    for step in range(len(PARAMETERS_ONLY)):
        assert_view(tree / f"fp32/{step}/ema", with_parameters_of(network(2), network(1)))


def test_an_ema_under_any_key_that_says_so(mount, run):
    model, ema = network(1).state_dict(), network(2).state_dict()
    save(run / "step_1.pt", {"state_dict": model, "callbacks": {"EMA": {"weights": ema}}})
    save(run / "step_2.pt", {"state_dict": model, "ema_fast": ema, "ema_slow": model.copy()})
    tree = mount(run)
    assert_view(tree / "fp32/1/ema", ema)
    assert_view_fails(tree, "fp32/2/ema", "'ema_fast' or 'ema_slow'", "--ema-key")


def test_keys_that_no_trainer_is_known_by(mount, run):
    model, ema = network(1).state_dict(), network(2).state_dict()
    wrapper = AveragedModel(network(2)).state_dict()
    states = [
        {"unet": model, "ema": wrapper},
        {"state_dicts": {"model": model, "ema_model": ema}},
        {"model": model, "modelEMA": ema},
        {"model": model, "swa_model": wrapper},
        {"model": model, "shadow_params": list(ema.values())},
        {"model": model, "unet_ema": ema, "swa": AveragedModel(network(3)).state_dict()},
    ]
    for step, state in enumerate(states):
        save(run / f"step_{step}.pt", state)
    critic = {"fc.weight": torch.ones(1, 4)}
    save(run / "step_10.pt", {"g": model, "d": critic, "g_ema": wrapper})
    save(run / "step_11.pt", {"d": critic, "g_ema": ema, "loss_ema": {"d": torch.ones(3)}})
    tree = mount(run)
    for step in range(len(states)):
        assert_view(tree / f"fp32/{step}", model)
        assert_view(tree / f"fp32/{step}/ema", ema)
    for step in 10, 11:
        assert_view_fails(tree, f"fp32/{step}", f"step_{step}.pt: the weights could be under")
        assert_view(tree / f"fp32/{step}/ema", ema)


@pytest.mark.parametrize("kind", ["AveragedModel", "ema-pytorch"])
def test_a_wrapper_without_a_model_beside_it(mount, source, kind):
    states = [WHOLE[kind](network(step), network(step + 10)) for step in (1, 2)]
    for step, state in enumerate(states):
        save(source / f"bare/step_{step}.pt", state)
        save(source / f"keyed/step_{step}.pt", {"ema": state})
        save(source / f"inside/step_{step}.pt", {"state_dict": under("ema.", state)})
    tree = mount(source)
    for run in "bare", "keyed", "inside":
        want = mean([network(11).state_dict(), network(12).state_dict()])
        assert_view(tree / run / "avg/all/ema", want)
    assert_same(torch.load(tree / "keyed/avg/all/ema/checkpoint.pt")["ema"], mean(states))


def test_a_list_that_could_fit_in_two_ways_is_an_error(mount, run):
    model = {"frozen.weight": torch.ones(2, 2), "trained.weight": torch.zeros(2, 2)}
    save(run / "step_1.pt", {"model": model, "ema": {"shadow_params": [torch.eye(2)]}})
    save(run / "step_2/model.safetensors", model)
    save(run / "step_2/ema.pt", {"shadow_params": [torch.eye(2), torch.ones(2, 2)]})
    tree = mount(run)
    assert_view_fails(tree, "fp32/1/ema", "'ema.shadow_params' is a list", "shapes do not tell")
    assert_view_fails(tree, "fp32/2/ema", "order of the model's parameters")


INSIDE = {
    "latent diffusion": lambda ema: {
        "model_ema.decay": torch.tensor(0.9),
        **{f"model_ema.{name.replace('.', '')}": t for name, t in parameters(ema).items()},
    },
    "a list": lambda ema: nn.ParameterList(ema.parameters()).state_dict(prefix="ema.shadow."),
    "inside the model": lambda ema: under("model.ema.", parameters(ema)),
    "a module": lambda ema: under("ema.module.", parameters(ema)),
    "ema-pytorch": lambda ema: (
        under("ema.", COUNTERS)
        | under("ema.online_model.", network(9).state_dict())
        | under("ema.ema_model.", parameters(ema))
    ),
}


@pytest.mark.parametrize("kind", INSIDE)
def test_an_ema_inside_the_state_dict(mount, run, kind):
    frozen = {"first_stage.weight": torch.ones(4, 3)}
    for step in 1, 2:
        state = under("model.", network(step).state_dict()) | frozen
        save(run / f"step_{step}.ckpt", {"state_dict": state | INSIDE[kind](network(step + 10))})
    view = mount(run) / "avg/all/ema"
    emas = [with_parameters_of(network(step + 10), network(step)) for step in (1, 2)]
    want = under("model.", mean(emas)) | frozen
    assert_view(view, want)
    stored = mean([INSIDE[kind](network(step + 10)) for step in (1, 2)])
    assert_same(torch.load(view / "checkpoint.pt")["state_dict"], want | stored)


def test_names_that_only_sound_like_an_ema_give_none(mount, run):
    codebook = {"ema_stats.cluster_size": torch.ones(7), "quantize.ema_w": torch.ones(4, 3)}
    save(run / "step_1.pt", {"model": network(1).state_dict() | codebook})
    codebook = {"vq.codes.weight": torch.ones(7, 2), "vq.codes_ema.weight": torch.zeros(7, 2)}
    save(run / "step_2.pt", {"model": network(1).state_dict() | codebook})
    tree = mount(run)
    for step in 1, 2:
        assert_absent(tree / f"fp32/{step}/ema")


def test_an_ema_that_does_not_fit_the_model_is_never_filled_from_it(mount, run):
    ema = {**network(2).state_dict(), "0.weight": torch.ones(9, 9)}
    save(run / "step_1.pt", {"model": network(1).state_dict(), "ema": ema})
    assert_view(mount(run) / "fp32/1/ema", ema)
