"""Running ckptfs."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from support import ROOT

type Argument = str | Path

MEMORY_LIMIT = 256 << 20


def program() -> Path:
    path = Path(os.environ.get("CKPTFS") or ROOT / "build" / "ckptfs").absolute()
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: build it, or name the program in $CKPTFS")
    return path


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's environment without the user's own accounts, proxies and authorities."""
    own = re.compile(r"AWS_.*|HADOOP_.*|.*_proxy|CURL_CA_BUNDLE|SSL_CERT_FILE", re.IGNORECASE)
    return {
        **{name: value for name, value in os.environ.items() if not own.fullmatch(name)},
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        **(extra or {}),
    }


def run_ckptfs(
    *arguments: Argument, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a command that returns by itself: a subcommand, a detached mount or a refused one."""
    command = [program(), *arguments]
    return subprocess.run(
        command, env=environment(env), cwd=cwd, capture_output=True, text=True, timeout=60
    )


def wait_until(condition: Callable[[], object], seconds: float = 10) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still not so after {seconds} s")
        time.sleep(0.01)


def is_mounted(path: Path) -> bool:
    """Ask the kernel's table, which also shows a mount whose daemon is dead or stuck."""
    escaped = str(path.parent.resolve() / path.name).replace(" ", r"\040")
    return f" {escaped} " in Path("/proc/self/mounts").read_text()


def unmount(path: Path) -> None:
    subprocess.run(["fusermount3", "-uzq", path], check=False)


@dataclass
class Mount:
    """A daemon in the foreground. `mount / "run"` is a path in its tree."""

    path: Path
    cache: Path
    log_file: Path
    process: subprocess.Popen[bytes]

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def pid(self) -> int:
        return self.process.pid

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def peak_memory(self) -> int:
        """The daemon's VmHWM, in bytes."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    def bytes_read(self) -> int:
        """By the daemon, from any file."""
        return int(Path(f"/proc/{self.pid}/io").read_text().split("rchar:")[1].split()[0])

    def stop(self) -> int:
        """Unmount and return the daemon's exit status. It may be called again."""
        unmount(self.path)
        # A file that is still open or mapped keeps a lazily unmounted daemon serving.
        for seconds, urge in (0.3, self.process.terminate), (20, self.process.kill):
            try:
                return self.process.wait(seconds)
            except subprocess.TimeoutExpired:
                urge()
        return self.process.wait()

    def abort(self) -> int:
        """The same, but it does not wait for pending uploads, which make the status 1."""
        unmount(self.path)
        deadline = time.monotonic() + 20
        while time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self.process.wait(0.1)
            self.process.terminate()
        return self.stop()


@contextlib.contextmanager
def mounted(
    work: Path,
    arguments: Sequence[Argument],
    env: Mapping[str, str] | None = None,
    cache: Path | None = None,
) -> Iterator[Mount]:
    """Mount the options and sources in `arguments`, with the mountpoint and the log in `work`."""
    path, log_file, cache = work / "mnt", work / "log", cache or work / "cache"
    path.mkdir(parents=True)
    command = [program(), "-f", f"--cache-dir={cache}", *arguments, path]
    env = environment({"XDG_STATE_HOME": str(work / "state"), **(env or {})})
    with log_file.open("ab") as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
    mount = Mount(path, cache, log_file, process)
    try:
        wait_until(lambda: is_mounted(path) or process.poll() is not None, 30)
        if process.poll() is not None:
            raise RuntimeError(f"ckptfs did not mount: {mount.log()}")
        yield mount
    finally:
        mount.abort()
