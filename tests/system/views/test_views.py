"""The values in fp32/, weights/ and avg/, and what it costs to read them."""

import json
import os
import random

import pytest
import torch
from safetensors import safe_open

from support import oversized as big
from support.mount import MEMORY_LIMIT
from support.runs import (
    MB,
    assert_view,
    assert_view_fails,
    large_weights,
    save,
    save_files,
    size_of,
    weights,
)
from support.tensors import adam, assert_same, cast, load, mean

FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("suffix", ["pt", "safetensors"])
def test_each_view_equals_torch_to_the_bit(mount_anywhere, run, dtype, suffix):
    inputs = [weights(step, dtype) for step in (1, 2, 3)]
    for step, state in enumerate(inputs, 1):
        save(run / f"step_{step}.{suffix}", state)
    tree = mount_anywhere(run)
    assert_view(tree / "weights/latest", inputs[-1])
    assert_view(tree / "fp32/latest", cast(inputs[-1], torch.float32))
    assert_view(tree / "avg/last-3", mean(inputs))


def test_average_adds_in_step_order_and_clamps(mount, run):
    inf, nan = float("inf"), float("nan")
    rows = {
        9: [1e30, 1.0, 1e300, -1e300, inf, inf, nan, 1e-45],
        10: [-1e30, 1e30, 1e300, -1e300, 1.0, -inf, 1.0, 1e-45],
        11: [1.0, -1e30, 1e300, -1e300, 1.0, 1.0, 1.0, 1e-45],
    }
    for step, row in rows.items():
        save(run / f"step_{step}.pt", {"w": torch.tensor(row, dtype=torch.float64)})
    limit = torch.finfo(torch.float32).max
    want = torch.tensor([1 / 3, 0, limit, -limit, limit, nan, nan, 1e-45])
    assert_view(mount(run) / "avg/all", {"w": want})


def test_names_that_only_some_inputs_have(mount, run):
    inputs = [
        {**weights(1), "early": torch.ones(3), "mask": torch.tensor([True, False])},
        {**weights(2), "early": torch.zeros(3), "mask": torch.tensor([False, True])},
        {**weights(3), "late": torch.ones(2)},
    ]
    for step, state in enumerate(inputs):
        save(run / f"step_{step}.pt", state)
    view = mount(run) / "avg/all"
    assert_view(view, mean(inputs))
    described = (view / "view.json").read_text()
    assert all(f'"{name}"' in described for name in ("early", "late", "mask"))


def test_shapes_that_differ_are_an_error(mount, run):
    save(run / "step_1.pt", weights(1))
    save(run / "step_2.pt", {**weights(2), "head.weight": torch.zeros(37, 3)})
    assert_view_fails(mount(run), "avg/last-2", "head.weight")


def test_safe_open_reads_slices_and_metadata(mount, run):
    save_files(run, [1])
    with safe_open(mount(run) / "fp32/latest/model.safetensors", "pt") as file:
        assert file.metadata()["format"] == "pt"
        assert torch.equal(file.get_slice("body.weight")[5:9], weights(1)["body.weight"][5:9])


def test_size_is_exact_and_any_offset_reads_first(mount, run):
    for step in 1, 2:
        save(run / f"step_{step}.pt", large_weights(step, 5 * MB))
    whole = (mount(run) / "avg/all/model.safetensors").read_bytes()
    path, rng = mount(run) / "avg/all/model.safetensors", random.Random(2)
    assert path.stat().st_size == len(whole)
    with path.open("rb") as file:
        for offset in [len(whole) - 3, *rng.sample(range(len(whole)), 20)]:
            assert os.pread(file.fileno(), 9001, offset) == whole[offset : offset + 9001]


def test_nothing_in_a_checkpoint_is_executed(mount, run, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    save(run / "step_1.pt", {"model": weights(1), "hook": Payload()})
    assert_view(mount(run) / "fp32/latest", weights(1))
    assert not (tmp_path / "executed").exists()


def test_weights_are_fetched_without_the_optimizer_state(mount_s3, bucket, proxy, run):
    state = large_weights(1, 48 * MB)
    save(run / "step_1.pt", {"model": state, "optimizer": adam(state)})
    tree = mount_s3(bucket.upload(run))
    (tree / "weights/latest/model.safetensors").stat()
    assert proxy.traffic().fetched < 8 * MB
    assert_view(tree / "weights/latest", state)
    assert proxy.traffic().fetched < 1.1 * size_of(state)


def test_remote_average_of_more_than_the_memory_limit(mount_s3, bucket, proxy, run):
    inputs = [large_weights(step, 60 * MB) for step in range(5)]
    for step, state in enumerate(inputs):
        save(run / f"step_{step}.pt", {"model": state})
    tree = mount_s3(bucket.upload(run))
    assert_same(load(tree / "avg/last-5/model.safetensors"), mean(inputs))
    assert proxy.traffic().fetched < 1.1 * sum(map(size_of, inputs))
    assert tree.peak_memory() < MEMORY_LIMIT


@pytest.mark.parametrize("key", ["dtype", "torch_dtype"])
def test_config_states_the_type_of_the_view(mount, run, key):
    folder = save(run / "checkpoint-1/model.safetensors", weights(1, torch.bfloat16)).parent
    (folder / "config.json").write_text(json.dumps({key: "bfloat16", "n_layer": 2}))
    tree = mount(run)
    types = {"weights/1": "bfloat16", "fp32/1": "float32", "fp32/1/fp16": "float16"}
    for view, dtype in types.items():
        assert json.loads((tree / view / "config.json").read_text()) == {key: dtype, "n_layer": 2}


def test_a_repeated_stat_parses_nothing(mount, run):
    """The inputs are too large for the daemon to keep parsed, and their view is too."""
    for step in range(3):
        big.safetensors_file(run / f"step_{step}.safetensors", map(big.empty_tensor, range(90_000)))
    tree = mount("--refresh=0", run)

    def bytes_read_by_stat():
        before = tree.bytes_read()
        for name in "model.safetensors", "checkpoint.pt", "view.json":
            (tree / "avg/all/unwrapped/bf16" / name).stat()
        return tree.bytes_read() - before

    header = (run / "step_0.safetensors").stat().st_size
    assert bytes_read_by_stat() > 3 * header
    assert bytes_read_by_stat() < header / 10


def test_a_view_follows_the_file_that_a_key_names(mount, run):
    save(run / "step_1/model.safetensors", weights(1))
    save(run / "step_1/other/teacher.pt", weights(2))
    tree = mount("--refresh=0", "--weights-key=other/teacher.pt:", run)
    assert_view(tree / "fp32/1", weights(2))
    save(run / "new.tmp", weights(3)).rename(run / "step_1/other/teacher.pt")
    assert_view(tree / "fp32/1", weights(3))
