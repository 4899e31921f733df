"""The README's commands, from building the package on, on a throwaway copy of the machine.

The package is built from the release tarball, so a file that `make dist` forgets fails here.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

from support import ROOT
from support.machine import BOOT_ENVIRONMENT, scratch_machine
from support.pages import assert_shown, blocks, console_steps
from support.runs import assert_view, save_folder, set_time, weights, write
from support.s3 import CREDENTIALS
from support.tensors import mean

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can install a package")


def check_out(folder):
    """What a fresh clone has."""
    for name in "bench", "docs", "packaging", "scripts", "src", "tests":
        built = shutil.ignore_patterns("*.o", ".deps", ".dirstamp")
        shutil.copytree(ROOT / name, folder / name, ignore=built)
    for pattern in ".clang-*", "Makefile.am", "*.md", "README", "configure.ac", "pyproject.toml":
        for path in ROOT.glob(pattern):
            shutil.copy(path, folder, follow_symlinks=False)


def test_the_readme(s3, bucket, hdfs_folder, tmp_path):
    clone = tmp_path / "clone"
    check_out(clone)
    set_time(clone / "tests/samples", 1_700_000_000)  # A checkout's own times vary.
    for step, folder in {100: tmp_path / "hdfs", 200: tmp_path / "s3", 300: clone / "runs"}.items():
        save_folder(folder / f"exp1/{step:06}", weights(step))
    stores = {
        "s3://bucket/runs": bucket.upload(tmp_path / "s3"),
        "hdfs://cluster/user/me/runs": hdfs_folder.upload(tmp_path / "hdfs"),
    }
    write(tmp_path / "bin/sudo", '#!/bin/sh\nexec "$@"\n').chmod(0o755)
    (tmp_path / "bin/python").symlink_to(Path(sys.executable).resolve())
    env = {
        **CREDENTIALS,
        "AWS_ENDPOINT_URL": s3.endpoint,
        "HOME": str(tmp_path),
        "PATH": f"{tmp_path}/bin:{BOOT_ENVIRONMENT['PATH']}",
        "LC_ALL": "C.UTF-8",
        "CFLAGS": "-O0",  # In a fraction of the time.
    }

    with scratch_machine(tmp_path / "machine") as machine:
        machine.run("rm -f /usr/local/bin/ckptfs /usr/bin/ckptfs")
        tour, (install, *own_runs) = map(console_steps, blocks("README.md", "console"))
        for command, shown in [install, *tour, *own_runs]:
            for example, real in stores.items():
                command = command.replace(example, real)
            output = machine.run(f"cd '{clone}'\n{command}", env, seconds=1200)
            assert_shown(shown, output)

        for name in "src", "scripts", "build":
            shutil.rmtree(clone / name)
        tree = machine / f"{clone}/mnt"
        assert_view(tree / "exp1/avg/last-3", mean([weights(step) for step in (100, 200, 300)]))
        machine.run(f"umount '{clone}/mnt'; mount -t fuse.ckptfs '{clone}/runs' '{clone}/mnt'", env)
        assert os.readlink(tree / "exp1/latest") == "000300"

        assert "libfuse3" in machine.run("dpkg-query -W -f '${Depends}' ckptfs")
        assert set(machine.run("dpkg -L ckptfs").split()) >= {
            "/usr/share/man/man1/ckptfs.1.gz",
            "/usr/share/bash-completion/completions/ckptfs",
            "/usr/share/doc/ckptfs/docs/reference/tree.md",
        }
        unit = (machine / "usr/lib/systemd/system/ckptfs@.service").read_text()
        assert "ExecStart=/usr/bin/ckptfs " in unit
        machine.run("dpkg --purge ckptfs")
        assert not (machine / "usr/bin/ckptfs").exists()
