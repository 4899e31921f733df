"""A writable mount behaves as its local folder does, and keeps its virtual names out of reach."""

import errno
import mmap
import os
import random
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from support.disk import UNSHARE, may_make_disk
from support.files import into_tar, pack
from support.mount import environment, program, run_ckptfs
from support.runs import (
    assert_absent,
    assert_logged,
    assert_view,
    index,
    names,
    raises_errno,
    save_files,
    save_folder,
    weights,
    write,
)
from support.tensors import assert_same, load
from support.unprivileged import NOBODY


def append(path):
    with path.open("ab") as file:
        file.write(b"x")


CHANGES = {
    "overwrite": lambda path: path.write_bytes(b"x"),
    "append": append,
    "truncate": lambda path: os.truncate(path, 0),
    "chmod": lambda path: path.chmod(0o640),
    "utime": lambda path: os.utime(path, (1, 1)),
    "unlink": os.unlink,
    "rename": lambda path: path.rename(path.with_name("other")),
    "create": lambda path: path.with_name("new").touch(),
    "mkdir": lambda path: path.with_name("new").mkdir(),
    "symlink": lambda path: path.with_name("new").symlink_to("x"),
}


def snapshot(top):
    def describe(path):
        status = path.lstat()
        if path.is_symlink():
            return os.readlink(path)
        content = path.read_bytes() if path.is_file() else None
        return status.st_mode, content

    return {path.relative_to(top): describe(path) for path in top.rglob("*")}


def random_change(chance):
    """A function of the top folder. The few names make collisions and refusals common."""

    def name():
        return "/".join(chance.choices(["a", "b", "step_1", "c.tar"], k=chance.randint(1, 3)))

    one, other, data = name(), name(), chance.randbytes(chance.choice([0, 1, 5000, 200_000]))
    size, mode = chance.randrange(10_000), chance.choice([0o700, 0o755, 0o777])

    def opened(flags):
        def change(top):
            fd = os.open(top / one, flags, mode)
            try:
                os.lseek(fd, size, os.SEEK_SET)
                return os.write(fd, data), os.fstat(fd).st_size
            finally:
                os.close(fd)

        return change

    return chance.choice(
        [
            opened(os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
            opened(os.O_RDWR | os.O_CREAT | os.O_EXCL),
            opened(os.O_WRONLY | os.O_APPEND),
            opened(os.O_RDWR),
            lambda top: os.mkdir(top / one, mode),
            lambda top: os.makedirs(top / one),
            lambda top: os.rmdir(top / one),
            lambda top: os.unlink(top / one),
            lambda top: shutil.rmtree(top / one),
            lambda top: os.rename(top / one, top / other),
            lambda top: os.rename(top / one, top / other),
            lambda top: os.truncate(top / one, size),
            lambda top: os.chmod(top / one, mode),
            lambda top: os.symlink("nowhere/at/all", top / one),
        ]
    )


def outcome(change, top):
    try:
        return change(top)
    except OSError as error:
        return error.errno


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_match_a_plain_folder(mount_s3, bucket, source, tmp_path, seed):
    plain = tmp_path / "plain"
    plain.mkdir()
    tree = mount_s3("--writable", "--hide-views", source, bucket.url())
    chance = random.Random(seed)
    for step in range(250):
        change = random_change(chance)
        assert outcome(change, tree.path) == outcome(change, plain), step
        assert snapshot(tree.path) == snapshot(plain), step
    assert snapshot(source) == snapshot(plain)


def test_without_the_option_every_write_is_refused(mount, source):
    write(source / "file", "kept")
    tree = mount("-o", "rw", source)
    for change in CHANGES.values():
        with raises_errno(errno.EROFS):
            change(tree / "file")
    assert (source / "file").read_text() == "kept"


def test_mapping_syncing_and_copying_in_the_kernel(mount, source, tmp_path):
    tree = mount("--writable", source)
    with (tree / "mapped").open("w+b") as file:
        os.posix_fallocate(file.fileno(), 0, 100_000)
        with mmap.mmap(file.fileno(), 0) as memory:
            memory[70_000:70_003] = b"abc"
            memory.flush()
        os.fsync(file.fileno())
        assert (source / "mapped").read_bytes() == bytes(70_000) + b"abc" + bytes(29_997)
    data = random.Random(0).randbytes(5_000_001)
    shutil.copy2(write(tmp_path / "original", data), tree / "copy")
    assert (tree / "copy").read_bytes() == (source / "copy").read_bytes() == data
    assert (tree / "copy").stat().st_mtime_ns == (tmp_path / "original").stat().st_mtime_ns
    folder = os.open(tree.path, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)
    assert os.statvfs(tree.path).f_blocks == os.statvfs(source).f_blocks


def test_a_reader_sees_what_a_writer_adds(mount, source):
    tree = mount("--writable", source)
    with (tree / "log").open("ab", buffering=0) as log, (tree / "log").open("rb", 0) as reader:
        for line in b"one\n", b"two\n":
            log.write(line)
            assert reader.read() == line


def test_an_open_file_outlives_its_name(mount, source):
    tree = mount("--writable", source)
    (tree / "folder").mkdir()
    with (tree / "folder/file").open("w+b", buffering=0) as file:
        file.write(b"one")
        (tree / "folder").rename(tree / "moved")
        file.write(b"two")
        os.fchmod(file.fileno(), 0o640)
        assert stat.S_IMODE((source / "moved/file").stat().st_mode) == 0o640
        (tree / "moved/file").unlink()
        write(tree / "moved/file", "another")
        os.fchmod(file.fileno(), 0o600)
        file.truncate(4)
        status = os.fstat(file.fileno())
        assert (status.st_size, status.st_nlink, stat.S_IMODE(status.st_mode)) == (4, 0, 0o600)
        assert os.pread(file.fileno(), 10, 0) == b"onet"
    assert (tree / "moved/file").read_text() == "another"


def test_links_and_times(mount, source):
    tree = mount("--writable", source)
    write(tree / "one", "same")
    os.link(tree / "one", tree / "two")
    assert (tree / "one").stat().st_nlink == 2
    assert os.path.samefile(tree / "one", tree / "two")
    assert os.path.samefile(source / "one", source / "two")
    assert (tree / "two").read_text() == "same"
    append(tree / "one")
    assert (tree / "two").read_text() == "samex"
    (tree / "link").symlink_to("one")
    assert (tree / "link").read_text() == "samex"
    os.utime(tree / "link", ns=(1, 2_000_000_003), follow_symlinks=False)
    os.utime(tree / "one", ns=(4, 5_000_000_006))
    for top in tree.path, source:
        assert (top / "link").lstat().st_mtime_ns == 2_000_000_003
        assert (top / "link").stat().st_mtime_ns == 5_000_000_006


def test_tar_packs_and_extracts_in_the_mount(mount, source, tmp_path):
    archive = pack(save_folder(tmp_path / "000100", weights(1)), tmp_path / "packed.tar")
    state = f"--state-dir={tmp_path / 'state'}"
    tree = mount("--writable", state, source)
    subprocess.run(["tar", "-C", tree.path, "-xf", archive], check=True)
    assert snapshot(tree / "000100") == snapshot(tmp_path / "000100")
    subprocess.run(["tar", "-C", tree.path, "-cf", tree / "000200.tar", "000100"], check=True)
    assert {"000100", "000200.tar"} <= names(tree.path) and not (tree / "000200").exists()
    tree.stop()
    assert "000200.tar" in names(mount("--writable", state, source).path)
    assert "000200" in names(mount(source).path)


def test_only_the_marked_spellings_exist(mount, run):
    save_files(run, [1, 2])
    tree = mount("--writable", "--show-views", run)
    assert names(tree.path) - names(run) == {"@latest", "@avg", "@fp32", "@weights"}
    assert_absent(tree / "latest")
    torch.save(weights(9), tree / "best")
    (tree / "latest").write_text("2")
    assert_same(torch.load(run / "best"), weights(9))
    assert_view(tree / "@fp32/latest", weights(2))


def test_a_run_can_be_copied_inside_the_mount(mount, source):
    save_folder(source / "run/000100", weights(1))
    tree = mount("--writable", source)
    assert names(tree / "run") == {"000100"}
    shutil.copytree(tree / "run", tree / "python")
    subprocess.run(["cp", "-r", tree / "run", tree / "cp"], check=True)
    for copy in "python", "cp":
        assert names(source / copy) == {"000100"}
        assert_view(tree / copy / "@latest", weights(1))


def test_nothing_changes_through_a_virtual_name(mount, source):
    save_folder(source / "folders/000100", weights(1))
    save_files(source / "files", [1])
    before = snapshot(source)
    tree = mount("--writable", source)
    spare = write(tree / "spare")
    for name, change in CHANGES.items():
        for folder in "@latest", "@fp32/latest", "@fp32/000100/bf16":
            with raises_errno(errno.EROFS):
                change(tree / "folders" / folder / "model.safetensors")
        if name in ("overwrite", "append", "truncate", "chmod", "utime", "unlink", "rename"):
            with raises_errno(errno.EROFS):
                change(tree / "files/@latest")
    for target in "files/@latest", "files/@best", "@latest", "folders/@latest/model.safetensors":
        with raises_errno(errno.EROFS):
            spare.rename(tree / target)
    with raises_errno(errno.EROFS):
        (tree / "files/@avg").rmdir()
    spare.unlink()
    assert snapshot(source) == before
    assert_logged(tree, "through a virtual link")


@pytest.mark.parametrize("name", CHANGES)
def test_a_checkpoint_changes_by_its_own_name_right_after_resolving(mount, run, name):
    save_folder(run / "000100", weights(1))
    tree = mount("--writable", run)
    before = snapshot(run)
    CHANGES[name]((tree / "@latest").resolve() / "model.safetensors")
    is_dated = name == "utime" and (run / "000100/model.safetensors").stat().st_mtime == 1
    assert is_dated or snapshot(run) != before


def test_reading_the_link_spoils_no_later_change(mount, run):
    save_folder(run / "000100", weights(1))
    tree = mount("--writable", run)
    folder = tree / "000100"
    for path in folder / "optimizer.pt", folder:
        descriptor = os.open(path, os.O_RDONLY)
        os.readlink(tree / "@latest")
        os.fchmod(descriptor, 0o750)
        os.utime(descriptor, (1, 1))
        os.close(descriptor)
        assert stat.S_IMODE(path.stat().st_mode) == 0o750
    for name in "first", "second":
        os.readlink(tree / "@latest")
        os.readlink(tree / "@latest")
        (folder / name).write_text(name)
        assert (run / "000100" / name).read_text() == name
        with raises_errno(errno.EROFS):
            (tree / "@latest" / name).write_text("other")


def test_latest_waits_for_the_last_close(mount, run):
    tree = mount("--writable", run)
    for step in range(1, 30):
        folder = tree / f"{step:06}"
        folder.mkdir()
        with (folder / "notes.txt").open("w"):
            save_file(weights(step), folder / "model.safetensors")
            if step > 1:
                assert os.readlink(tree / "@latest") == f"{step - 1:06}"
        assert os.readlink(tree / "@latest") == folder.name
    with (tree / "000029/model.safetensors").open("r+b"):
        assert "open for writing" in str(index(tree.path))
        assert_same(load(tree / "@latest/model.safetensors"), weights(28))
        (tree / "000029").rename(tree / "000030")
        assert os.readlink(tree / "@latest") == "000028"
    assert os.readlink(tree / "@latest") == "000030"


def test_a_local_archive_is_hidden_and_never_deleted_as_a_folder(mount, run):
    archive = into_tar(save_folder(run / "000100", weights(1)))
    tree = mount("--writable", run)
    write(tree / "000100/eval.json", "{}")
    assert names(tree / "000100") == {"eval.json", "model.safetensors", "optimizer.pt"}
    shutil.rmtree(tree / "000100")
    assert names(tree.path) == set() and names(run) == {archive.name}
    assert run_ckptfs("unhide", tree.path).returncode == 0
    assert_view(tree / "000100", weights(1))
    (tree / archive.name).unlink()
    assert names(run) == set()


def test_a_named_source_takes_writes_under_its_name(mount, source, run, tmp_path):
    write(tmp_path / "other/kept", "kept")
    tree = mount("--writable", f"mine/own={source}", tmp_path / "other")
    write(tree / "mine/own/run/file", "new")
    assert (run / "file").read_text() == "new"
    for path in "file", "mine/file", "kept":
        with raises_errno(errno.EROFS):
            write(tree / path)


@pytest.mark.parametrize(
    ("marks", "words"),
    [("ckptfs marks 2\n", "newer ckptfs"), ("\x7fELF\n", "is damaged")],
    ids=["newer", "damaged"],
)
def test_unusable_state_stops_the_mount(source, tmp_path, marks, words):
    write(tmp_path / "state/marks", marks)
    (tmp_path / "mnt").mkdir()
    ran = run_ckptfs("--writable", f"--state-dir={tmp_path / 'state'}", source, tmp_path / "mnt")
    assert ran.returncode != 0 and words in ran.stderr
    assert (tmp_path / "state/marks").read_text() == marks


def test_two_mounts_cannot_share_their_state(mount, source, tmp_path):
    state = f"--state-dir={tmp_path / 'state'}"
    mount("--writable", state, source)
    with pytest.raises(RuntimeError, match="another writable mount"):
        mount("--writable", state, source)


FILLING = """
mount -t tmpfs -o size=1m none "$1/disk"
mkdir "$1/disk/source"
"$2" --writable --state-dir="$1/disk/state" --cache-dir="$1/cache" "$1/disk/source" "$1/mnt"
trap 'umount -l "$1/mnt"' EXIT
mkdir "$1/mnt/000100"
head -c 2000000 /dev/zero >"$1/mnt/000100/model.pt" || echo full
rm -r "$1/mnt/000100"
head -c 500000 /dev/zero >"$1/mnt/model.pt"
wc -c <"$1/disk/source/model.pt"
"""


def test_a_full_disk_gives_enospc_and_can_be_cleared(tmp_path):
    if not may_make_disk():
        pytest.skip("this user may not make a mount namespace")
    for name in "disk", "mnt":
        (tmp_path / name).mkdir()
    command = [*UNSHARE, "sh", "-ec", FILLING, "sh", tmp_path, program()]
    ran = subprocess.run(command, env=environment({"LC_ALL": "C"}), capture_output=True, text=True)
    assert ran.stdout.split() == ["full", "500000"], ran.stderr
    assert "No space left on device" in ran.stderr


def test_other_users_write_only_where_they_may(mount, source):
    if os.geteuid() != 0:
        pytest.skip("only root can act as another user")
    write(source / "private/file", "kept")
    (source / "shared").mkdir()
    (source / "shared").chmod(0o777)
    tree = mount("--writable", "-o", "allow_other", source)

    def as_nobody(script):
        command = ["sh", "-c", script]
        return subprocess.run(command, cwd=tree.path, user=NOBODY, group=NOBODY, extra_groups=[])

    for script in "echo >private/file", "rm -f private/file", "mkdir private/new":
        assert as_nobody(script).returncode != 0
    assert (
        as_nobody(
            "mkdir shared/own && echo >shared/own/file && chmod 6755 shared/own/file"
        ).returncode
        == 0
    )
    status = (source / "shared/own/file").stat()
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (NOBODY, NOBODY, 0o755)
    assert snapshot(source / "private").keys() == {Path("file")}
