"""get: copies out of the sources, with no mount."""

import os
import resource
import signal
import subprocess

import pytest

from support import ROOT
from support.commands import (
    ABSENT,
    DENIED,
    ODD,
    ODD_SHOWN,
    SOURCE,
    USAGE,
    on_terminal,
    refused,
    report,
    started,
    text,
)
from support.faults import Break, Canned, Only, Stall
from support.files import into_tar
from support.mount import environment, program, wait_until
from support.runs import MB, assert_view, names, save_folder, set_time, weights, write
from support.s3 import CREDENTIALS
from support.stores import READS, assert_bytes, noise

SAMPLES = ROOT / "tests/samples/runs"


@pytest.fixture
def out(tmp_path):
    path = tmp_path / "out"
    path.mkdir()
    return path


@pytest.fixture
def get(tmp_path, out):
    """The arguments that copy `path` to out/copy."""

    def arguments(source, path, *more):
        own = [f"--cache-dir={tmp_path / 'cache'}", f"--path={path}", f"--output={out / 'copy'}"]
        return ["get", source, *own, *more]

    return arguments


@pytest.fixture
def get_s3(get, bucket, proxy):
    return lambda *more: get(bucket.url(), *more, f"--s3-endpoint={proxy.endpoint()}")


def contents(folder):
    files = [each for each in folder.rglob("*") if each.is_file()]
    return {str(each.relative_to(folder)): each.read_bytes() for each in files}


def test_checkpoint_comes_out_of_a_remote_tar(get_s3, bucket, source, run, out):
    folder = save_folder(run / "step2", weights(2))
    write(folder / "deep/er" / ODD, noise(1, 3 * MB))
    write(folder / "empty")
    set_time(folder, 1_700_000_000)
    want = contents(folder)
    into_tar(folder)
    write(run / "step3/model.safetensors", "cut")
    bucket.upload(source)
    told = report(*get_s3("run/latest"), env=CREDENTIALS)
    assert (told["resolved"], told["files"]) == ("run/step2", 4)
    assert told["bytes"] == sum(map(len, want.values()))
    assert contents(out / "copy") == want
    assert (out / "copy/optimizer.pt").stat().st_mtime == 1_700_000_000
    assert names(out) == {"copy"}


def test_view_is_what_a_mount_shows(get, mount, out):
    text(*get(SAMPLES, "/exp1/avg/last-3/bf16/"))
    assert contents(out / "copy") == contents(mount(SAMPLES) / "exp1/avg/last-3/bf16")


def test_run_is_copied_without_virtual_names(get, out):
    text(*get(SAMPLES, "exp1", "--exclude=optimizer*", "--exclude=*.yaml", "--hide-incomplete"))
    assert names(out / "copy") == {"000100", "000200", "000300"}
    assert names(out / "copy/000100") == {"model.safetensors", "state.pth"}


def test_needs_no_fuse(get, source, run, out):
    save_folder(run / "step1", weights(1))
    script = 'mount -t tmpfs none /dev && test ! -e /dev/fuse && exec "$@"'
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    command = [*unshare, "sh", "-c", script, "sh", program()]
    subprocess.run([*command, *get(source, "run/fp32/latest")], env=environment(), check=True)
    assert_view(out / "copy", weights(1))


def test_links_are_kept_only_where_they_still_work(get, source, out, tmp_path):
    write(source / "blobs/one", "in the tree")
    folder = write(source / "snapshot/own", "own").parent
    targets = {
        "near": "own",
        "dangling": "nothing",
        "above": "..",
        "far": "../blobs/one",
        "roundabout": "../snapshot/own",
        "outside": write(tmp_path / "elsewhere", "outside"),
        "folder": "../blobs",
    }
    for name, target in targets.items():
        (folder / name).symlink_to(target)
    (folder / "own").chmod(0o750)
    text(*get(source, "snapshot"))
    copy = out / "copy"
    assert {each.name for each in copy.iterdir() if each.is_symlink()} == set(list(targets)[:3])
    for name in "near", "far", "roundabout", "outside", "folder/one":
        assert (copy / name).read_text() == (folder / name).read_text()
    assert (copy / "own").stat().st_mode & 0o777 == 0o750


def test_nothing_is_replaced_unasked(get, source, out):
    write(source / "folder" / ODD, "new")
    write(out / "copy", "old")
    refused(USAGE, "--force", *get(source, f"folder/{ODD}"))
    refused(USAGE, "exists", *get(source, "folder", "--force"))
    assert (out / "copy").read_text() == "old"
    assert ODD_SHOWN in text(*get(source, f"folder/{ODD}", "--force"))
    assert (out / "copy").read_text() == "new"
    (out / "copy").unlink()
    (out / "copy").mkdir()
    refused(USAGE, "exists", *get(source, f"folder/{ODD}", "--force"))
    text(*get(source, "folder"))
    refused(USAGE, "exists", *get(source, "folder", "--force"))
    os.mkfifo(out / "pipe")
    refused(USAGE, "special", *get(source, f"folder/{ODD}", "--force", f"--output={out}/pipe"))
    assert contents(out) == {f"copy/{ODD}": b"new"}


def test_refusals_leave_nothing(get, out, tmp_path):
    refused(USAGE, "--path and --output", "get", SAMPLES)
    refused(SOURCE, "nowhere", *get(tmp_path / "nowhere", "x"))
    refused(ABSENT, "more complete checkpoints", *get(SAMPLES, "exp1/avg/last-9"))
    refused(USAGE, "name one view", *get(SAMPLES, "exp1/avg"))
    refused(USAGE, "only reads", *get(SAMPLES, "exp1", "--writable"))
    refused(1, "above the top", *get(SAMPLES, "../runs"))
    refused(1, "cannot be written", *get(SAMPLES, "exp1", f"--output={write(tmp_path / 'f')}/x"))
    refused(1, "--allow-incomplete", *get(SAMPLES, "exp1/000400"))
    assert names(out) == set()
    text(*get(SAMPLES, "exp1/000400", "--allow-incomplete"))
    assert contents(out / "copy") == contents(SAMPLES / "exp1/000400")


def test_failure_halfway_leaves_nothing(get_s3, bucket, proxy, out):
    bucket.put_many({"folder/a": b"text", "folder/b": bytes(2 * MB)})
    proxy.inject(Only(Canned(403), "folder/b$"))
    refused(DENIED, "folder/b", *get_s3("folder"), env=CREDENTIALS)
    assert names(out) == set()


def test_full_disk_leaves_nothing(get, source, out):
    write(source / "file", bytes(2 * MB))

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MB, MB))

    with started(*get(source, "file"), preexec_fn=limit, stderr=subprocess.PIPE) as process:
        assert process.wait(30) == 1
        assert b"cannot be written (File too large)" in process.stderr.read()
    assert names(out) == set()


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_interrupted_copy_never_shows(get_s3, bucket, proxy, out, signum):
    data = noise(2, 3 * MB)
    bucket.put_many({"folder/a": b"text", "folder/b": data})
    proxy.inject(Only(Break(Stall), "folder/b$"))
    with started(*get_s3("folder"), env=CREDENTIALS) as process:
        wait_until(lambda: list(out.glob(".*/*/b")), 30)
        process.send_signal(signum)
        assert process.wait(30) == -signum
    assert [name[:4] for name in names(out)] == [".tmp"] * (signum == signal.SIGKILL)
    proxy.inject(None)
    assert "[#" in on_terminal(*get_s3("folder/b", "--cache-size=0"), env=CREDENTIALS)
    assert_bytes((out / "copy").read_bytes(), data)


def test_of_two_copies_the_first_stays(get_s3, bucket, proxy, out):
    bucket.put("file", b"second")
    proxy.inject(Only(Canned(503), READS))
    with started(*get_s3("file"), env=CREDENTIALS) as process:
        wait_until(lambda: names(out), 30)
        write(out / "copy", "first")
        proxy.inject(None)
        assert process.wait(30) == USAGE
    assert contents(out) == {"copy": b"first"}
