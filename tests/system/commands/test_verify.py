"""ckptfs verify."""

import gzip
import json
import math
import pickle
import shutil
import tarfile
import zipfile

import numpy
import pytest
import torch
import torch.distributed.checkpoint as dcp
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from support import frameworks
from support.commands import ABSENT, DENIED, on_terminal, refused, report, text
from support.faults import Canned, Only, Unavailable
from support.files import into_tar, pack
from support.mount import run_ckptfs
from support.runs import MB, cut, large_weights, save, save_checkpoint, save_files, weights, write
from support.s3 import CREDENTIALS
from support.trainers import fit_lightning, hf_trainer, small_network

pytestmark = pytest.mark.filterwarnings("ignore")

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e5m2]
WITHOUT_INFINITY = [
    torch.float8_e4m3fn,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2fnuz,
    torch.float8_e8m0fnu,
]
COMPLEX = [torch.complex128, torch.complex64, torch.complex32]


def problems(path):
    """The kind of each, by its file and tensor."""
    result = run_ckptfs("verify", "--json", path)
    answer = json.loads(result.stdout)
    assert (result.returncode, result.stderr, answer["state"]) == (1, "", "damaged")
    assert answer["problems_count"] == len(answer["problems"])
    return {(each["path"], each["tensor"]): each["kind"] for each in answer["problems"]}


def assert_sound(path):
    answer = report("verify", path)
    assert answer["state"] == "sound", answer["unchecked"]
    return answer


def spoiled(name="body.weight"):
    state = weights(1)
    state[name].view(-1)[-2] = math.nan
    return state


def overwrite(path, old, new):
    """Change the start of the one place that holds `old`."""
    content = path.read_bytes()
    assert content.count(old) == 1
    with path.open("r+b") as file:
        file.seek(content.index(old))
        file.write(new)


def flip(path, tensor):
    """The last bit of a number in its middle, which stays finite."""
    old = tensor.view(-1)[tensor.numel() // 2 :][:4].numpy().tobytes()
    overwrite(path, old, bytes([old[0] ^ 1]))


def test_the_files_that_macos_adds_are_no_metadata(run):
    dcp.save(weights(1), checkpoint_id=run / "step-1", no_dist=True)
    for name in ".metadata", "__0_0.distcp", "config.json":
        write(run / "step-1" / f"._{name}", b"\0\5\26\7\0\2\0\0Mac OS X".ljust(4096, b"\0"))
    assert_sound(run)


def test_a_config_of_zeros_is_damaged(run):
    save(run / "step-1/model.safetensors", weights(1))
    write(run / "step-1/config.json", bytes(600))
    assert list(problems(run).values()) == ["damaged"]


def test_a_compressed_file_with_nothing_in_it_is_a_problem(run):
    save(run / "step-1/model.safetensors", weights(1))
    write(run / "step-1/extra.pt.gz", gzip.compress(b""))
    assert list(problems(run).values()) == ["incomplete"]


def test_real_trainers_runs_are_sound(mount, source):
    hf_trainer(source / "hf").train()
    fit_lightning(ModelCheckpoint(source / "pl", monitor="wobble", save_top_k=3, save_last=True))
    tree = mount(source)
    answer = assert_sound(tree / "hf")
    files = [path for path in (source / "hf").rglob("*") if path.is_file()]
    assert (answer["checkpoints"], answer["files"]) == (4, len(files))
    assert answer["bytes"] == sum(path.stat().st_size for path in files)
    assert assert_sound(tree / "hf/latest")["resolved"] == "hf/checkpoint-12"
    assert_sound(tree / "hf/avg/last-2")
    assert "sound" in on_terminal("verify", tree / "pl")
    refused(ABSENT, "nothing", "verify", tree / "hf/nothing")


def test_every_floating_type(mount, run):
    state, bad = {}, set()
    for dtype in FLOATS + WITHOUT_INFINITY + COMPLEX:
        limits = torch.finfo(dtype)
        extremes = torch.tensor([limits.max, limits.min, limits.tiny], dtype=torch.float64)
        state[f"{dtype} fine"] = extremes.repeat(1001).to(dtype)
        for number in [math.nan] + [math.inf, -math.inf] * (dtype not in WITHOUT_INFINITY):
            for place in 0, 1027, 3002:
                values = torch.ones(3003, dtype=torch.complex128 if dtype in COMPLEX else None)
                values[place] = complex(1, number) if dtype in COMPLEX else number
                state[name := f"{dtype} {number} {place}"] = values.to(dtype)
                bad.add(name)
    state["integers"] = torch.full((3003,), -1)
    save(run / "all.pt", state)
    assert problems(mount(run) / "all.pt") == {("all.pt", name): "not_finite" for name in bad}


def test_a_nan_is_named_in_every_format(mount, run):
    network = small_network()
    optimizer = torch.optim.Adam(network.parameters())
    network(torch.ones(2, 4)).sum().backward()
    optimizer.step()
    optimizer.state[network[1].bias]["exp_avg_sq"][3] = math.inf
    save(run / "optimizer.pt", {"model": network.state_dict(), "opt": optimizer.state_dict()})
    network[2].weight.data[0, 1] = math.nan
    save(run / "module.pt", network)
    write(run / "plain.pkl", pickle.dumps(spoiled(), protocol=4))
    torch.save(spoiled(), run / "legacy.pt", _use_new_zipfile_serialization=False)
    write(run / "packed.pt.gz", gzip.compress(save(run / "no-suffix", spoiled()).read_bytes()))
    arrays = {name: tensor.numpy() for name, tensor in spoiled().items()}
    numpy.savez(run / "plain.npz", **arrays)
    numpy.savez_compressed(run / "packed.npz", **arrays)
    folder = save(run / "folder/model.safetensors", spoiled()).parent
    pack(folder, run / "tar.tar", "tar")
    pack(folder, run / "model.nemo", "weights")
    shutil.make_archive(str(run / "zip"), "zip", folder)
    shutil.make_archive(str(run / "xz"), "xztar", folder)
    dcp.save({"model": spoiled()}, checkpoint_id=run / "dcp", no_dist=True)
    wide = spoiled()["body.weight"]
    views = {"turned": wide.t(), "column": wide[:, -2], "other": wide[:, 0], "rows": wide[:5]}
    save(run / "views.pt", {**views, "sparse": wide.to_sparse()})

    files = "plain.pkl", "legacy.pt", "packed.pt.gz", "no-suffix", "plain.npz", "packed.npz"
    folders = "folder", "tar", "zip", "xz", "model.nemo/weights"
    assert problems(mount(run).path) == dict.fromkeys(
        [
            *((name, "body.weight") for name in files),
            *((f"{name}/model.safetensors", "body.weight") for name in folders),
            ("optimizer.pt", "opt.state.3.exp_avg_sq"),
            ("module.pt", "2.weight"),
            ("dcp/__0_0.distcp", "model.body.weight"),
            *(("views.pt", name) for name in ("turned", "column", "sparse.1.1")),
        ],
        "not_finite",
    )


@pytest.mark.parametrize("name", ["flax", "keras-weights", "keras-archive", "orbax", "orbax-zarr3"])
def test_other_frameworks(mount, source, name):
    run = frameworks.unpack(name, source)
    tree = mount(source)
    assert assert_sound(tree / name)["tensors"] >= 3 * len(frameworks.restored(run, 1))
    files = [path for path in sorted(run.rglob("*")) if path.is_file()]
    cut(max(files, key=lambda path: path.stat().st_size), 40)
    assert set(problems(tree / name).values()) == {"incomplete"}


@pytest.mark.parametrize(
    ("name", "file"), [("flax", "checkpoint_2"), ("keras-weights", "epoch-2.weights.h5")]
)
def test_a_nan_in_another_frameworks_file(mount, source, name, file):
    run = frameworks.unpack(name, source)
    content = (run / file).read_bytes()
    stored = {
        key: tensor.numpy().tobytes()
        for key, tensor in sorted(frameworks.restored(run, 2).items())
        if tensor.dtype == torch.float32
    }
    key = next(key for key, data in stored.items() if content.count(data) == 1)
    overwrite(run / file, stored[key], b"\xff" * 4)
    assert problems(mount(source) / name) == {(f"{name}/{file}", key): "not_finite"}


def test_a_nan_in_an_orbax_chunk(mount, source):
    chunk = frameworks.unpack("odd", source) / "small-zarr3/w/c/1/0"
    chunk.write_bytes(b"\xff" * 4 + chunk.read_bytes()[4:])
    assert problems(mount(source) / "odd/small-zarr3") == {("odd/small-zarr3", "w"): "not_finite"}


def test_infinities_that_healthy_checkpoints_have(mount, run):
    healthy = {
        "callbacks": {"EarlyStopping": EarlyStopping("loss").state_dict()},
        "best_loss": math.inf,
        "observer": torch.ao.quantization.MinMaxObserver().state_dict(),
        "attn.bias": torch.nn.Transformer.generate_square_subsequent_mask(40),
        "attn.future_mask": torch.tensor([0.5, -math.inf]),
    }
    sick = {
        "score.bias": torch.tensor([math.inf]),
        "callbacks.ema.w": torch.tensor([1, math.inf]),
        "mask_token": torch.tensor([1, -math.inf]),
        "attn.mask": torch.tensor([0, math.nan]),
        "max_exp_avg_sq": torch.tensor([0, math.inf]),
    }
    save(run / "healthy.pt", healthy)
    save(run / "sick.pt", sick)
    tree = mount(run)
    assert assert_sound(tree / "healthy.pt")["expected_count"] == 5
    assert problems(tree / "sick.pt") == {("sick.pt", name): "not_finite" for name in sick}


def test_wrong_checksums(mount, run):
    state = large_weights(1, 20 * MB)
    tensor = state["layer.7.weight"]
    flip(save(run / "tensor.pt", state), tensor)
    flip(save(run / "unused.pt", {"start": tensor[:2]}), tensor)
    overwrite(save(run / "pickle.pt", weights(1)), b"body.bias", b"c")
    overwrite(save(run / "start.bin", weights(1)), (run / "start.bin").read_bytes()[:50], bytes(50))
    dcp.save({"w": tensor}, checkpoint_id=run / "dcp", no_dist=True)
    flip(run / "dcp/__0_0.distcp", tensor)
    large = save(run / "large.safetensors", state)
    with zipfile.ZipFile(run / "zip.zip", "w") as archive:
        archive.write(large, "model.safetensors")
    flip(run / "zip.zip", tensor)
    large.unlink()

    tree = mount(run)
    found = problems(tree.path)
    assert set(found.values()) == {"damaged"}
    assert {("tensor.pt", "layer.7.weight"), ("dcp/__0_0.distcp", "w")} < set(found)
    others = {"unused.pt", "pickle.pt", "start.bin", "zip/model.safetensors"}
    assert {path for path, _ in found} == {"tensor.pt", "dcp/__0_0.distcp", *others}
    line, summary = run_ckptfs("verify", tree / "tensor.pt").stdout.splitlines()
    assert "tensor.pt: layer.7.weight: tensor/data/7: does not match its checksum" in line
    assert "1 problem (1 file" in summary


def test_cut_and_missing_files(mount, run):
    for step in range(1, 7):
        save_checkpoint(run, step)
    cut(run / "checkpoint-2/model.safetensors")
    cut(run / "checkpoint-2/optimizer.pt")
    archive = into_tar(run / "checkpoint-3")
    with tarfile.open(archive) as tar:
        cut(archive, tar.getmember("checkpoint-3/optimizer.pt").offset_data + 100)
    (run / "checkpoint-6/optimizer.pt").unlink()
    shards = {"weight_map": {"a": "model-1-of-2.safetensors", "b": "model-2-of-2.safetensors"}}
    write(run.parent / "hf/model.safetensors.index.json", json.dumps(shards))
    save(run.parent / "hf/model-1-of-2.safetensors", {"a": torch.ones(2)})

    tree = mount(run.parent)
    assert_sound(tree / "run/checkpoint-1")
    assert problems(tree / "run/checkpoint-6") == {("run/checkpoint-6", None): "incomplete"}
    cut_files = "2/model.safetensors", "2/optimizer.pt", "3", "3/optimizer.pt", "6"
    expected = {(f"run/checkpoint-{name}", None): "incomplete" for name in cut_files}
    assert problems(tree / "run") == expected
    assert "lacks model-2-of-2.safetensors" in run_ckptfs("verify", tree / "hf").stdout
    assert problems(mount(run.parent / "hf").path) == {("", None): "incomplete"}


def test_what_is_not_understood_is_not_sound(mount, run):
    save(run / "model.pt", {**weights(1), "array": numpy.ones(3)})
    write(run / "model.gguf", b"GGUF" + bytes(100))
    write(run / "data.bin", bytes(range(200)))
    write(run / "notes/README.md", "text")
    tree = mount(run)
    answer = report("verify", tree.path)
    assert answer["state"] == report("verify", tree / "notes")["state"] == "unchecked"
    unchecked = [(each["path"], each["tensor"]) for each in answer["unchecked"]]
    assert unchecked == [("data.bin", None), ("model.gguf", None), ("model.pt", "array")]
    assert "3 parts unchecked" in text("verify", tree.path)


def test_without_a_mount(s3, bucket, run, tmp_path):
    save_checkpoint(run, 1)
    save(save_checkpoint(run, 2) / "model.safetensors", spoiled())
    into_tar(run / "checkpoint-2")
    options = f"--cache-dir={tmp_path / 'cache'}", f"--s3-endpoint={s3.endpoint}"
    for top in str(run), bucket.upload(run, "run"):
        assert ": sound" in text("verify", *options, f"{top}/checkpoint-1", env=CREDENTIALS)
        for path in top, f"{top}/latest", f"{top}/checkpoint-2.tar":
            result = run_ckptfs("verify", *options, path, env=CREDENTIALS)
            assert result.returncode == 1
            assert f"{top}/checkpoint-2/model.safetensors: body.weight: has 1 NaN" in result.stdout


def test_each_byte_is_fetched_once(mount_s3, bucket, proxy, run):
    save(run / "step-1/model.safetensors", large_weights(1, 8 * MB))
    save(run / "step-1/optimizer.pt", large_weights(2, 8 * MB))
    dcp.save(large_weights(3, 8 * MB), checkpoint_id=run / "step-2", no_dist=True)
    answer = assert_sound(mount_s3("--cache-size=0", bucket.upload(run, "run")).path)
    assert answer["tensors"] == 48
    assert 1 <= proxy.traffic().fetched_data / answer["bytes"] < 1.2


@pytest.mark.parametrize(
    ("fault", "code"),
    [(Unavailable(), 1), (Canned(403, "<Error><Code>AccessDenied</Code></Error>"), DENIED)],
)
def test_a_failing_store_is_no_damage(mount_s3, bucket, proxy, run, fault, code):
    save_files(run, [1, 2])
    tree = mount_s3("--timeout=2", bucket.upload(run, "run"))
    proxy.inject(Only(fault, "checkpoint-1"))
    result = run_ckptfs("verify", "--json", tree.path)
    answer = json.loads(result.stdout)
    assert (result.returncode, answer["state"], answer["problems"]) == (code, "failed", [])
    assert "checkpoint-1.pth" in result.stderr
