"""Random changes to a local folder, S3 and HDFS, with the mount held to reference.py after each.

CKPTFS_SEEDS=FIRST:END runs other seeds.
"""

import errno
import io
import os
import random
import shutil
import tarfile
import time
import zipfile
from pathlib import PurePosixPath

import pytest
import safetensors.torch

from support.reference import Packed, Saved, complete_steps, nest, overlay, walk
from support.runs import assert_absent, assert_view, names, raises_errno, weights, write
from support.stores import assert_bytes
from support.tensors import mean

SEEDS = range(*map(int, os.environ.get("CKPTFS_SEEDS", "0:3").split(":")))
ROUNDS = 20
REFRESH = 0.2
# Few, so that the sources often disagree about a name.
NAMES = ["a", "b c", "é+%20"]
SUFFIXES = [".tar", ".tar.gz", ".zip"]
SIZES = [0, 1, 100, 100, 100, 4096, 65536, 65537, 300_000]


class Source:
    """The files that a store should hold, and the way to make it so."""

    def __init__(self, put, delete, has_folders):
        self.files, self.stored = {}, {}
        self.put, self.delete, self.has_folders = put, delete, has_folders

    def remove(self, path):
        for each in list(self.files):
            if f"{each}/".startswith(f"{path}/") or path.startswith(f"{each}/"):
                del self.files[each]

    def add(self, path, content):
        self.remove(path)
        self.files[path] = content

    def apply(self):
        before, after = (dict(walk(nest(each))) for each in (self.stored, self.files))
        for path, content in reversed(before.items()):
            is_folder = isinstance(content, dict)
            is_gone = path not in after or is_folder != isinstance(after[path], dict)
            if is_gone and (self.has_folders or not is_folder):
                self.delete(path)
        for path, content in self.files.items():
            if content is not self.stored.get(path):
                self.put(path, bytes(content))
        self.stored = dict(self.files)


def local_source(top, chance):
    def put(path, content):
        if chance.random() < 0.5:
            (top / path).unlink(missing_ok=True)
        write(top / path, content)

    def delete(path):
        shutil.rmtree(top / path) if (top / path).is_dir() else (top / path).unlink()

    return Source(put, delete, has_folders=True)


def pack(name, members, chance):
    """Returns the archive's name and content."""
    suffix, buffer = chance.choice(SUFFIXES), io.BytesIO()
    top = chance.choice(["", f"{PurePosixPath(name).name}/"])
    if suffix == ".zip":
        method = chance.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
        with zipfile.ZipFile(buffer, "w", method) as archive:
            for path, content in members.items():
                archive.writestr(top + path, content)
    else:
        with tarfile.open(fileobj=buffer, mode="w:gz" if "gz" in suffix else "w") as archive:
            for path, content in members.items():
                member = tarfile.TarInfo(top + path)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    packed = Packed(buffer.getvalue())
    packed.members = members
    return name + suffix, packed


def any_bytes(chance):
    return chance.randbytes(chance.choice(SIZES))


def any_path(chance):
    return "/".join(chance.choices(NAMES, k=chance.randint(1, 3)))


def plain_files(source):
    return [path for path, content in sorted(source.files.items()) if type(content) is bytes]


def add_file(source, chance):
    source.add(any_path(chance), any_bytes(chance))


def add_archive(source, chance):
    paths = chance.sample([*NAMES, "in/a", "in/z"], chance.randint(1, 3))
    source.add(*pack(any_path(chance), {path: any_bytes(chance) for path in paths}, chance))


def rewrite_at_the_same_size(source, chance):
    if paths := plain_files(source):
        path = chance.choice(paths)
        source.add(path, chance.randbytes(len(source.files[path])))


def append(source, chance):
    if paths := plain_files(source):
        path = chance.choice(paths)
        source.add(path, source.files[path] + any_bytes(chance))


def remove(source, chance):
    """A file or a folder. A checkpoint goes whole."""
    paths = [path for path, _ in walk(nest(source.files))]
    if paths := [path for path in paths if not (path.startswith("run/") and path.count("/") > 1)]:
        source.remove(chance.choice(paths))


def save_checkpoint(source, chance):
    state = weights(chance.randrange(1000))
    whole, is_cut = safetensors.torch.save(state), chance.random() < 0.3
    saved = Saved(whole[: chance.randrange(len(whole))] if is_cut else whole)
    saved.state = None if is_cut else state
    members = {"model.safetensors": saved, f"{chance.choice(NAMES)}.txt": any_bytes(chance)}
    name = f"run/step_{chance.choice([1, 2, 9, 10])}"
    if chance.random() < 0.5:
        source.add(*pack(name, members, chance))
        return
    source.remove(name)
    for path, content in members.items():
        source.add(f"{name}/{path}", content)


CHANGES = [add_file, add_archive, rewrite_at_the_same_size, append, remove, *[save_checkpoint] * 2]


def check_stored(top, want, former, chance):
    """In any order, so that a lookup does not always follow its folder's listing."""
    paths = {"": want, **dict(walk(want))}
    order = sorted(paths.keys() | {path for path in former if not path.endswith(tuple(SUFFIXES))})
    chance.shuffle(order)
    for path in order:
        if path not in paths:
            with raises_errno(errno.ENOENT, errno.ENOTDIR):
                os.lstat(top / path)
        elif isinstance(paths[path], dict):
            assert names(top / path) == set(paths[path]), path
        else:
            assert (top / path).stat().st_size == len(paths[path]), path
            assert_bytes((top / path).read_bytes(), paths[path])


def check_virtual(run, steps):
    if steps:
        assert os.readlink(run / "latest") == f"step_{max(steps)}"
        # Resolved first: an alias stands still for a process that has loaded through it.
        assert_view((run / "weights/latest").resolve(), steps[max(steps)])
        assert_view((run / "avg/all").resolve(), mean(list(steps.values())))
    else:
        assert_absent(run / "latest")
    if len(steps) >= 2:
        assert os.readlink(run / "avg/last-2") == "+".join(map(str, list(steps)[-2:]))
    else:
        assert_absent(run / "avg/last-2")


@pytest.mark.parametrize("seed", SEEDS)
def test_mount_follows_the_reference(mount_s3, bucket, hdfs_folder, source, seed):
    chance = random.Random(seed)
    by_address = [
        (source, local_source(source, chance)),
        (bucket.url(), Source(bucket.put, bucket.delete, has_folders=False)),
        (hdfs_folder.url(), Source(hdfs_folder.put, hdfs_folder.delete, has_folders=True)),
    ]
    addresses, sources = zip(*by_address[seed % 3 :], *by_address[: seed % 3], strict=True)
    tree = mount_s3("--hide-views", f"--refresh={REFRESH}", "--cache-size=2M", *addresses)
    former = []
    for number in range(ROUNDS):
        for change in chance.choices(CHANGES, k=15 if number == 0 else chance.randint(1, 4)):
            change(chance.choice(sources), chance)
        for each in sources:
            each.apply()
        print(f"Round {number}:", *(sorted(each.files) for each in sources), sep="\n  ")
        time.sleep(REFRESH + 0.02)  # The promise itself, and a tick of the kernel's clock.
        want = overlay([nest(each.files) for each in sources])
        check_stored(tree.path, want, former, chance)
        check_virtual(tree / "run", complete_steps(want.get("run", {})))
        former = [path for path, _ in walk(want)]
