"""The portable tarball, run by an ordinary user in a root that has only glibc 2.28 and fusermount3.

scripts/test names the unpacked tarball's program in CKPTFS, the old glibc in OLD_GLIBC, and the
fusermount3 of libfuse 3.10, which Ubuntu 22.04 and RHEL 9 have, in OLD_FUSERMOUNT.
"""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from support import ROOT
from support.aws import ROOT_KEYS, deployment
from support.mount import program, wait_until
from support.runs import write
from support.tensors import assert_same, load, mean

SAMPLES = ROOT / "tests/samples/runs"
GLIBC = "ld-linux* libc.so.* libm.so.* libpthread.so.* libdl.so.* librt.so.* libresolv.so.*"
DEBIAN, RED_HAT = "etc/ssl/certs/ca-certificates.crt", "etc/pki/tls/certs/ca-bundle.crt"
PROGRAM = "/home/ada/any where/bin/ckptfs"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with deployment(tmp_path_factory.mktemp("site")) as server:
        yield server


class Node:
    def __init__(self, machine, endpoint):
        self.machine = machine
        self.env = {name.upper(): value for name, value in ROOT_KEYS.items()}
        self.env |= {"AWS_ENDPOINT_URL": endpoint, "HOME": "/home/ada"}

    def __truediv__(self, path):
        return self.machine / f"mnt/{path}"

    def attempt(self, *arguments, user="1000:1000"):
        command = ["chroot", f"--userspec={user}", "/mnt", *arguments]
        return self.machine.attempt(shlex.join(command), self.env)

    def ckptfs(self, *arguments, **options):
        result = self.attempt(PROGRAM, *arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture
def node(machine, site):
    machine.run("mount -t tmpfs -o mode=755 none /mnt")
    node = Node(machine, site.endpoint)
    for folder in "lib64", "usr/bin", "proc", "dev", "home/ada/mnt":
        (node / folder).mkdir(parents=True)
    for pattern in [*GLIBC.split(), "libutil.so.*", "libnss_files.so.*"]:
        for library in Path(os.environ["OLD_GLIBC"]).glob(pattern):
            shutil.copy(library, node / "lib64")
    shutil.copy(os.environ["OLD_FUSERMOUNT"], node / "usr/bin/fusermount3")
    shutil.copytree(program().parents[1], node / "home/ada/any where")
    write(node / "etc/passwd", "root:x:0:0::/:/bin/sh\nada:x:1000:1000::/home/ada:/bin/sh\n")
    prefix = Path(os.environ["OLD_FUSERMOUNT"]).parents[1]
    write(node / f"{prefix}/etc/fuse.conf", "user_allow_other\n")
    (node / "etc/mtab").symlink_to("/proc/self/mounts")
    machine.run("""
        cd /mnt
        chown -R 1000:1000 home/ada
        chmod 4755 usr/bin/fusermount3
        mount -t proc none proc
        mknod -m 666 dev/fuse c 10 229
        mknod -m 666 dev/null c 1 3
    """)
    return node


def test_a_mount_of_s3_over_tls(node, site):
    write(node / RED_HAT, site.ca_bundle.read_text())
    node.ckptfs("-o", "allow_other", site.bucket().upload(SAMPLES), "/home/ada/mnt")
    want = mean([load(SAMPLES / f"exp1/{step:06}/model.safetensors") for step in (200, 300)])
    assert_same(load(node / "home/ada/mnt/exp1/avg/last-2/model.safetensors"), want)
    assert node.ckptfs("resolve", "/home/ada/mnt/exp1/best") == "/home/ada/mnt/exp1/000200\n"
    assert node.attempt("/usr/bin/fusermount3", "-u", "/home/ada/mnt").returncode == 0
    wait_until(lambda: not node.machine.mounts(), 60)


@pytest.mark.parametrize("user", ["1000:1000", "0:0"])
def test_run(node, site, user):
    write(node / DEBIAN, site.ca_bundle.read_text())
    mounting = "run", site.bucket().upload(SAMPLES), "/home/ada/new", "--"
    assert "000300" in node.ckptfs(*mounting, PROGRAM, "ls", "/home/ada/new/exp1", user=user)
    assert not node.machine.mounts()


@pytest.mark.parametrize("bundle", [DEBIAN, RED_HAT])
def test_get_trusts_the_nodes_authorities_alone(node, site, bundle):
    getting = "get", site.bucket().upload(SAMPLES), "--path=exp1/latest", "--output=/home/ada/copy"
    assert "certificate" in node.attempt(PROGRAM, *getting).stderr
    write(node / bundle, site.ca_bundle.read_text())
    node.ckptfs(*getting)
    stored = SAMPLES / "exp1/000300/model.safetensors"
    assert (node / "home/ada/copy/model.safetensors").read_bytes() == stored.read_bytes()


def test_kerberos_reads_the_nodes_settings():
    assert b"/etc/krb5.conf:" in (program().parents[1] / "lib/libkrb5.so.3").read_bytes()
