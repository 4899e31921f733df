"""Changes through a writable mount."""

import contextlib
import mmap
import os
import random
from dataclasses import dataclass, field
from pathlib import Path

from load.commands import ask
from load.forms import Files
from load.reading import read
from load.world import Folder, Remote, is_gone


@dataclass
class Scribbler:
    """Shares its folders with others, but not the names that start with `owner`."""

    folder: Path
    owner: str
    files: dict[Path, bytearray] = field(default_factory=dict)

    def any_path(self, rng: random.Random) -> Path:
        return self.folder / rng.choice(["left", "right"]) / f"{self.owner}{rng.choice('abcd')}.log"

    def create(self, path: Path, rng: random.Random) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.files[path] = bytearray(rng.randbytes(rng.randint(1, 300_000)))
        path.write_bytes(self.files[path])

    def append(self, path: Path, rng: random.Random) -> None:
        with path.open("ab") as file:
            file.write(more := rng.randbytes(rng.randint(1, 9000)))
        self.files[path] += more

    def cut(self, path: Path, rng: random.Random) -> None:
        size = rng.randint(1, len(self.files[path]))
        os.truncate(path, size)
        del self.files[path][size:]

    def store(self, path: Path, rng: random.Random) -> None:
        at = rng.randrange(len(self.files[path]))
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            mapping[at] = self.files[path][at] = rng.randrange(256)

    def move(self, path: Path, rng: random.Random) -> None:
        target = self.any_path(rng)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
        self.files[target] = self.files.pop(path)

    def remove(self, path: Path, _: random.Random) -> None:
        with path.open("rb") as file:
            path.unlink()
            same = file.read() == self.files.pop(path)
        assert same, f"{path} changed when it was removed"

    def __call__(self, rng: random.Random) -> None:
        path = self.any_path(rng)
        changes = [self.create, self.append, self.cut, self.store, self.move, self.remove]
        (rng.choice(changes) if path in self.files else self.create)(path, rng)
        listed = {each for each in path.parent.iterdir() if each.name.startswith(self.owner)}
        want = {each for each in self.files if each.parent == path.parent}
        assert listed == want, f"{path.parent} lists {listed}, not {want}"
        if path in self.files:
            same = read(path, rng) == self.files[path]
            assert same, f"{path} is wrong"


@dataclass
class Hider:
    """Removes a remote-only file, and has it shown again."""

    path: Path
    content: bytes

    def __call__(self, rng: random.Random) -> None:
        self.path.unlink()
        assert is_gone(self.path), f"{self.path} is still there"
        ask("unhide", self.path)
        assert read(self.path, rng) == self.content, f"{self.path} is wrong"


@dataclass
class Uploaded:
    """Saved through a mount that uploads, and that frees the local copies while they are read."""

    tree: Path
    source: Path
    remote: Remote

    def save(self, run: str, files: Files) -> None:
        Folder(self.tree).save(run, files)
        ask("sync", self.tree / run)
        for name, data in files.items():
            same = self.remote.bucket.get(f"{run}/{name}") == data
            assert same, f"the upload of {run}/{name} is wrong"

    def remove(self, run: str, files: Files) -> None:
        ask("sync", self.tree / run)
        with contextlib.suppress(FileNotFoundError):
            Folder(self.source).remove(run, files)
        self.remote.remove(run, files)
