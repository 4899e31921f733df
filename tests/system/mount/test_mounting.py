"""The command line, start-up errors, and a mount's life."""

import errno
import os
import shutil
import signal
import subprocess

import pytest

from support import ROOT
from support.commands import NO_MOUNT, assert_fails
from support.faults import Unavailable
from support.mount import environment, is_mounted, program, run_ckptfs, unmount
from support.runs import names, raises_errno, save_files, write
from support.s3 import CREDENTIALS


@pytest.fixture
def mountpoint(tmp_path):
    path = tmp_path / "mount point"
    path.mkdir()
    yield path
    unmount(path)


@pytest.fixture
def ckptfs(tmp_path):
    """Run the command in tmp_path, with the default cache in there too."""

    def call(*arguments, env=None):
        homes = {"XDG_CACHE_HOME": str(tmp_path / "xdg"), "XDG_STATE_HOME": str(tmp_path / "state")}
        return run_ckptfs(*arguments, env={**homes, **(env or {})}, cwd=tmp_path)

    return call


def assert_refused(result, mountpoint, *words):
    assert result.returncode > 0
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for word in words:
        assert word in result.stderr
    assert not is_mounted(mountpoint)


def test_foreground_daemon_ends_when_unmounted(mount, source):
    write(source / "a", "text")
    tree = mount(source)
    assert (tree / "a").read_text() == "text"
    subprocess.run(["fusermount3", "-u", tree.path], check=True)
    assert tree.process.wait(10) == 0


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
def test_signal_unmounts(mount, source, signum):
    tree = mount(source)
    os.listdir(tree.path)
    tree.process.send_signal(signum)
    assert tree.process.wait(10) == 0
    assert not is_mounted(tree.path)


@pytest.mark.parametrize("subcommand", [[], ["mount"]])
def test_detached_mount_is_usable_on_return(ckptfs, run, mountpoint, subcommand):
    save_files(run, [1, 2])
    result = ckptfs(*subcommand, "source", mountpoint.name)
    assert result.returncode == 0, result.stderr
    assert os.readlink(mountpoint / "run/latest") == "checkpoint-2.pth"


def test_detached_mount_reads_s3_and_has_a_default_cache(ckptfs, s3, bucket, mountpoint, tmp_path):
    bucket.put("a", b"remote")
    result = ckptfs(f"--s3-endpoint={s3.endpoint}", bucket.url(), mountpoint, env=CREDENTIALS)
    assert result.returncode == 0, result.stderr
    assert (mountpoint / "a").read_bytes() == b"remote"
    assert names(tmp_path / "xdg/ckptfs")


def test_mounting_over_a_live_mount_is_refused(ckptfs, source, mountpoint, tmp_path):
    write(source / "file", "text")
    (tmp_path / "link").symlink_to(mountpoint)
    assert ckptfs(source, mountpoint).returncode == 0
    for spelling in mountpoint, "link/":
        assert_fails(ckptfs(source, spelling), NO_MOUNT, "mounted already", "ckptfs unmount")
    assert (mountpoint / "file").read_text() == "text"
    assert ckptfs("unmount", mountpoint).returncode == 0
    assert not is_mounted(mountpoint)
    assert ckptfs(source, mountpoint).returncode == 0


@pytest.mark.parametrize("options", [[], ["--log-file=log"]])
def test_an_empty_prefix_gets_a_warning(ckptfs, s3, bucket, mountpoint, options):
    bucket.put_many({"runs/a": b"remote", "marked/": b"", "marked/a": b"remote"})
    sources = [bucket.url(prefix) for prefix in ("runs", "run", "marked")]
    result = ckptfs(f"--s3-endpoint={s3.endpoint}", *options, *sources, mountpoint, env=CREDENTIALS)
    assert result.returncode == 0
    (line,) = result.stderr.splitlines()
    assert f"warning: {bucket.url('run')}: holds nothing; check the prefix" in line
    assert names(mountpoint) == {"a"}


def test_a_new_upload_target_is_no_mistake_and_an_outage_no_emptiness(
    mount_s3, bucket, proxy, source
):
    options = f"--upload={bucket.url('new')}", source
    tree = mount_s3(*options)
    assert "holds nothing yet, which is right for a first job" in tree.log()
    tree.stop()
    proxy.inject(Unavailable())
    log = mount_s3("--timeout=1", *options).log()
    assert "Mounting all the same" in log
    assert "holds nothing" not in log


def test_log_file_holds_the_cause_of_an_error(ckptfs, run, mountpoint, tmp_path):
    save_files(run, [1, 2])
    os.truncate(run / "checkpoint-2.pth", 100)
    assert ckptfs("--log-file=my.log", run, mountpoint).returncode == 0
    with raises_errno(errno.EIO):
        (mountpoint / "fp32/2/model.safetensors").read_bytes()
    assert "checkpoint-2.pth" in (tmp_path / "my.log").read_text()


@pytest.mark.parametrize(
    "options",
    [
        ["--hide-views", r"--pattern=snap(\d+)x\.pth"],
        ["-o", "hide-views", "-o", r"pattern=snap(\d+)x\.pth"],
        ["-o", r"rw,nosuid,hide-views,pattern=snap(\d+)x\.pth"],
    ],
)
def test_options_in_each_spelling(mount, run, options):
    save_files(run, [9, 10], "snap{}x.pth")
    tree = mount(*options, run)
    assert names(tree.path) == {"snap9x.pth", "snap10x.pth"}
    assert os.readlink(tree / "latest") == "snap10x.pth"


def test_help_lists_the_options(ckptfs):
    result = ckptfs("--help")
    assert result.returncode == 0
    for option in "cache-dir", "cache-size", "s3-endpoint", "refresh", "timeout", "metric":
        assert f"--{option}" in result.stdout


@pytest.mark.parametrize(
    ("options", "word"),
    [
        (["--no-such-option"], "no-such-option"),
        (["-o", "no-such-option=1"], "no-such-option"),
        (["--cache-size=lots"], "cache-size"),
        (["--cache-size=-1G"], "cache-size"),
        (["--refresh=soon"], "refresh"),
        (["--timeout=-3"], "timeout"),
        (["--order=size"], "order"),
        (["--pattern=(unclosed"], "pattern"),
        (["--pattern=no-group"], "pattern"),
        (["--metric=loss:sideways"], "metric"),
        (["--metric-lag=x"], "metric-lag"),
        (["--trainable=["], "trainable"),
        (["--log-file=no/such/folder/log"], "no/such/folder"),
        (["ftp://127.0.0.1/runs"], "ftp"),
        (["no-such-folder"], "no-such-folder"),
    ],
)
def test_bad_argument_is_one_line(ckptfs, source, mountpoint, options, word):
    assert_refused(ckptfs(*options, source, mountpoint), mountpoint, word)


def test_missing_source(ckptfs, mountpoint):
    assert_refused(ckptfs(mountpoint), mountpoint)


def test_missing_mountpoint(ckptfs, source, tmp_path):
    assert_refused(ckptfs(source, tmp_path / "nowhere"), tmp_path / "nowhere", "nowhere")


def test_missing_bucket(ckptfs, s3, mountpoint):
    result = ckptfs(
        f"--s3-endpoint={s3.endpoint}", "s3://mislaid/runs", mountpoint, env=CREDENTIALS
    )
    assert_refused(result, mountpoint, "mislaid", "bucket")


@pytest.mark.parametrize("wrong", CREDENTIALS)
def test_refused_key(ckptfs, s3, bucket, mountpoint, wrong):
    keys = {**CREDENTIALS, wrong: "not-the-right-one"}
    result = ckptfs(f"--s3-endpoint={s3.endpoint}", bucket.url(), mountpoint, env=keys)
    assert_refused(result, mountpoint, bucket.name, "key")
    assert keys["AWS_SECRET_ACCESS_KEY"] not in result.stderr


def test_no_credentials(ckptfs, s3, bucket, mountpoint):
    result = ckptfs(f"--s3-endpoint={s3.endpoint}", bucket.url(), mountpoint)
    assert_refused(result, mountpoint, "AWS_ACCESS_KEY_ID")


def test_missing_fuse_device(source, mountpoint, tmp_path):
    """In a mount namespace of its own, whose /dev is empty as in a plain container."""
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a mount namespace")
    script = 'mount -t tmpfs none /dev && touch /dev/null && exec "$@"'
    command = [program(), "-f", f"--cache-dir={tmp_path / 'cache'}", source, mountpoint]
    result = subprocess.run(
        [*unshare, "sh", "-c", script, "sh", *command],
        env=environment(),
        capture_output=True,
        text=True,
        timeout=30,
    )
    assert_refused(result, mountpoint, "/dev/fuse")


@pytest.mark.parametrize("options", [[], ["-o", "rw"]])
def test_every_write_is_refused(mount, run, options):
    save_files(run, [1])
    tree = mount(*options, run)
    stored, new = tree / "checkpoint-1.pth", tree / "new"
    for change in [
        lambda: new.write_text("x"),
        lambda: stored.open("ab"),
        lambda: (tree / "latest").open("r+b"),
        lambda: (tree / "fp32/1/model.safetensors").open("r+b"),
        lambda: os.truncate(stored, 0),
        lambda: os.mkdir(new),
        lambda: os.symlink("x", new),
        lambda: os.link(stored, new),
        lambda: os.rename(stored, new),
        lambda: os.chmod(stored, 0o600),
        lambda: os.utime(stored, (1, 1)),
        lambda: os.unlink(stored),
        lambda: shutil.rmtree(tree.path),
    ]:
        with raises_errno(errno.EROFS):
            change()
    assert names(run) == {"checkpoint-1.pth"}


def test_demo_tours_the_samples():
    env = environment({"CKPTFS": str(program())})
    result = subprocess.run([ROOT / "scripts/demo"], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for line in "latest -> 000300", "best -> 000200", "last-3 -> 100+200+300", '"0.weight"':
        assert line in result.stdout


def test_demo_mounts_the_sources_that_it_is_given(source, mountpoint, tmp_path):
    write(source / "mine")
    command = [ROOT / "scripts/demo", "--cache-dir=cache", "source", mountpoint]
    subprocess.run(command, env=environment({"CKPTFS": str(program())}), cwd=tmp_path, check=True)
    assert names(mountpoint) == {"mine"}
