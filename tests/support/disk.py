"""A small disk that can really be full or read-only."""

import contextlib
import errno
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from support.mount import wait_until

UNSHARE = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
# Mounts a tmpfs, then remounts it with each line of options. It prints each exit status.
KEEPER = """
mount -t tmpfs -o "size=$1,mode=700" none "$2"; echo $?
while read -r options; do mount -o "remount,bind,$options" "$2" 2>/dev/null; echo $?; done
"""


def may_make_disk() -> bool:
    return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


@dataclass
class Disk:
    path: Path
    keeper: subprocess.Popen[str]

    def succeeded(self) -> bool:
        assert self.keeper.stdout
        return self.keeper.stdout.readline() == "0\n"

    def remount(self, options: str) -> None:
        """The kernel refuses "ro" for as long as a file is open for writing."""

        def attempt() -> bool:
            print(options, file=self.keeper.stdin, flush=True)
            return self.succeeded()

        wait_until(attempt)

    def fill(self) -> Path:
        """Take all the space that is left, as another program might, and return that file."""
        ballast = self.path / "ballast"
        with ballast.open("ab", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
        return ballast


@contextlib.contextmanager
def small_disk(mountpoint: Path, size: int) -> Iterator[Disk]:
    """It lies in a mount namespace, which needs no root, and is reached through /proc."""
    mountpoint.mkdir()
    command = [*UNSHARE, "sh", "-c", KEEPER, "sh", str(size), str(mountpoint)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as keeper:
        disk = Disk(Path(f"/proc/{keeper.pid}/root{mountpoint.resolve()}"), keeper)
        if not disk.succeeded():
            raise RuntimeError(f"cannot mount a tmpfs on {mountpoint}")
        yield disk
