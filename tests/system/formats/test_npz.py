"""Files that numpy wrote."""

import numpy as np
import pytest
import torch

from support.runs import assert_view, assert_view_fails, cut, save_files, save_folder, weights
from support.tensors import mean


def arrays(seed):
    random = np.random.default_rng(seed)
    return {
        "params/dense/kernel": random.standard_normal((300, 70), np.float32),
        "optimizer": random.standard_normal(3).astype(np.float16),
        "fortran": np.asfortranarray(random.standard_normal((3, 4, 5))),
        "scalar": np.float32(seed),
        "empty": np.zeros((0, 2), np.float32),
        "flags": np.array([True, seed == 1]),
        "größe": np.arange(3, dtype=np.uint8) + seed,
    }


def tensors(seed):
    return {name: torch.tensor(array) for name, array in arrays(seed).items()}


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_every_array_is_a_weight(mount_anywhere, run, savez):
    for step in 1, 2, 3:
        savez(run / f"ckpt-{step}.npz", **arrays(step))
    cut(run / "ckpt-3.npz")
    tree = mount_anywhere(run)
    assert_view(tree / "weights/latest", tensors(2))
    assert_view(tree / "avg/all", mean([tensors(1), tensors(2)]))


def test_a_folder_may_keep_its_weights_in_one(mount, run):
    for step in 1, 2:
        (run / f"step_{step}").mkdir()
        np.savez(run / f"step_{step}/params.npz", **arrays(step))
    assert_view(mount(run) / "avg/all", mean([tensors(1), tensors(2)]))


def test_samples_beside_a_model_are_not_the_model(mount, source):
    save_files(source / "files", [1, 2])
    for step in 1, 2, 3:
        np.savez(source / f"files/samples-{step}000.npz", np.zeros((2, 8, 8), np.float32))
    folder = save_folder(source / "folders/step_1", weights(1))
    np.savez(folder / "predictions.npz", np.zeros(5))
    tree = mount(source)
    assert_view(tree / "files/weights/latest", weights(2))
    assert_view(tree / "folders/weights/latest", weights(1))


def test_what_is_no_plain_array_is_refused_by_name(mount, run):
    odd = {
        "Python objects": np.array({"w": 1}),
        "big-endian": np.ones(2, ">f4"),
        "bfloat16": np.zeros(2, "V2"),
        "no plain array": np.zeros(2, [("a", "f4")]),
        "does not know": np.array(["text"]),
    }
    for step, array in enumerate(odd.values()):
        np.savez(run / f"ckpt-{step}.npz", w=np.ones(2), odd=array)
    tree = mount(run)
    for step, cause in enumerate(odd):
        assert_view_fails(tree, f"fp32/{step}", f"ckpt-{step}.npz: 'odd'", cause)
