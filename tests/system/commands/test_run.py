"""ckptfs run: a mount that lasts as long as one command."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.commands import NO_MOUNT, SOURCE, USAGE, assert_fails, started
from support.mount import is_mounted, run_ckptfs, unmount, wait_until
from support.runs import save_files, write
from support.s3 import CREDENTIALS

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@pytest.fixture
def mountpoint(tmp_path):
    path = tmp_path / "new/mount point"
    yield path
    is_left = is_mounted(path)
    unmount(path)
    assert not is_left


@pytest.fixture
def job(source, mountpoint, tmp_path):
    """job(script, *options, store=None) gives the arguments; $0 is the mountpoint."""

    def arguments(script, *options, store=None):
        folders = f"--cache-dir={tmp_path}/cache", f"--state-dir={tmp_path}/state"
        uploads = ["--writable", f"--upload={store}", source, store] if store else [source]
        return "run", *folders, *options, *uploads, mountpoint, "--", "sh", "-c", script, mountpoint

    return arguments


def children(process):
    """The daemon, and then the command."""
    listed = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
    return [int(each) for each in listed.split()]


@pytest.mark.parametrize(
    ("script", "status"), [("true", 0), ("exit 42", 42), ("kill -KILL $$", 137)]
)
def test_output_and_status_are_the_commands(job, run, script, status):
    save_files(run, [1, 2])
    result = run_ckptfs(*job(f'readlink "$0/run/latest"; echo "$@"; {script}'), "--help", "--")
    assert (result.returncode, result.stdout) == (status, "checkpoint-2.pth\n--help --\n")
    assert result.stderr == ""


def test_what_cannot_start(job, source, mountpoint):
    mounting = job("")[:-4]
    assert_fails(run_ckptfs(*mounting, "no-such-program"), 127, "no-such-program")
    assert_fails(run_ckptfs(*mounting, write(source / "text")), 126, "text")
    assert_fails(run_ckptfs(*mounting), USAGE, "COMMAND")
    assert_fails(run_ckptfs("run", source / "no", mountpoint, "--", "echo", "ran"), SOURCE, "no")


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
@pytest.mark.parametrize("everyone", [False, True], ids=["alone", "as-by-a-scheduler"])
def test_a_signalled_command_saves_and_is_uploaded(job, s3, bucket, run, tmp_path, name, everyone):
    save_files(tmp_path, [1])
    saving = f'trap "" {name}; cp {tmp_path}/checkpoint-1.pth "$0/run/"; exit 7'
    script = f"trap '{saving}' {name}; echo ready; while :; do sleep 0.05; done"
    arguments = job(script, f"--s3-endpoint={s3.endpoint}", store=bucket.url())
    with started(*arguments, env=CREDENTIALS, **PIPES) as process:
        assert process.stdout.readline() == "ready\n"
        for each in [*(children(process) if everyone else []), process.pid]:
            os.kill(each, signal.Signals[f"SIG{name}"])
        assert process.wait(60) == 7
        assert process.stdout.read() == ""
    assert bucket.get("run/checkpoint-1.pth") == (tmp_path / "checkpoint-1.pth").read_bytes()


def test_an_upload_that_is_left_fails_the_job(job, s3, bucket, run, tmp_path):
    save_files(tmp_path, [1])
    script = f'head -c 100 {tmp_path}/checkpoint-1.pth >"$0/run/checkpoint-1.pth"'
    arguments = job(script, f"--s3-endpoint={s3.endpoint}", "--timeout=3", store=bucket.url())
    result = run_ckptfs(*arguments, env=CREDENTIALS)
    assert result.returncode == 1 and "checkpoint-1.pth" in result.stderr


def test_a_file_that_stays_open_does_not_keep_the_mount(job, source):
    write(source / "file")
    script = 'exec 3<"$0/file" 4<&0; cat <&4 >/dev/null & exit'
    with started(*job(script), **PIPES) as process:
        assert process.wait(60) == 0


def test_the_mount_ends_with_its_supervisor(job, mountpoint):
    with started(*job("echo ready; read line"), **PIPES) as process:
        process.stdout.readline()
        assert_fails(run_ckptfs(*job("true")), NO_MOUNT, "mounted already")
        process.kill()
        wait_until(lambda: not is_mounted(mountpoint), 60)


def test_a_job_comes_back_after_all_of_it_was_killed(job, mountpoint, source):
    write(source / "file", "text")
    with started(*job("echo ready; read line"), **PIPES) as process:
        process.stdout.readline()
        daemon = children(process)[0]
        process.send_signal(signal.SIGSTOP)
        os.kill(daemon, signal.SIGKILL)
        wait_until(lambda: subprocess.run(["stat", "-f", mountpoint]).returncode, 60)
    assert is_mounted(mountpoint)
    assert run_ckptfs(*job('cat "$0/file"')).stdout == "text"
