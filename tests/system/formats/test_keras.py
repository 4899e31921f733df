"""Runs that Keras wrote. tests/frameworks has Keras load the views."""

import errno
import shutil
import zipfile

import pytest

from support.frameworks import restored, unpack
from support.runs import assert_view, assert_view_fails, cut, names, raises_errno, write
from support.tensors import mean

SUFFIXES = {"keras-archive": ".keras", "keras-weights": ".weights.h5"}


@pytest.mark.parametrize("name", SUFFIXES)
def test_views_have_the_variables_and_no_optimizer(mount_anywhere, source, name):
    run = unpack(name, source)
    cut(run / f"epoch-3{SUFFIXES[name]}")
    tree = mount_anywhere(run)
    assert_view(tree / "weights/latest", restored(run, 2))
    assert_view(tree / "avg/all", mean([restored(run, 1), restored(run, 2)]))


@pytest.mark.parametrize("name", SUFFIXES)
def test_the_weights_file_has_the_mean_in_the_stored_types(mount, source, name):
    run = unpack(name, source)
    view = mount(run) / "avg/all"
    beside = {"config.json", "metadata.json"} if name == "keras-archive" else set()
    own = {"model.safetensors", "checkpoint.pt", "view.json", "model.weights.h5"}
    assert names(view) == own | beside
    for file in beside:
        assert (view / file).read_bytes() == zipfile.Path(run / "epoch-3.keras", file).read_bytes()
    write(source / "copy/1.weights.h5", (view / "model.weights.h5").read_bytes())
    stored, want = restored(run, 3), mean([restored(run, step) for step in (1, 2, 3)])
    rounded = {key: tensor.to(stored[key].dtype) for key, tensor in want.items()}
    assert_view(mount(source / "copy") / "weights/1", rounded)


def test_an_archive_that_was_zipped_again(mount, source):
    run = unpack("keras-archive", source)
    with (
        zipfile.ZipFile(run / "epoch-1.keras") as old,
        zipfile.ZipFile(run / "epoch-4.keras", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        new.writestr("assets/layers/lookup/vocabulary.txt", "a\nb")
        for member in old.namelist():
            new.writestr(member, old.read(member))
    view = mount(run) / "weights/latest"
    assert_view(view, restored(run, 1))
    assert (view / "assets/layers/lookup/vocabulary.txt").read_text() == "a\nb"


def test_the_weights_file_never_keeps_some_of_the_newest_weights(mount, source):
    tree = mount(r"--trainable=layers\.dense_1", unpack("keras-weights", source))
    with raises_errno(errno.EIO):
        (tree / "avg/all/trainable/model.weights.h5").read_bytes()


@pytest.mark.parametrize(
    "file, cause",
    [
        ("compressed.weights.h5", "'vars.0' is chunked, compressed"),
        ("later.weights.h5", "a later version of HDF5"),
        ("keras2.h5", "not as Keras 3 writes"),
    ],
)
def test_other_hdf5_is_refused_by_name(mount, source, run, file, cause):
    shutil.copy(unpack("odd", source) / file, run / "epoch-1.weights.h5")
    assert_view_fails(mount(run), "fp32/latest", cause)


def test_the_parts_of_a_large_model_are_neither_steps_nor_the_model(mount, source, run):
    parts = unpack("odd", source) / "parts"
    shutil.copytree(parts, source / "folders/step_1")
    for step in 1, 2:
        for part in parts.iterdir():
            shutil.copy(part, run / part.name.replace("model", f"epoch-{step}"))
    tree = mount(source)
    assert_view_fails(tree, "folders/fp32/latest", "model.weights.json: is a sharded Keras file")
    assert (tree / "run/latest").readlink().name == "epoch-2.weights.json"
    assert_view_fails(tree, "run/fp32/latest", "epoch-2.weights.json: is a sharded Keras file")
