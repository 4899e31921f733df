"""Runs that Flax and Orbax wrote. tests/frameworks has those libraries load the views."""

import json
import shutil

import pytest
import torch

from support.files import into_tar
from support.frameworks import restored, unpack
from support.mount import wait_until
from support.runs import assert_view, assert_view_fails, cut, names, write
from support.tensors import cast, mean

ORBAX = ["", "-items", "-files", "-zarr3", "-zarr3-files", "-edges", "-inner-chunks"]


def mean_of(run, steps):
    return mean([restored(run, step) for step in steps])


def latest(tree):
    return (tree / "latest").readlink().name


@pytest.mark.parametrize("name", ["flax", *(f"orbax{kind}" for kind in ORBAX)])
def test_views_have_what_the_library_restores(mount_anywhere, source, name):
    run = unpack(name, source)
    tree = mount_anywhere(run)
    assert_view(tree / "weights/latest", restored(run, 3))
    assert_view(tree / "avg/all", mean_of(run, [1, 2, 3]))


@pytest.mark.parametrize("name", ["flax", "orbax"])
def test_the_orbax_folder_is_a_checkpoint_of_the_mean(mount, source, name):
    run = unpack(name, source)
    view = mount(run) / "avg/last-2/bf16"
    assert names(view) == {"model.safetensors", "checkpoint.pt", "view.json", "orbax"}
    shutil.copytree(view / "orbax", source / "copy/1")
    assert_view(mount(source / "copy") / "weights/1", cast(mean_of(run, [2, 3]), torch.bfloat16))
    leaves = json.loads((view / "orbax/_METADATA").read_text())["tree_metadata"].values()
    paths = [[(key["key"], key["key_type"]) for key in leaf["key_metadata"]] for leaf in leaves]
    assert [("params", 2), ("mlp/~/linear", 2), ("w.1", 2)] in paths
    assert [("params", 2), ("blocks", 2), ("0", 2 if name == "flax" else 1), ("scale", 2)] in paths


def test_best_comes_from_the_metrics_that_orbax_recorded(mount, source):
    run = unpack("orbax", source)
    tree = mount(run)
    assert (tree / "best").readlink().name == "2"
    assert_view(tree / "avg/best-2", mean_of(run, [1, 2]))


def test_a_private_data_file_makes_the_view_private(mount, source):
    run = unpack("orbax", source)
    for path in run.glob("3/train/ocdbt.process_0/d/*"):
        path.chmod(0o600)
    tree = mount(run)
    for step, mode in (2, 0o044), (3, 0):
        for file in "model.safetensors", "orbax/params.zeros/0.0":
            assert (tree / f"fp32/{step}/{file}").stat().st_mode & 0o044 == mode


def test_a_step_in_a_tar(mount, source):
    run = unpack("orbax", source)
    into_tar(run / "3")
    assert_view(mount(run) / "avg/last-2", mean_of(run, [2, 3]))


@pytest.mark.parametrize("size", [5, 1000, -1])
def test_a_msgpack_file_that_is_cut_short_is_not_latest(mount, source, size):
    run = unpack("flax", source)
    for step in 1, 2, 3:
        path = (run / f"checkpoint_{step}").rename(run / f"state-{step}.msgpack")
    cut(path, size % path.stat().st_size)
    assert latest(mount(run)) == "state-2.msgpack"


def uncommit(step):
    (step / "commit_success.txt").unlink()
    write(step / "_CHECKPOINT_METADATA", json.dumps({"commit_timestamp_nsecs": None}))


DAMAGE = {
    "a lost data file": lambda step: shutil.rmtree(step / "train/ocdbt.process_0"),
    "short data files": lambda step: [cut(f, 9) for f in step.glob("train/ocdbt.process_0/d/*")],
    "a lost manifest": lambda step: (step / "train/manifest.ocdbt").unlink(),
    "a short manifest": lambda step: cut(step / "train/manifest.ocdbt"),
    "a short description": lambda step: cut(step / "train/_METADATA"),
    "a lost item": lambda step: shutil.rmtree(step / "train"),
    "no commit": uncommit,
    "a temporary name": lambda step: step.rename(f"{step}.orbax-checkpoint-tmp"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_an_unfinished_step_is_not_latest(mount, source, damage):
    run = unpack("orbax", source)
    DAMAGE[damage](run / "3")
    assert latest(mount(run)) == "2"


def make_old(step):
    for file in [*step.rglob("_CHECKPOINT_METADATA"), *step.rglob("commit_success.txt")]:
        file.unlink()


@pytest.mark.parametrize("old", ["12", "123"])
def test_a_step_that_does_not_declare_its_items_has_them_all(mount, source, old):
    run = unpack("orbax-items", source)
    for step in old:
        make_old(run / step)
    view = mount(run) / "avg/last-3"
    assert_view(view, mean_of(run, [1, 2, 3]))
    assert "batch_stats" not in names(view)


@pytest.mark.parametrize("lost", ["batch_stats", "batch_stats/_METADATA"])
def test_a_step_that_lost_an_undeclared_item_is_not_latest(mount, source, lost):
    run = unpack("orbax-items", source)
    for step in "123":
        make_old(run / step)
    (run / "3" / lost).rename(source / "lost")
    assert latest(mount(run)) == "2"


def test_a_step_becomes_latest_when_its_last_chunk_arrives(mount, source):
    run = unpack("orbax-files", source)
    chunk = run / "step_3/params.dense.kernel/1.1"
    held = chunk.rename(source / "held")
    tree = mount(run)
    assert latest(tree) == "step_2"
    held.rename(chunk)
    wait_until(lambda: latest(tree) == "step_3", 60)
    assert_view(tree / "weights/step_3", restored(run, 3))


@pytest.mark.parametrize("chunk", ["params.dense.bias/0", "params.table/0"])
def test_a_chunk_of_another_length_is_an_error(mount, source, chunk):
    run = unpack("orbax-files", source)
    shutil.copy(run / "step_3/params.dense.kernel/0.0", run / "step_3" / chunk)
    assert_view_fails(mount(run), "fp32/3", chunk, "does not hold the")


def test_past_a_limit_the_log_names_it(mount, source):
    run = unpack("orbax-files", source)
    path = run / "step_1/params.table/.zarray"
    write(path, json.dumps(json.loads(path.read_text()) | {"shape": [10**9], "chunks": [1]}))
    write(run / "step_2" / ("deep/" * 50) / "file")
    (run / "step_3/params.table/loop").symlink_to(".")
    write(source / "deep/state-1.msgpack", b"\x81\xa1a" * 100_000)
    tree = mount(source)
    assert_view_fails(tree, "orbax-files/fp32/step_1", "params.table", "limit of 100000 chunks")
    assert_view_fails(tree, "orbax-files/fp32/step_2", "step_2", "48 levels")
    assert_view_fails(tree, "deep/@fp32/1", "state-1.msgpack", "deeper than the limit of 64")
    assert_view(tree / "orbax-files/weights/step_3", restored(run, 3))


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"compressor": {"id": "blosc"}}, '("blosc") is compressed with another codec'),
        ({"filters": [{"id": "delta"}]}, "delta"),
        ({"order": "F"}, "Fortran"),
        ({"dtype": "int4"}, '("int4") has a type'),
    ],
)
def test_an_unknown_way_to_store_an_array_is_refused_by_name(mount, source, change, cause):
    run = unpack("orbax-files", source)
    path = run / "step_3/params.dense.bias/.zarray"
    write(path, json.dumps(json.loads(path.read_text()) | change))
    tree = mount(run)
    assert latest(tree) == "step_3"
    assert_view_fails(tree, "fp32/3", "'params.dense.bias'", cause)
