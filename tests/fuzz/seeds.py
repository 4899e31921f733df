"""Write each fuzz target's first inputs into FOLDER/TARGET. They are tiny, to mutate quickly."""

import argparse
import bz2
import dataclasses
import gzip
import io
import json
import lzma
import pickle
import sys
import tarfile
import tempfile
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path, PurePosixPath

import numpy as np
import parallel
import texts
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save as safetensors_bytes
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex

from support.frameworks import unpack
from support.zero import model_name, zero_files


def model():
    return OrderedDict(w=torch.arange(6.0).view(2, 3), b=torch.ones(3, dtype=torch.bfloat16))


def states():
    grid = torch.arange(24.0).view(2, 3, 4)
    optimizer = {"state": {0: {"exp_avg": torch.ones(2)}}, "param_groups": [{"params": [0]}]}
    plain = [{1}, frozenset("a"), b"x", bytearray(b"y"), 1 << 70, -0.5, PurePosixPath("a/b")]
    loop = {"state_dict": model()}
    loop["self"] = [loop]
    return [
        model(),
        {"model": model(), "optimizer": optimizer, "epoch": 3, "step": torch.tensor(7)},
        {"t": grid.permute(2, 0, 1), "s": grid[1, ::2], "e": torch.ones(1).expand(4), "g": grid},
        {"ema": {"module.w": torch.nn.Parameter(grid)}, "tied": [grid, grid], "more": plain},
        {"net": model(), "iter": np.float32(2), "args": argparse.Namespace(epoch=np.int64(1))},
        {str(t): torch.zeros(2, dtype=t) for t in (torch.float8_e5m2, torch.cfloat, torch.half)},
        {"none": torch.empty(0, 3), "d": torch.ones(2).double(), "flag": torch.tensor(True)},
        {"sparse": torch.eye(2).to_sparse(), "meta": torch.empty(2, device="meta")},
        torch.nn.Sequential(torch.nn.Linear(2, 1)),
        loop,
        {"model": model(), "ema": {"shadow_params": list(model().values())}, "g": {"a.w": grid}},
        {"m.a.w": grid, "m.b": torch.ones(2), "m_ema.aw": grid, "m_ema.decay": torch.tensor(0.9)},
    ]


def torch_bytes(state, **options):
    file = io.BytesIO()
    torch.save(state, file, **options)
    return file.getvalue()


def pickle_of(state, protocol=2):
    with zipfile.ZipFile(io.BytesIO(torch_bytes(state, pickle_protocol=protocol))) as archive:
        return archive.read("archive/data.pkl")


def zipped(files, method):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return file.getvalue()


def as_zip64(files):
    usual, zipfile.ZIP64_LIMIT = zipfile.ZIP64_LIMIT, 0
    content = zipped(files, zipfile.ZIP_STORED)
    zipfile.ZIP64_LIMIT = usual
    return content


def torch_zips():
    with zipfile.ZipFile(io.BytesIO(torch_bytes(model()))) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    return [
        *map(torch_bytes, states()[:3]),
        zipped(records, zipfile.ZIP_DEFLATED),
        as_zip64(records),
    ]


def adapter_file(settings, parts, **metadata):
    """See check_adapter() in files.c."""
    shapes = {"base.wte.weight": (3, 2), "base.m.weight": (2, 3), "base.m.bias": (2,)}
    shapes |= {f"adapter.{name}": shape for name, shape in parts.items()}
    state = {name: torch.ones(shape) for name, shape in shapes.items()}
    return safetensors_bytes(state, {"lora_adapter_metadata": json.dumps(settings), **metadata})


def adapter_files():
    pair = {"m.lora_A.weight": (1, 3), "m.lora_B.weight": (2, 1)}
    embedding = {"wte.lora_embedding_A": (1, 3), "wte.lora_embedding_B": (2, 1)}
    peft = {"r": 1, "lora_alpha": 2, "alpha_pattern": {"m": 3}, "task_type": "CAUSAL_LM"}
    kohya = {"m.lora_down.weight": (1, 3), "m.lora_up.weight": (2, 1), "m.alpha": ()}
    return [
        adapter_file(peft, pair | embedding | {"m.lora_B.bias": (2,)}, peft=""),
        adapter_file(peft, pair | {"m.lora_magnitude_vector": (2,)}, peft=""),
        adapter_file({"u.r": 1, "u.use_rslora": True}, {f"u.{n}": s for n, s in pair.items()}),
        adapter_file({}, kohya, ss_network_dim="1"),
    ]


def safetensors_files():
    types = torch.int64, torch.half, torch.double, torch.bool, torch.float8_e4m3fn
    return [
        *adapter_files(),
        safetensors_bytes(model(), {"ss_steps": "12"}),
        safetensors_bytes({f"module.{t}": torch.zeros(2, 1, dtype=t) for t in types}),
        safetensors_bytes({'é"\n\x01😀': torch.tensor(1.0), "none": torch.empty(0, 2)}),
    ]


def tarred(members, form):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=form) as archive:
        for name, fields in members.items():
            info = tarfile.TarInfo(name)
            for field, value in fields.items():
                setattr(info, field, value)
            archive.addfile(info, io.BytesIO(b"x" * info.size))
        size = archive.offset
    return file.getvalue()[: size + 1024]


def archives():
    links = {
        "top/d/f": {"size": 5},
        "top/l": {"type": tarfile.SYMTYPE, "linkname": "d/../d"},
        "top/h": {"type": tarfile.LNKTYPE, "linkname": "top/d/f"},
        "top/e": {"type": tarfile.DIRTYPE},
    }
    sparse = {"GNU.sparse.size": "90", "GNU.sparse.numblocks": "2", "GNU.sparse.map": "1,2,50,3"}
    tar = tarred(links, tarfile.USTAR_FORMAT)
    link = io.BytesIO()
    with zipfile.ZipFile(link, "w") as archive:
        info = zipfile.ZipInfo("l")
        info.external_attr = 0o120777 << 16
        archive.writestr(info, "d/../l")
    files = {"top/a": b"a" * 50, "top/d/": b"", "top\\b": b"b"}
    methods = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2
    return [
        tar,
        tarred({"n" * 120: {"size": 1}}, tarfile.GNU_FORMAT),
        tarred({"s": {"size": 5, "pax_headers": sparse, "mtime": 1.5}}, tarfile.PAX_FORMAT),
        gzip.compress(tar, mtime=0),
        bz2.compress(tar, 1),
        lzma.compress(tar, preset=0),
        link.getvalue(),
        as_zip64(files),
        *(zipped(files, method) for method in methods),
    ]


def bundle(files, setting=""):
    """See bundle_open() in fuzz.h. What is neither text nor bytes becomes a torch file."""
    parts = [setting.encode()]
    for name, content in files.items():
        if not isinstance(content, str | bytes):
            name, content = f"!{name}", pickle_of(content)
        parts.append(f"{name}\n".encode() + as_bytes(content))
    return b"\n==>".join(parts)


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def zero_tags(folder=""):
    weights = {"w": torch.ones(2, 3), "b": torch.ones(3)}
    for stage, frozen in (2, False), (2, True), (3, False), (3, True):
        files = zero_files(weights, 2, stage)
        for name in {model_name(), model_name(0), model_name(1)} & set(files) if frozen else ():
            files[name] |= {
                "frozen_param_shapes": {"f": torch.Size([4])},
                "frozen_param_fragments": {"f": torch.ones(4 if stage == 2 else 2)},
                "shared_params": {"tied": "w"},
                "buffer_names": ["n"],
            }
            files[name]["module"]["n"] = torch.tensor(1)
        yield bundle({folder + name: content for name, content in files.items()})


def join_chunks(metadata):
    """Make w the left half of a wider tensor and v its right half, as two ranks would."""
    whole = metadata.state_dict_metadata["model.w"]
    whole.chunks.append(ChunkStorageMetadata(torch.Size([0, 3]), whole.size))
    whole.size = torch.Size([2, 6])
    del metadata.state_dict_metadata["model.v"]
    place = metadata.storage_data.pop(MetadataIndex("model.v", [0, 0]))
    metadata.storage_data[MetadataIndex("model.w", [0, 3])] = place


def distributed_checkpoints(folder=""):
    halves = {"model": {"w": torch.ones(2, 3), "v": torch.ones(2, 3)}}
    for state in halves, {"app": {"model": [torch.ones(2)]}, "step": 2}:
        with tempfile.TemporaryDirectory() as saved:
            metadata = dcp.save(state, checkpoint_id=saved, no_dist=True)
            data = Path(saved, "__0_0.distcp").read_bytes()
        if state is halves:
            join_chunks(metadata)
        content = pickle.dumps(dataclasses.replace(metadata, storage_meta=None))
        yield bundle({f"{folder}.metadata": content, f"{folder}__0_0.distcp": data})


def runs():
    yield next(zero_tags("global_step2/"))
    yield next(distributed_checkpoints("step_2/"))
    tiny = {"w": torch.ones(1)}
    file = safetensors_bytes(tiny)
    history = [{"step": 1, "eval_loss": 0.5}, {"step": 2, "eval_loss": 0.25}]
    yield bundle(
        {
            "checkpoint-1/model.safetensors": file,
            "checkpoint-2/model-00001-of-00001.safetensors": file,
            "checkpoint-2/model.safetensors.index.json": json.dumps(
                {"metadata": {"size": 4}, "weight_map": {"w": "model-00001-of-00001.safetensors"}}
            ),
            "checkpoint-2/config.json": '{"torch_dtype": "float32", "a": {"dtype": null}}',
            "checkpoint-2/training_args.bin": argparse.Namespace(metric_for_best_model="loss"),
            "checkpoint-2/trainer_state.json": json.dumps(
                {"best_metric": 0.25, "log_history": history}
            ),
        }
    )
    key = "ModelCheckpoint{'monitor': 'val_loss', 'mode': 'min'}"
    callbacks = {key: {"best_k_models": {"/x/step=2.ckpt": torch.tensor(0.5)}}}
    yield bundle(
        {
            "step=1-val_loss=0.7.ckpt": {"state_dict": tiny, "global_step": 1},
            "step=2.ckpt": {"state_dict": tiny, "global_step": 2, "callbacks": callbacks},
            "last.ckpt": {"state_dict": tiny, "global_step": 3},
            "best_k_models.yaml": "/x/step=1-val_loss=0.7.ckpt: 0.7\n? /x/step=2.ckpt\n: 0.5\n",
        },
        "hide",
    )
    timm = {"checkpoint-1.pth.tar": {"model": tiny, "metric": 1.5}, "checkpoint-2.pth.tar": tiny}
    yield bundle({**timm, "summary.csv": "epoch,top1\n1,2.5\n2,3\n"}, "metric=top1")
    yield bundle({**timm, "metrics.json": '{"iteration": 1, "AP": 2.5}\n{"it'}, "metric=AP:max")
    scored = {"checkpoint-3.pth.tar": {"model": tiny, "metric": 2.5}}
    yield bundle({**timm, **scored, "args.yaml": "eval_metric: top1\nx: [1]\n"}, "lag")
    yield bundle(
        {
            "iter_0000001/mp_rank_00/model_optim_rng.pt": {"model": tiny},
            "checkpoint-2/global_step2/mp_rank_00_model_states.pt": {"module": tiny},
            "checkpoint-2/latest": "global_step2",
            "latest_checkpointed_iteration.txt": "1\n",
        },
        "mtime",
    )


def plain_pickles():
    nested = torch.nn.Sequential(torch.nn.BatchNorm1d(2, affine=False))
    nested.register_buffer("scratch", torch.ones(1), persistent=False)
    chosen = [*states()[:3], torch.nn.Linear(2, 1), {"ema": nested}]
    return [pickle.dumps(state, protocol) for state in chosen for protocol in (3, 5)]


def npz_files():
    arrays = {"w": np.ones((2, 3), "f4", "F"), "n": np.int64(1), "e": np.zeros((0, 2), "f2")}
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
        members = {f"{name}.npy": io.BytesIO() for name in arrays}
        for file, array in zip(members.values(), arrays.values(), strict=True):
            np.save(file, array)
        yield zipped({name: file.getvalue() for name, file in members.items()}, method)


def other_frameworks():
    with tempfile.TemporaryDirectory() as scratch:
        odd = unpack("odd", Path(scratch))
        hdf5 = (odd / "small.weights.h5").read_bytes()
        members = {"metadata.json": '{"keras_version": "3"}', "model.weights.h5": hdf5}
        folders = [
            {str(f.relative_to(top)): f.read_bytes() for f in sorted(top.rglob("*")) if f.is_file()}
            for top in sorted(odd.glob("small-*"))
        ]
        step = {"_CHECKPOINT_METADATA": "{}", "metrics/metrics": '{"loss": 0.5}'}
        step |= {f"state/{name}": content for name, content in folders[0].items()}
        return {
            "flax": [(odd / "small.msgpack").read_bytes()],
            "keras": [hdf5, zipped(members, zipfile.ZIP_STORED)],
            "orbax": [bundle(files) for files in (*folders, step)],
        }


def main(folder):
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    legacy = [torch_bytes(state, _use_new_zipfile_serialization=False) for state in states()[:3]]
    seeds = {
        "pickle": [pickle_of(state, protocol) for state in states() for protocol in (2, 5)],
        "torch_zip": torch_zips(),
        "torch_legacy": legacy,
        "safetensors": safetensors_files(),
        "archive": archives(),
        "zero": zero_tags(),
        "dcp": distributed_checkpoints(),
        "run": runs(),
        "plain_pickle": plain_pickles(),
        "npz": npz_files(),
        **other_frameworks(),
        **{target: map(bundle, folders) for target, folders in parallel.seeds().items()},
        **texts.SEEDS,
    }
    for target, inputs in seeds.items():
        (folder / target).mkdir(parents=True)
        for number, content in enumerate(inputs):
            (folder / target / str(number)).write_bytes(as_bytes(content))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
