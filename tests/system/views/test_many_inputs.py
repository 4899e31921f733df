"""Means of so many tensors that older inputs are kept only as their tensors' places."""

import json
import os

import torch

from support.runs import assert_view, assert_view_fails, save
from support.tensors import assert_same, mean

STEPS, TENSORS = 52, 2000


def model(seed):
    values = torch.randn(TENSORS, 3, generator=torch.Generator().manual_seed(seed))
    return {f"module.expert.{n}.weight": row.clone() for n, row in enumerate(values)}


def fill(run, suffix, kinds):
    """Links to a few files, in turn. The newest is the last of them."""
    files = [save(run.parent / f"{n}{suffix}", kind) for n, kind in enumerate(kinds)]
    for step in range(STEPS):
        os.link(files[step % len(files)], run / f"checkpoint-{step}{suffix}")


def test_safetensors_files_of_which_some_differ(run, mount):
    kinds = [{**model(n), "count": torch.tensor(n)} for n in range(4)]
    kinds[1]["extra"] = torch.ones(2)
    kinds[2] = dict(kinds[2], **{"module.expert.7.weight": torch.ones(3, dtype=torch.bfloat16)})
    fill(run, ".safetensors", kinds)
    tree = mount(run)
    want = mean(kinds * (STEPS // 4))
    assert_view(tree / "avg/all/unwrapped", {k.removeprefix("module."): v for k, v in want.items()})
    about = json.loads((tree / "avg/all/unwrapped/view.json").read_text())
    assert [each["source"] for each in about["inputs"]] == [
        str(run / f"checkpoint-{step}.safetensors") for step in range(STEPS)
    ]
    assert about["only_in_some_inputs"] == {"extra": STEPS // 4}


def test_torch_files_with_ties_strides_and_an_ema(run, mount):
    def state(seed):
        own, flat = model(seed), torch.arange(12.0) * (seed + 1)
        own["tied"] = own["module.expert.0.weight"] if seed else torch.ones(3)
        own["turned"], own["cut"] = (flat + 1).reshape(3, 4).T, flat[4:8]
        return {"model": own, "ema": {"a.weight": flat * 2, "a.bias": flat * 3}, "x" * seed: seed}

    kinds = [state(n) for n in range(4)]
    fill(run, ".pt", kinds)
    got = torch.load(mount(run) / "avg/all/checkpoint.pt")
    for key in "model", "ema":
        assert_same(got[key], mean([kind[key] for kind in kinds] * (STEPS // 4)))


def test_a_damaged_older_input_is_an_error(run, mount):
    fill(run, ".pt", [model(0)])
    marked = {**model(1), "module.expert.5.weight": torch.full((3,), 1234.5)}
    (run / "checkpoint-3.pt").unlink()
    path = save(run / "checkpoint-3.pt", marked)
    stored = marked["module.expert.5.weight"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(stored, bytes(len(stored))))
    assert_view_fails(mount(run), "avg/all", "checkpoint-3.pt", "checksum")


def test_too_many_tensors_are_refused(run, mount):
    file = save(run.parent / "one.safetensors", model(0))
    for step in range(260):
        os.link(file, run / f"checkpoint-{step}.safetensors")
    save(run / "checkpoint-260.safetensors", {**model(1), "new": torch.ones(1)})
    assert_view_fails(mount(run), "avg/all", "limit of 500000 tensors", "unlike the newest")
