"""Files that their libraries load, though few writers make them."""

import struct

import pytest
import torch
from safetensors.torch import load, load_file, save

from support import runs
from support.runs import assert_view, assert_view_fails, weights, write


def test_a_safetensors_header_that_starts_with_spaces(mount, run):
    plain = save(weights(1))
    padded = struct.pack("<Q", struct.unpack_from("<Q", plain)[0] + 8) + b" " * 8 + plain[8:]
    assert load(padded).keys() == weights(1).keys()
    write(run / "checkpoint-1.safetensors", padded)
    assert_view(mount(run) / "weights/latest", weights(1))


@pytest.mark.parametrize("suffix", ["safetensors", "pt"])
def test_float4_is_passed_on_and_never_averaged(mount, run, suffix):
    packed = torch.arange(24, dtype=torch.uint8).reshape(4, 6)
    for step in 1, 2:
        state = {**weights(step), "body.packed": packed.view(torch.float4_e2m1fn_x2)}
        runs.save(run / f"checkpoint-{step}.{suffix}", state)
    tree = mount(run)
    for view in "weights/2", "fp32/2":
        for got in (
            load_file(tree / view / "model.safetensors"),
            torch.load(tree / view / "checkpoint.pt"),
        ):
            assert got["body.packed"].dtype == torch.float4_e2m1fn_x2
            assert torch.equal(got["body.packed"].view(torch.uint8), packed)
    assert_view_fails(tree, "avg/1+2", "'body.packed' is float4")
