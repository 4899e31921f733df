"""A throwaway copy of this machine, in which root may install, mount and edit /etc."""

import contextlib
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

# As at boot: no HOME, and none of the user's own variables.
BOOT_ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "AWS_EC2_METADATA_DISABLED": "true",
}

# Copies of other tests' mounts go first: they would keep those daemons from ending. /dev is new so
# that it has no /dev/log but a test's own; its devices are the machine's, with their permissions.
SET_UP = """
umount --all --lazy --no-mtab --no-canonicalize --types fuse.ckptfs || true
mount -n -t tmpfs none "$0"
for folder in /usr /etc /var; do
    mkdir -p "$0/upper$folder" "$0/work$folder"
    mount -n -t overlay -o "lowerdir=$folder,upperdir=$0/upper$folder,workdir=$0/work$folder" \
        none "$folder"
done
mkdir "$0/dev"
mount -n -t tmpfs none "$0/dev"
for device in fuse null urandom zero; do
    touch "$0/dev/$device"
    mount -n --bind "/dev/$device" "$0/dev/$device"
done
ln -s /proc/self/fd "$0/dev/fd"
mount -n --rbind "$0/dev" /dev
mount -n -t tmpfs none /run
echo ready
read -r _ || true
"""


@dataclass
class Machine:
    """`machine / "etc/fstab"` is that file as the machine sees it."""

    keeper: int

    def __truediv__(self, path: str) -> Path:
        return Path(f"/proc/{self.keeper}/root/{path}")

    def attempt(
        self, script: str, env: Mapping[str, str] | None = None, seconds: float = 60
    ) -> subprocess.CompletedProcess[str]:
        """Run a bash script as root. Like `$(...)`, this waits until its output is closed."""
        spaces = f"/proc/{self.keeper}/ns"
        enter = ["nsenter", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children"]
        return subprocess.run(
            [*enter, "bash", "-e", "-o", "pipefail", "-c", script],
            env={**BOOT_ENVIRONMENT, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=seconds,
        )

    def run(self, script: str, env: Mapping[str, str] | None = None, seconds: float = 60) -> str:
        """The output of a script that must succeed."""
        result = self.attempt(script, env, seconds)
        assert result.returncode == 0, f"{script}\n{result.stdout}\n{result.stderr}"
        return result.stdout

    def mounts(self) -> list[list[str]]:
        """The source, mountpoint, type and options of each ckptfs mount."""
        rows = Path(f"/proc/{self.keeper}/mounts").read_text().splitlines()
        return [row.split()[:4] for row in rows if " fuse.ckptfs " in row]


@contextlib.contextmanager
def scratch_machine(work: Path) -> Iterator[Machine]:
    """Changes to /usr, /etc, /var, /run and /dev, all mounts and all processes end with it."""
    work.mkdir()
    unshare = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*unshare, "bash", "-e", "-c", SET_UP, str(work)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        assert keeper.stdout
        if keeper.stdout.readline() != b"ready\n":
            raise RuntimeError("cannot make a mount namespace with overlays; that takes root")
        yield Machine(keeper.pid)
