"""A daemon that is not root, started by root."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from support.mount import Argument, Mount, environment, program

NOBODY = 65534


@contextlib.contextmanager
def mounted_unprivileged(arguments: Sequence[Argument], env: Mapping[str, str]) -> Iterator[Mount]:
    """Mount as a container runtime does, and hand /dev/fd/N to a daemon that runs as nobody."""
    with tempfile.TemporaryDirectory(prefix="ckptfs-", dir="/var/tmp") as name:
        work = Path(name)
        os.chown(work, NOBODY, NOBODY)
        path, cache, log_file = work / "mnt", work / "cache", work / "log"
        path.mkdir()
        binary = shutil.copy(program(), work)
        with open("/dev/fuse", "r+b", buffering=0) as device, log_file.open("ab") as log:
            fd = device.fileno()
            options = f"ro,nodev,nosuid,fd={fd},rootmode=40000,user_id=0,group_id=0"
            mounting = ["mount", "-i", "-t", "fuse.ckptfs", "-o", options, "ckptfs", str(path)]
            subprocess.run(mounting, pass_fds=[fd], check=True)
            process = subprocess.Popen(
                [binary, "-f", f"--cache-dir={cache}", *arguments, f"/dev/fd/{fd}"],
                env=environment({"HOME": name, **env}),
                pass_fds=[fd],
                user=NOBODY,
                group=NOBODY,
                extra_groups=[],
                stdout=log,
                stderr=log,
            )
        mount = Mount(path, cache, log_file, process)
        try:
            path.stat()  # Waits until the daemon answers, and fails if it has ended.
            yield mount
        finally:
            mount.stop()
