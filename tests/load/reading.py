"""Reading a file as loaders do, and judging what came."""

import errno
import io
import itertools
import mmap
import os
import random
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch

from load.forms import Checkpoint
from load.world import Replaced, Run, unless_removed
from support.tensors import Weights, assert_same, cast, mean


def pieces(start: int, end: int, rng: random.Random) -> list[tuple[int, int]]:
    cuts = sorted({start, end, *(rng.randint(start, end) for _ in range(rng.randrange(6)))})
    spans = list(itertools.pairwise(cuts))
    return rng.sample(spans, len(spans))


def read_mapped(fd: int, spans: Sequence[tuple[int, int]]) -> dict[int, bytes]:
    """The kernel copies out of the mapping: that frees the GIL, and turns SIGBUS into EFAULT."""
    found = {}
    with (
        mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping,
        tempfile.TemporaryFile(buffering=0) as copy,
    ):
        for start, end in spans:
            with memoryview(mapping)[start:end] as span:
                if os.pwrite(copy.fileno(), span, 0) < len(span):
                    raise OSError(errno.EFAULT, "SIGBUS")
            found[start] = os.pread(copy.fileno(), end - start, 0)
    return found


def read_plain(fd: int, spans: Sequence[tuple[int, int]]) -> dict[int, bytes]:
    found = {}
    for start, end in spans:
        data = b""
        while len(data) < end - start:
            more = os.pread(fd, end - start - len(data), start + len(data))
            assert more, f"it ends at {start + len(data)}, before its size"
            data += more
        found[start] = data
    return found


def read(path: Path, rng: random.Random, span: tuple[int, int] | None = None) -> bytes:
    """The span or else the whole file, from one open and in pieces that come in any order."""
    way = rng.choice(["mapped", "mapped", "plain", "direct"])
    fd = os.open(path, os.O_RDONLY | (os.O_DIRECT if way == "direct" else 0))
    try:
        if rng.random() < 0.7:
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        spans = pieces(*(span or (0, os.fstat(fd).st_size)), rng)
        found = (read_mapped if way == "mapped" else read_plain)(fd, spans)
    except (OSError, AssertionError) as error:
        error.add_note(f"in a {way} read of {path}")
        raise
    finally:
        os.close(fd)
    return b"".join(found[start] for start in sorted(found))


def parse(name: str, data: bytes) -> Weights:
    if name.endswith(".safetensors"):
        return dict(safetensors.torch.load(data))
    content = torch.load(io.BytesIO(data), weights_only=True)
    return dict(content.get("model", content.get("module", content)))


def check_view(run: Run, view: str, inputs: Sequence[Checkpoint], rng: random.Random) -> None:
    for checkpoint in inputs:
        checkpoint.views.add(view)
    name = rng.choice(["model.safetensors"] * 4 + ["checkpoint.pt", "pytorch_model.bin"])
    refinement = rng.choice(["", "", "bf16"])
    with unless_removed(inputs):
        data = read(run.path / view / refinement / name, rng)
        want = mean([checkpoint.weights for checkpoint in inputs])
        try:
            assert_same(parse(name, data), cast(want, torch.bfloat16) if refinement else want)
        except Exception as error:
            raise AssertionError(f"{run.path / view / refinement / name} is wrong") from error


@dataclass
class Reader:
    runs: Sequence[Run]
    replaced: Replaced
    large: Path  # A remote file that is larger than the cache.
    large_content: bytes

    def stored_file(self, rng: random.Random) -> None:
        run = rng.choice(self.runs)
        checkpoint = rng.choice(run.live)
        name, want = rng.choice(list(checkpoint.shown.items()))
        with unless_removed([checkpoint]):
            same = read(run.path / name, rng) == want
            assert same, f"{run.path / name} is wrong"

    def single(self, rng: random.Random) -> None:
        run = rng.choice(self.runs)
        checkpoint = rng.choice(run.live)
        check_view(run, f"{rng.choice(['@fp32', '@weights'])}/{checkpoint.name}", [checkpoint], rng)

    def average(self, rng: random.Random) -> None:
        run = rng.choice(self.runs)
        inputs = sorted(rng.sample(run.live, rng.randint(2, 3)), key=lambda each: each.step)
        check_view(run, "@avg/" + "+".join(str(each.step) for each in inputs), inputs, rng)

    def moving(self, rng: random.Random) -> None:
        run = rng.choice(self.runs)
        before = run.live
        with unless_removed(before[-2:]):
            target = os.readlink(run.path / "@avg/last-2")
            steps = [int(step) for step in target.split("+")]
            assert steps[0] >= before[0].step, f"{run.path}: last-2 went back to {target}"
            inputs = [each for step in steps if (each := run.known.get(step))]
            if len(inputs) == len(steps):
                check_view(run, f"@avg/{target}", inputs, rng)

    def listing(self, rng: random.Random) -> None:
        run = rng.choice(self.runs)
        before = run.live
        names = os.listdir(run.path)
        missing = [each.name for each in before if each.name not in names and not each.doomed]
        assert not missing, f"{run.path} does not list {missing}"
        assert len(names) == len(set(names)), f"{run.path} lists a name twice: {names}"

    def window(self, rng: random.Random) -> None:
        start = rng.randrange(len(self.large_content))
        end = min(start + rng.randint(1, 2 << 20), len(self.large_content))
        same = read(self.large, rng, (start, end)) == self.large_content[start:end]
        assert same, f"{self.large} is wrong between {start} and {end}"

    def one_version(self, rng: random.Random) -> None:
        shown = self.replaced.shown
        try:
            data = read(self.replaced.path, rng)
        except OSError:
            if self.replaced.written == shown:
                raise
            return
        same = data == Replaced.content(int.from_bytes(data[:8]))
        assert same, f"{self.replaced.path} is a mix of versions"

    def __call__(self, rng: random.Random) -> None:
        jobs = [self.stored_file, self.single, self.average, self.moving, self.listing]
        rng.choice([*jobs, self.window, self.one_version])(rng)
