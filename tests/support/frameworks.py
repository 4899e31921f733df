"""The runs that JAX and Keras wrote into tests/fixtures; see tests/frameworks/write_fixtures.py."""

import tarfile
from pathlib import Path

from support.tensors import Weights, load

ARCHIVE = Path(__file__).parents[1] / "fixtures/frameworks.tar.xz"


def unpack(name: str, folder: Path) -> Path:
    """The run `name`, in `folder`."""
    with tarfile.open(ARCHIVE) as archive:
        members = [m for m in archive if Path(m.name).parts[:1] in ((name,), (f"{name}.expected",))]
        archive.extractall(folder, members, filter="data")
    return folder / name


def restored(run: Path, step: int) -> Weights:
    """The weights that the framework itself restored from that step."""
    return load(run.with_suffix(".expected") / f"{step}.safetensors")
