"""flock() and POSIX locks reach the local file."""

import contextlib
import fcntl
import signal
import subprocess
import sys

import pytest

from support.runs import write

LOCK = """
import fcntl, sys
how, path, flags = sys.argv[1:]
file = open(path, "r+" if int(flags) & fcntl.LOCK_EX else "r")
print(flush=True)
try:
    getattr(fcntl, how)(file, int(flags))
except BlockingIOError:
    sys.exit(7)
print(flush=True)
sys.stdin.read()
"""

each_kind = pytest.mark.parametrize("how", ["flock", "lockf"])


@contextlib.contextmanager
def locking(how, path, flags):
    """A process that has opened the file. It prints a line once it has the lock."""
    command, pipe = [sys.executable, "-S", "-c", LOCK, how, path, str(flags)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline()
        yield process


def is_free(how, path, flags=fcntl.LOCK_EX):
    with locking(how, path, flags | fcntl.LOCK_NB) as process:
        process.communicate()
    assert process.returncode in (0, 7)
    return process.returncode == 0


@each_kind
def test_a_lock_holds_on_both_sides(mount, source, how):
    paths = write(source / "lock"), mount("--writable", source) / "lock"
    for held in paths:
        with locking(how, held, fcntl.LOCK_SH) as holder:
            assert holder.stdout.readline()
            assert [is_free(how, path, fcntl.LOCK_SH) for path in paths] == [True, True]
            assert [is_free(how, path) for path in paths] == [False, False]
        assert is_free(how, paths[1])


@each_kind
def test_a_waiter_gets_the_lock_or_a_signal(mount, source, how):
    write(source / "lock")
    path = mount("--writable", source) / "lock"
    with locking(how, path, fcntl.LOCK_EX) as holder:
        assert holder.stdout.readline()
        with locking(how, path, fcntl.LOCK_EX) as interrupted:
            interrupted.terminate()
            assert interrupted.wait(30) == -signal.SIGTERM
        with locking(how, path, fcntl.LOCK_EX) as waiter:
            holder.kill()
            assert waiter.stdout.readline()
            assert not is_free(how, source / "lock")


def test_posix_locks_belong_to_the_process_and_end_with_any_close(mount, source):
    write(source / "lock", "0123456789")
    path = mount("--writable", source) / "lock"
    with path.open("r+") as first, path.open("r+") as second:
        fcntl.lockf(first, fcntl.LOCK_EX | fcntl.LOCK_NB, 5)
        fcntl.lockf(second, fcntl.LOCK_EX | fcntl.LOCK_NB, 8)
        assert not is_free("lockf", source / "lock")
        path.read_bytes()
        assert is_free("lockf", source / "lock")


def test_a_remote_file_can_be_locked_without_fetching_it(mount_s3, bucket, source):
    bucket.put("stored", b"text")
    path = mount_s3("--writable", source, bucket.url()) / "stored"
    with path.open() as first, path.open() as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        with pytest.raises(BlockingIOError):
            fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(first, fcntl.LOCK_UN)
        fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert list(source.iterdir()) == []
