"""JAX, Keras and Ultralytics write runs and load views: `scripts/test frameworks`."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from support.mount import mounted

os.environ.update(KERAS_BACKEND="jax", JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", AWS_EC2_METADATA_DISABLED="true")


@pytest.fixture
def run(tmp_path: Path) -> Path:
    path = tmp_path / "run"
    path.mkdir()
    return path


@pytest.fixture
def mount(tmp_path: Path) -> Iterator[Callable[[Path], Path]]:
    """Mounts one folder, once."""
    with contextlib.ExitStack() as stack:

        def start(folder: Path) -> Path:
            daemon = stack.enter_context(mounted(tmp_path / "mount", [folder]))
            stack.callback(lambda: print(daemon.log()))
            return daemon.path

        yield start
