"""Views of small pretrained models, as their own libraries load them: `scripts/test loaders`."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from support.mount import Argument, Mount, mounted

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture
def run(tmp_path: Path) -> Path:
    return tmp_path / "source/run"


@pytest.fixture
def mount(tmp_path: Path) -> Iterator[Callable[..., Mount]]:
    """mount(*options) mounts the folder that `run` is in."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start(*options: Argument) -> Mount:
            work = tmp_path / f"mount{next(numbers)}"
            return stack.enter_context(mounted(work, [*options, tmp_path / "source"]))

        yield start


@pytest.fixture
def and_copy(tmp_path: Path) -> Callable[[Path], Iterator[Path]]:
    """and_copy(view) gives the view, and then a copy of what it lists."""

    def both(view: Path) -> Iterator[Path]:
        yield view
        yield Path(shutil.copytree(view, tmp_path / "copy"))
        shutil.rmtree(tmp_path / "copy")

    return both
