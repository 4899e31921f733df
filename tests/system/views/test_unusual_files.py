"""Files that their libraries load, though few writers make them."""

import struct

from safetensors.torch import load, save

from support.runs import assert_view, weights, write


def test_a_safetensors_header_that_starts_with_spaces(mount, run):
    plain = save(weights(1))
    padded = struct.pack("<Q", struct.unpack_from("<Q", plain)[0] + 8) + b" " * 8 + plain[8:]
    assert load(padded).keys() == weights(1).keys()
    write(run / "checkpoint-1.safetensors", padded)
    assert_view(mount(run) / "weights/latest", weights(1))
