"""Odd files that torch writes, and the three files of a view as the real loaders see them."""

import argparse
import collections
import dataclasses
import pathlib
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

from support.runs import assert_view, assert_view_fails, save, weights
from support.tensors import adam, assert_same, cast, load, mean

FLOAT8 = ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"]
INTEGERS = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]


class Outer:
    @dataclasses.dataclass(slots=True)
    class Inner:
        value: int


class Keywords:
    def __new__(cls, *, size):
        self = super().__new__(cls)
        self.size = size
        return self

    def __getnewargs_ex__(self):
        return (), {"size": self.size}


def assert_files(view, want, key=None):
    assert_view(view, want)
    for mmap in (False, True):
        assert_same(torch.load(view / "pytorch_model.bin", mmap=mmap, weights_only=True), want)
        saved = torch.load(view / "checkpoint.pt", mmap=mmap, weights_only=True)
        assert_same(saved[key] if key else saved, want)


def layouts(seed):
    base = torch.randn(6, 5, 4, 3, generator=torch.Generator().manual_seed(seed))
    return {
        "whole": base,
        "tied": base,
        "permuted": base.permute(2, 0, 3, 1),
        "channels_last": base.contiguous(memory_format=torch.channels_last),
        "sliced": base[1::2, :, 1:3, 2],
        "expanded": base[0, 0, :, :1].expand(4, 7),
        "overlapping": base.flatten().unfold(0, 9, 2),
        "scalar": base[3, 2, 1, 0],
        "empty": base[:, :0],
        "parameter": nn.Parameter(base[2].bfloat16().mT),
        'odd "name"\\\n\N{SNOWMAN}': torch.arange(3, dtype=torch.int8),
    }


def rezip(path, compression, records=()):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members.update({f"{path.stem}/{name}": content for name, content in records})
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.mkdir(path.stem)
        for name in sorted(members, reverse=True):
            archive.writestr(name, members[name])


def test_every_protocol_format_and_layout(mount_anywhere, run):
    ways = [(protocol, zipped) for protocol in (2, 3, 4, 5) for zipped in (True, False)]
    for step, (protocol, zipped) in enumerate(ways):
        torch.save(
            {"model": layouts(step), "seen": {step}, "key": b"\xff"},
            run / f"step_{step}.pt",
            pickle_protocol=protocol,
            _use_new_zipfile_serialization=zipped,
        )
    tree = mount_anywhere(run)
    for step in range(len(ways)):
        assert_files(tree / f"weights/{step}", layouts(step), "model")
    assert_files(tree / "avg/all", mean([layouts(step) for step in range(len(ways))]), "model")


def test_every_code_of_every_narrow_type(mount, run):
    codes = torch.arange(1 << 16, dtype=torch.int32)
    state = {name: codes[:256].byte().view(getattr(torch, f"float8_{name}")) for name in FLOAT8}
    state |= {name: codes.short().view(getattr(torch, name)) for name in ("half", "bfloat16")}
    state |= {name: codes[:5].to(getattr(torch, name)) for name in INTEGERS}
    save(run / "step_1.pt", state)
    tree = mount(run)
    assert_files(tree / "weights/1", state)
    wide = cast(state, torch.float32)
    assert_files(tree / "fp32/1", wide)
    assert_files(tree / "weights/1/bf16", cast(wide, torch.bfloat16))
    assert_files(tree / "weights/1/fp16", cast(wide, torch.float16))


def test_complex_tensors_keep_both_parts(mount, run):
    for step in (1, 2):
        save(run / f"step_{step}.pt", {"z": torch.tensor([step + 2j * step], dtype=torch.cdouble)})
    tree = mount(run)
    assert_files(tree / "avg/all/bf16", {"z": torch.tensor([1.5 + 3j])})
    assert torch.load(tree / "weights/2/checkpoint.pt")["z"].tolist() == [2 + 4j]
    assert_view_fails(tree, "weights/2", "complex128", "checkpoint.pt")


def test_large_transposed_tensors(mount_anywhere, run):
    generator = torch.Generator().manual_seed(0)
    states = [{"w": torch.randn(2300, 2051, generator=generator).T} for _ in range(3)]
    for step, state in enumerate(states):
        save(run / f"step_{step}.pt", state)
    assert_view(mount_anywhere(run) / "avg/all", mean(states))


@pytest.mark.parametrize("protocol", [2, 5])
def test_checkpoint_keeps_the_objects_around_the_weights(mount, run, protocol):
    loop = []
    loop.append((loop, argparse.Namespace(loop=loop, optimizer="adam")))
    plain = {
        "numbers": [-1, 255, 1 << 31, -(1 << 63), 1 << 3000, -0.5, None, True],
        "binary": [b"", bytes(range(256)), bytearray(b"\x80"), "\ud800"],
        "sets": [set(), {1, (2, 3)}, frozenset("ab")],
        "objects": [pathlib.PosixPath("/a/b"), Outer.Inner(3), torch.Size([2]), np.float32(0.25)],
        "containers": [collections.Counter("aab"), collections.deque([1]), torch.bfloat16],
    }
    others = {"loop": loop[0], "again": loop, "keywords": Keywords(size=4), "array": np.eye(2)}
    tensors = {"rng": torch.get_rng_state(), "sparse": torch.eye(3).to_sparse()}
    state = weights(1, torch.bfloat16)
    saved = {"model": state, "optimizer": adam(state), "more": [adam(state)]}
    torch.save(saved | plain | others | tensors, run / "step_1.pt", pickle_protocol=protocol)

    got = torch.load(mount(run) / "fp32/1/checkpoint.pt", weights_only=False)
    assert list(got) == ["model", *plain, *others, *tensors]
    assert_same(got["model"], cast(state, torch.float32))
    assert {key: got[key] for key in plain} == plain
    assert got["again"][0] is got["loop"]
    assert got["loop"][0] is got["loop"][1].loop is got["again"]
    assert (got["loop"][1].optimizer, got["keywords"].size) == ("adam", 4)
    assert got["array"].tolist() == [[1, 0], [0, 1]]
    assert torch.equal(got["rng"], tensors["rng"])
    assert torch.equal(got["sparse"].to_dense(), torch.eye(3))


def test_ties_metadata_and_extra_state_survive_in_checkpoint(mount, run):
    state = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).state_dict(prefix="module.")
    state["module.head"] = state["module.0.weight"].detach()
    tensors = {name.removeprefix("module."): tensor for name, tensor in state.items()}
    state["module.0._extra_state"] = {"scale": torch.ones(2)}
    save(run / "step_1.pt", state)
    view = mount(run) / "avg/all/unwrapped"
    assert_view(view, tensors)
    got = torch.load(view / "checkpoint.pt")
    assert got.pop("0._extra_state")["scale"].tolist() == [1, 1]
    assert_same(got, tensors)
    assert got._metadata == state._metadata
    assert got["head"].data_ptr() == got["0.weight"].data_ptr()


def test_refined_weights_take_the_place_of_the_model(mount, run):
    save(run / "step_1.pt", {"model": weights(1), "model_ema": weights(2)})
    view = mount(r"--trainable=head\.", run) / "fp32/1/ema/trainable"
    assert_files(view, {"head.weight": weights(2)["head.weight"]}, "model")


def test_nested_dicts_are_flat_in_safetensors_and_nested_in_checkpoint(mount, run):
    save(run / "step_1.pt", {"nets": {"g": weights(1), "d": weights(2)}})
    view = mount("--weights-key=nets", run) / "fp32/1/fp16"
    assert_same(
        {"w": load(view / "model.safetensors")["d.body.bias"]},
        {"w": weights(2)["body.bias"].half()},
    )
    assert_same(torch.load(view / "checkpoint.pt")["nets"]["g"], cast(weights(1), torch.float16))


def test_records_are_stored_and_aligned(mount, run):
    save(run / "step_1.pt", layouts(1))
    path = mount(run) / "fp32/1/checkpoint.pt"
    with zipfile.ZipFile(path) as archive:
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}
        assert archive.read("archive/data.pkl").startswith(b"\x80\x02")
    assert {t.data_ptr() % 64 for t in torch.load(path, mmap=True).values()} == {0}


def test_torch_file_above_four_gibibytes(mount, run):
    save(run / "step_1.pt", {"huge": torch.full((1,), 7.0).expand(5 << 28), "after": torch.ones(3)})
    got = torch.load(mount(run) / "fp32/1/pytorch_model.bin", mmap=True)
    assert got["huge"].shape == (5 << 28,)
    assert (got["huge"][-2:].tolist(), got["after"].tolist()) == ([7, 7], [1, 1, 1])


def test_files_that_were_zipped_again(mount, run):
    rezip(save(run / "step_1.pt", weights(1)), zipfile.ZIP_STORED)
    rezip(save(run / "step_2.pt", weights(2)), zipfile.ZIP_DEFLATED)
    rezip(save(run / "step_3.pt", weights(3)), zipfile.ZIP_STORED, [("byteorder", "big")])
    tree = mount(run)
    assert_files(tree / "weights/1", weights(1))
    assert_view_fails(tree, "weights/2", "zipped again")
    assert_view_fails(tree, "weights/3", "big-endian")


@pytest.mark.filterwarnings("ignore:.*(quantize|jit|TypedStorage)")
def test_what_cannot_be_served_says_why(mount, run):
    odd = {
        "is sparse": torch.eye(3).to_sparse(),
        "is quantized": torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8),
        "meta device": torch.ones(3, device="meta"),
        "conjugated": torch.ones(3, dtype=torch.cfloat).conj(),
    }
    for step, tensor in enumerate(odd.values()):
        save(run / f"step_{step}.pt", {"model": {**weights(1), "odd": tensor}})
    torch.jit.save(torch.jit.script(nn.Linear(2, 2)), run / "step_12.pt")
    tree = mount(run)
    for step, words in enumerate(odd):
        assert_view_fails(tree, f"fp32/{step}", f"step_{step}.pt: 'odd'", words)
    assert_view_fails(tree, "fp32/12", "step_12.pt", "TorchScript")


def test_a_rank_of_dtensors_is_not_the_model(mount, run):
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh

    store = torch.distributed.HashStore()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        part = DTensor.from_local(torch.ones(2), init_device_mesh("cpu", (1,)), [Shard(0)])
        save(run / "step_1.pt", {"buffer": torch.ones(2), "w": part})
    finally:
        torch.distributed.destroy_process_group()
    assert_view_fails(mount(run), "fp32/1", "'w' is a DTensor")
