"""What a view carries beside its weights, so that it loads as the model that its name says."""

import json
import os
import shutil

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from support.commands import report, text
from support.runs import (
    assert_absent,
    assert_logged,
    assert_view,
    names,
    raises_errno,
    save,
    save_checkpoint,
    weights,
    write,
)
from support.tensors import assert_same, cast, load, mean
from support.zero import save_tag, zero_files

OWN = {"model.safetensors", "checkpoint.pt", "view.json"}


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_small_files_and_subfolders_are_carried_but_no_training_state(mount_anywhere, run):
    carried = ["modules.json", "README.md", "custom_st.py", "1_Pooling/config.json", "a/b/c.txt"]
    carried += ["feats_stats.npz"]
    left = ["model.safetensors.index.json", "latest", "zero_to_fp32.py", ".hidden", "model.onnx"]
    for step in 1, 2:
        folder = save_checkpoint(run, step)
        for name in carried + left:
            write(folder / name, json.dumps({"step": step}))
        for name in "scheduler.pt", "rng_state.pth", "training_args.bin", "pytorch_model.bin":
            save(folder / name, weights(9))
    view = mount_anywhere(run) / "avg/all"
    assert files_in(view) == OWN | set(carried)
    assert {(view / name).read_text() for name in carried} == {'{"step": 2}'}
    for name in *left, "optimizer.pt", "trainer_state.json":
        assert_absent(view / name)
    assert_same(torch.load(view / "pytorch_model.bin"), mean([weights(1), weights(2)]))


def test_shards_large_files_and_linked_folders_stay_behind(mount, run, tmp_path):
    folder = save_checkpoint(run, 1)
    save_tag(folder / "global_step1", zero_files({"w": torch.ones(4)}, 2, 2))
    os.truncate(write(folder / "samples.mp4"), 129 << 20)
    (folder / "elsewhere").symlink_to(write(tmp_path / "private/key").parent)
    (folder / "2_Normalize").mkdir()
    write(folder / "bf16/notes.txt")
    view = mount(run) / "weights/1"
    assert names(view) == OWN | {"2_Normalize"}
    assert_absent(view / "elsewhere")
    assert_view(view / "bf16", cast(weights(1), torch.bfloat16))


def test_weights_in_subfolders_and_beside_the_model_go_through_the_arithmetic(mount_anywhere, run):
    places = ["2_Dense/model.safetensors", "3_Dense/pytorch_model.bin", "sparse_linear.pt"]
    for step in 1, 2:
        folder = save_checkpoint(run, step)
        for number, place in enumerate(places):
            save(folder / place, weights(10 * step + number))
        write(folder / "2_Dense/config.json", '{"dtype": "float32"}')
        write(folder / "vocab.bin", bytes(range(100)))
    view = mount_anywhere(run) / "avg/all/bf16"
    assert files_in(view) == {*OWN, *places, "2_Dense/config.json", "vocab.bin"}
    for number, place in enumerate(places):
        got = load(view / place) if place.endswith("safetensors") else torch.load(view / place)
        assert_same(got, cast(mean([weights(10 + number), weights(20 + number)]), torch.bfloat16))
    assert (view / "2_Dense/config.json").read_text() == '{"dtype": "bfloat16"}'
    assert (view / "vocab.bin").read_bytes() == bytes(range(100))


def test_a_file_that_is_one_tensor_goes_through_the_arithmetic(mount, run):
    for step in 1, 2:
        folder = save_checkpoint(run, step)
        torch.save(torch.full((2,), float(step)), folder / "prompt.pt")
        torch.save(torch.nn.Parameter(torch.full((2,), 2.0 * step)), folder / "queries.pt")
    tree = mount(run)
    assert names(tree / "avg/all") == OWN | {"prompt.pt", "queries.pt"}
    assert torch.load(tree / "weights/2/prompt.pt").tolist() == [2, 2]
    assert torch.load(tree / "avg/all/prompt.pt").tolist() == [1.5, 1.5]
    queries = torch.load(tree / "avg/all/bf16/queries.pt")
    assert isinstance(queries, torch.nn.Parameter)
    assert (queries.dtype, queries.tolist()) == (torch.bfloat16, [3, 3])


def test_other_weights_that_cannot_be_averaged_are_never_the_newest(mount, run):
    for step in 1, 2:
        folder = save_checkpoint(run, step)
        save(folder / "samples.pt", {"images": torch.ones(step, 3)})
    save(folder / "2_Dense/model.safetensors", weights(3))
    tree = mount(run)
    assert names(tree / "avg/all") == OWN | {"2_Dense"}
    assert_absent(tree / "avg/all/samples.pt")
    with raises_errno(5):
        (tree / "avg/all/2_Dense/model.safetensors").read_bytes()
    assert_logged(tree, "checkpoint-1: has no 2_Dense/model.safetensors")


def test_a_view_follows_a_change_in_a_subfolder(mount, run):
    dense = save(save_checkpoint(run, 1) / "2_Dense/model.safetensors", weights(2))
    tree = mount("--refresh=0", run)
    assert_view(tree / "fp32/1/2_Dense", weights(2))
    save(run / "new.safetensors", weights(3)).rename(dense)
    assert_view(tree / "fp32/1/2_Dense", weights(3))


@pytest.mark.parametrize(
    "name",
    ["diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin", "pytorch_model.bin"],
)
def test_the_name_that_the_loader_looks_for_is_listed(mount, run, tmp_path, name):
    for step in 1, 2:
        save(run / f"checkpoint-{step}" / name, weights(step))
    copy = shutil.copytree(mount(run) / "avg/all", tmp_path / "copy")
    assert names(copy) == OWN | {name}
    got = torch.load(copy / name) if name.endswith("bin") else load(copy / name)
    assert_same(got, mean([weights(1), weights(2)]))


def test_a_pipeline_keeps_its_parts_and_takes_the_ema_as_its_unet(mount, run):
    file = "diffusion_pytorch_model.safetensors"
    for step in 1, 2:
        folder = run / f"checkpoint-{step}"
        for part, seed in {"unet": step, "unet_ema": step + 10, "vae": 20}.items():
            save(folder / part / file, weights(seed))
            write(folder / part / "config.json", json.dumps({"part": part}))
        shard = "model-00001-of-00001.safetensors"
        save(folder / "text_encoder" / shard, weights(step + 30))
        index = json.dumps({"weight_map": dict.fromkeys(weights(1), shard)})
        write(folder / "text_encoder/model.safetensors.index.json", index)
        write(folder / "scheduler/scheduler_config.json", "{}")
    view = mount(run) / "avg/all/ema"
    assert names(view) == OWN | {file, "config.json", "unet", "vae", "text_encoder", "scheduler"}
    assert names(view / "unet") == {file, "config.json"}
    assert_same(load(view / "unet" / file), mean([weights(11), weights(12)]))
    assert_same(load(view / "vae" / file), weights(20))
    assert names(view / "text_encoder") == {"model.safetensors"}
    assert_view(view / "text_encoder", mean([weights(31), weights(32)]))


def test_safetensors_metadata_is_the_newest_but_for_its_digests(mount, run):
    for step in 1, 2:
        metadata = {"note": f'"{step}"\n\N{SNOWMAN}' * 2000, "sshs_model_hash": "0"}
        save_file(weights(step), run / f"step_{step}.safetensors", metadata)
    with safe_open(mount(run) / "avg/all/model.safetensors", "pt") as file:
        assert file.metadata() == {"format": "pt", "note": metadata["note"]}


def test_commands_know_the_subfolders_of_a_view(mount, run, tmp_path):
    write(save_checkpoint(run, 1) / "1_Pooling/config.json", "{}")
    view = mount(run) / "fp32/1"
    for path, kind in {"1_Pooling": "folder", "1_Pooling/config.json": "file"}.items():
        answer = report("explain", view / path)
        assert (answer["state"], answer["kind"], answer["view"]["view"]) == (
            "present",
            kind,
            "fp32",
        )
    assert "config.json" in text("ls", view / "1_Pooling")
    report("get", run, "--path=fp32/latest", f"--output={tmp_path}/copy", "--cache-size=0")
    assert files_in(tmp_path / "copy") == OWN | {"1_Pooling/config.json"}
