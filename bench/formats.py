"""The rows for plain pickles and Orbax."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from safetensors.torch import save_file

from bench import model
from bench.bench import Bench, Writer, timed
from bench.figure import Figure, memory
from bench.rows import row
from support.tensors import load

SAVE_WITH_ORBAX = """
import sys
import orbax.checkpoint as ocp
from safetensors.flax import load_file
with ocp.StandardCheckpointer() as checkpointer:
    checkpointer.save(sys.argv[2], load_file(sys.argv[1]))
"""


def plain_pickle_file(run: Path) -> None:
    with (run / "snapshot-100.pkl").open("wb") as file:
        pickle.dump(model.weights(100), file, protocol=4)


def orbax_step(run: Path) -> None:
    plain = run / model.FILE
    save_file(model.weights(100), plain)
    env = {**os.environ, "PYTHONPATH": os.environ["CKPTFS_FRAMEWORKS"], "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", SAVE_WITH_ORBAX, plain, run / "100"], env=env, check=True)
    plain.unlink()


def serve(bench: Bench, writer: Writer) -> Iterator[Figure]:
    want, peak = model.weights(100), 0
    for place, source in ("a local folder", bench.local(writer)), ("S3", bench.remote(writer)):
        with bench.mount(str(source)) as mount:
            seconds = timed(partial(load, mount / "fp32/latest/model.safetensors"), want)
            peak = max(peak, mount.peak_memory())
        yield Figure(f"a load from {place}", seconds, "s")
    yield memory(peak)


@row
def plain_pickle(bench: Bench) -> Iterator[Figure]:
    """fp32/ of a 498 MB file from pickle.dump."""
    yield from serve(bench, plain_pickle_file)


@row
def orbax(bench: Bench) -> Iterator[Figure]:
    """fp32/ of a 498 MB Orbax checkpoint, with OCDBT and zstd."""
    yield from serve(bench, orbax_step)
