"""The sources as they should be at each moment, and the jobs that change them."""

import contextlib
import os
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from load.forms import Checkpoint, Files, Form, random_weights
from support.mount import wait_until
from support.s3 import Bucket

KEPT = 5
PATIENCE = 120


class Place(Protocol):
    def save(self, run: str, files: Files) -> None: ...
    def remove(self, run: str, files: Files) -> None: ...


@dataclass
class Folder:
    """Files grow in place, so that the mount meets them half written."""

    path: Path

    def save(self, run: str, files: Files) -> None:
        for name, data in files.items():
            (self.path / run / name).parent.mkdir(parents=True, exist_ok=True)
            with (self.path / run / name).open("wb", buffering=0) as file:
                file.write(data[: len(data) // 2])
                file.write(data[len(data) // 2 :])

    def remove(self, run: str, files: Files) -> None:
        for name in files:
            (self.path / run / name).unlink()
        for folder in {os.path.dirname(name) for name in files} - {""}:
            (self.path / run / folder).rmdir()


@dataclass
class Remote:
    bucket: Bucket

    def save(self, run: str, files: Files) -> None:
        for name, data in files.items():
            self.bucket.put(f"{run}/{name}", data)

    def remove(self, run: str, files: Files) -> None:
        for name in files:
            self.bucket.delete(f"{run}/{name}")


def is_gone(path: Path) -> bool:
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


@dataclass
class Run:
    """Its checkpoints take the forms and the places in turn. Only one thread changes it."""

    path: Path
    forms: Sequence[Form]
    places: Sequence[Place]
    live: tuple[Checkpoint, ...] = ()  # Seen in the mount, and not doomed.
    known: dict[int, Checkpoint] = field(default_factory=dict)  # Also those coming or going.

    def place(self, step: int) -> Place:
        return self.places[step % len(self.places)]

    def add(self, rng: random.Random) -> Checkpoint:
        step = max(self.known, default=0) + 1
        form = self.forms[step % len(self.forms)]
        checkpoint = self.known[step] = form(step, random_weights(rng.getrandbits(32)))
        self.place(step).save(self.path.name, checkpoint.stored)
        return checkpoint

    def fill(self, rng: random.Random) -> None:
        self.live = tuple(self.add(rng) for _ in range(KEPT))

    def advance(self, rng: random.Random) -> None:
        new, old = self.add(rng), self.live[0]
        wait_until(lambda: os.readlink(self.path / "@latest") == new.name, PATIENCE)
        self.live = (*self.live[1:], new)
        old.doomed = True
        self.place(old.step).remove(self.path.name, old.stored)
        wait_until(lambda: is_gone(self.path / old.name), PATIENCE)
        # Only a lookup, or a lack of memory, makes the kernel let go of a name that is gone.
        wait_until(lambda: all(is_gone(self.path / view) for view in list(old.views)), PATIENCE)
        del self.known[old.step]


@contextlib.contextmanager
def unless_removed(inputs: Sequence[Checkpoint]) -> Iterator[None]:
    """An error is in order only if an input has been removed. A wrong byte never is."""
    try:
        yield
    except OSError:
        if not any(checkpoint.doomed for checkpoint in inputs):
            raise


@dataclass
class Replaced:
    """A remote file that is overwritten again and again. Each version starts with its number."""

    path: Path
    remote: Remote
    shown: int = 0  # The version that the mount has been seen to have.
    written: int = 0  # The last one whose upload has started.

    @staticmethod
    def content(version: int) -> bytes:
        """Two versions in a row have one size, so that the size cannot tell them apart."""
        return version.to_bytes(8) + random.Random(version).randbytes(700_000 + version // 2 % 9)

    def save(self) -> None:
        self.remote.save(self.path.parent.name, {self.path.name: self.content(self.written)})

    def is_current(self) -> bool:
        with contextlib.suppress(OSError), self.path.open("rb") as file:
            return int.from_bytes(file.read(8)) == self.written
        return False

    def advance(self, _: random.Random) -> None:
        self.written += 1
        self.save()
        wait_until(self.is_current, PATIENCE)
        self.shown = self.written
