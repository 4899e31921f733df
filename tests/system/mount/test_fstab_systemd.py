"""mount(8), fstab, systemd, syslog and other users, on a throwaway copy of the machine."""

import errno
import os
import shlex
import shutil
import signal
import socket
from pathlib import Path

import pytest

from support import ROOT
from support.machine import scratch_machine
from support.mount import program, run_ckptfs, wait_until
from support.runs import names, raises_errno, write
from support.s3 import CREDENTIALS
from support.unprivileged import mounted_unprivileged
from support.web import File, web_site

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can use mount(8) this way")

SAMPLES = ROOT / "tests/samples/runs"
ADA = 60123
AS_ADA = "setpriv --reuid=ada --regid=ada --clear-groups"
AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"


@pytest.fixture
def machine(tmp_path):
    """It has ckptfs in /usr/local/bin, the samples in /mnt/runs, /mnt/ckpt, and the user ada."""
    with scratch_machine(tmp_path / "machine") as machine:
        machine.run("for each in /root /home /mnt; do mount -t tmpfs -o mode=755 none $each; done")
        shutil.copy(program(), machine / "usr/local/bin/ckptfs")
        shutil.copytree(SAMPLES, machine / "mnt/runs")
        machine.run(f"""
            echo ada:x:{ADA}:{ADA}::/home/ada:/bin/sh >>/etc/passwd
            echo ada:x:{ADA}: >>/etc/group
            chmod -R a+rX /mnt/runs /usr/local/bin/ckptfs
            install -d -o ada /home/ada /mnt/ckpt
        """)
        yield machine


def latest(machine, prefix="", mountpoint="/mnt/ckpt"):
    return machine.run(f"{prefix} readlink {mountpoint}/exp1/@latest").strip()


def daemon(machine):
    """The process id, as seen from here, of the machine's one ckptfs."""
    binary = (machine / "usr/local/bin/ckptfs").stat()
    space = os.readlink(f"/proc/{machine.keeper}/ns/mnt")
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(process / "ns/mnt") == space and os.path.samestat(
                (process / "exe").stat(), binary
            ):
                return int(process.name)
        except OSError:
            continue
    return None


def assert_refused(machine, script, *words):
    result = machine.attempt(script)
    assert result.returncode > 0
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for word in words:
        assert word in result.stderr
    wait_until(lambda: not machine.mounts())


@pytest.mark.parametrize(
    "options",
    ["defaults", "ro,noatime,nodiratime,noexec", "_netdev,nofail,x-systemd.automount", "user"],
)
def test_mount_and_umount(machine, options):
    machine.run(f"mount -t fuse.ckptfs -o {options} /mnt/runs /mnt/ckpt")
    assert latest(machine) == "000300"
    [(source, _, _, flags)] = machine.mounts()
    assert source == "/mnt/runs"
    assert {"ro", "nodev", "nosuid"} <= set(flags.split(","))
    assert daemon(machine)
    machine.run("umount /mnt/ckpt")
    wait_until(lambda: not daemon(machine))


@pytest.mark.parametrize("source", ["/mnt/runs", r"/mnt/odd,\040name", "none"])
def test_mounting_all_of_fstab_twice_mounts_once(machine, source):
    machine.run("cp -a /mnt/runs '/mnt/odd, name'")
    write(machine / "mnt/more/notes.txt")
    write(machine / "mnt/conf", "source = /mnt/runs\nsource = more=/mnt/more\n")
    write(machine / "mnt/fstab", f"{source} /mnt/ckpt fuse.ckptfs config=/mnt/conf 0 0\n")
    machine.run("mount -T /mnt/fstab -a; mount -T /mnt/fstab -a")
    assert [row[0] for row in machine.mounts()] == [source]
    assert machine.run("ls /mnt/ckpt").split() == ["exp1", "exp2", "more"]


def test_fstab_finds_roots_keys_and_programs_without_any_variable(machine, s3, bucket):
    bucket.put("remote.txt", b"from S3")
    keys = '{{"Version": 1, "AccessKeyId": "{}", "SecretAccessKey": "{}"}}'
    script = f"#!/bin/sh\necho '{keys.format(*CREDENTIALS.values())}'\n"
    write(machine / "usr/local/bin/print-keys", script).chmod(0o755)
    write(machine / "root/.aws/config", "[profile lab]\ncredential_process = print-keys\n")
    source = f"s3://profile=lab+endpoint={s3.endpoint}@{bucket.name}"
    write(machine / "mnt/fstab", f"{source} /mnt/ckpt fuse.ckptfs _netdev,source=/mnt/runs 0 0\n")
    machine.run("mount -T /mnt/fstab /mnt/ckpt; mount -T /mnt/fstab -a")
    assert len(machine.mounts()) == 1
    assert machine.run("cat /mnt/ckpt/remote.txt") == "from S3"
    assert latest(machine) == "000300"
    assert names(machine / "root/.cache/ckptfs")


@pytest.mark.parametrize(
    "address",
    ["http://ada:secret@{}/a", "NAME=http://secret@{}/a", "http://{}/a?key=secret"],
)
def test_the_table_of_mounts_shows_no_secret(machine, address):
    with web_site() as site:
        site.add("/a", File(b"text"))
        machine.run(f"ckptfs '{address.format(site.origin.removeprefix('http://'))}' /mnt/ckpt")
    assert machine.mounts()[0][0] == "ckptfs"


def test_a_mistake_in_fstab_fails_the_mount(machine):
    write(machine / "mnt/fstab", "/mnt/runs /mnt/ckpt fuse.ckptfs cache-sise=1G 0 0\n")
    assert_refused(machine, "mount -T /mnt/fstab /mnt/ckpt", "did you mean --cache-size")


@pytest.mark.parametrize(
    "command",
    [
        "mount -t fuse.ckptfs -o ro,writable",
        "mount -r -t fuse.ckptfs -o config=/mnt/conf",
        "ckptfs --writable -o rw,ro",
    ],
)
def test_ro_with_writable_is_refused(machine, command):
    write(machine / "mnt/conf", "writable\n")
    assert_refused(machine, f"{command} /mnt/runs /mnt/ckpt", "-o ro", "--writable")


@pytest.mark.parametrize(
    "command", ["mount -t fuse.ckptfs -o writable", "ckptfs -o ro,writable,rw"]
)
def test_writable(machine, command):
    machine.run(f"{command} /mnt/runs /mnt/ckpt; echo text >/mnt/ckpt/new")
    assert (machine / "mnt/runs/new").read_text() == "text\n"
    assert names(machine / "root/.local/state/ckptfs")


def test_xdg_folders(machine, s3, bucket):
    bucket.put("a", b"remote")
    env = {**CREDENTIALS, "XDG_CACHE_HOME": "/mnt/cache", "XDG_STATE_HOME": "/mnt/state"}
    sources = f"--s3-endpoint={s3.endpoint} /mnt/runs {bucket.url()}"
    assert machine.run(f"ckptfs --writable {sources} /mnt/ckpt; cat /mnt/ckpt/a", env) == "remote"
    assert names(machine / "mnt/cache/ckptfs") and names(machine / "mnt/state/ckptfs")
    assert not names(machine / "root")


def test_other_users_need_allow_other(machine):
    machine.run("ckptfs /mnt/runs /mnt/ckpt")
    assert "Permission denied" in machine.attempt(f"{AS_ADA} ls /mnt/ckpt").stderr
    machine.run("umount /mnt/ckpt; mount -t fuse.ckptfs -o allow_other /mnt/runs /mnt/ckpt")
    assert latest(machine, AS_ADA) == "000300"
    resolved = machine.run(f"{AS_ADA} ckptfs resolve /mnt/ckpt/exp1/latest")
    assert resolved == "/mnt/ckpt/exp1/000300\n"


def test_default_permissions_keep_a_private_file_private(machine):
    write(machine / "mnt/runs/private", "text").chmod(0o600)
    machine.run("ckptfs -o allow_other,default_permissions /mnt/runs /mnt/ckpt")
    assert "Permission denied" in machine.attempt(f"{AS_ADA} cat /mnt/ckpt/private").stderr
    assert latest(machine, AS_ADA) == "000300"


def test_auto_unmount_cleans_up_after_a_killed_daemon(machine):
    machine.run("mv /mnt/runs /mnt/a,b; ckptfs -o auto_unmount /mnt/a,b /mnt/ckpt")
    assert machine.mounts()[0][0] == "/mnt/a,b"
    assert latest(machine) == "000300"
    os.kill(daemon(machine), signal.SIGKILL)
    wait_until(lambda: not machine.mounts(), 30)


def test_auto_unmount_does_not_depend_on_who_is_quicker(machine):
    """fusermount3 must not look at the mount before the dying daemon has let go of it."""
    machine.run(
        """
        for _ in {1..100}; do
            ckptfs -f -o auto_unmount /mnt/runs /mnt/ckpt &
            until test -e /mnt/ckpt/exp1; do sleep 0.01; done
            kill -KILL $!
            while grep -q /mnt/ckpt /proc/self/mounts; do sleep 0.01; done
        done
    """,
        seconds=300,
    )


def test_a_dead_mount_is_explained(machine):
    machine.run("ckptfs /mnt/runs /mnt/ckpt")
    os.kill(daemon(machine), signal.SIGKILL)
    wait_until(lambda: "not connected" in machine.attempt("ls /mnt/ckpt").stderr, 30)
    assert "ckptfs unmount" in machine.attempt("ckptfs /mnt/runs /mnt/ckpt").stderr
    machine.run("ckptfs unmount /mnt/ckpt; ckptfs /mnt/runs /mnt/ckpt")
    assert latest(machine) == "000300"


@pytest.mark.parametrize("caller", [AS_ADA, ""], ids=["owner", "root"])
def test_a_users_mount_is_unmounted_busy_idle_and_dead(machine, caller):
    mounting = f"""
        exec 9<>/dev/fuse
        mount -i -t fuse.ckptfs -o fd=9,rootmode=40000,user_id={ADA},group_id={ADA} none /mnt/ckpt
        HOME=/home/ada {AS_ADA} ckptfs /mnt/runs /dev/fd/9
    """
    unmounting = f"{caller} ckptfs unmount /mnt/ckpt"
    machine.run(mounting)
    assert "mounted already" in machine.attempt(f"{caller} ckptfs /mnt/runs /mnt/ckpt").stderr
    assert machine.attempt(f"{AS_NOBODY} ckptfs unmount /mnt/ckpt").returncode == 6
    busy = machine.attempt(f"""
        coproc {{ {AS_ADA} sh -c 'cd /mnt/ckpt && echo in && exec cat'; }}
        read -r _ <&"${{COPROC[0]}}"
        {unmounting}
    """)
    assert (busy.returncode, "is busy" in busy.stderr) == (1, True)
    wait_until(lambda: machine.attempt(unmounting).returncode == 0, 60)
    assert not machine.mounts()
    wait_until(lambda: not daemon(machine), 60)

    machine.run(mounting)
    os.kill(daemon(machine), signal.SIGKILL)
    wait_until(lambda: "not connected" in machine.attempt(f"{AS_ADA} ls /mnt/ckpt").stderr, 30)
    assert "had died" in machine.run(unmounting)
    assert not machine.mounts()


def test_a_detached_daemon_logs_to_syslog(machine):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as log:
        log.bind(str(machine / "dev/log"))
        log.settimeout(30)
        machine.run("ckptfs /mnt/runs /mnt/ckpt")
        assert machine.attempt("cat /mnt/ckpt/exp1/fp32/400/model.safetensors").returncode
        while "000400" not in (line := log.recv(4096).decode()) or not line.startswith("<27>"):
            continue  # 27 is an error of a daemon.
    assert " ckptfs[" in line


def test_fstab_can_run_the_daemon_as_a_user(machine):
    options = "ro,setuid=ada,drop_privileges,fsname=/mnt/runs,log-file=~/log"
    write(machine / "mnt/fstab", f"/mnt/runs /mnt/ckpt fuse.ckptfs {options} 0 0\n")
    machine.run("mount -T /mnt/fstab -a; mount -T /mnt/fstab -a")
    assert len(machine.mounts()) == 1
    assert latest(machine, AS_ADA) == "000300"
    assert f"Uid:\t{ADA}\t{ADA}" in Path(f"/proc/{daemon(machine)}/status").read_text()
    assert (machine / "home/ada/log").exists()
    assert "Permission denied" in machine.attempt(f"{AS_NOBODY} ls /mnt/ckpt").stderr
    machine.run("umount /mnt/ckpt")
    wait_until(lambda: not daemon(machine))


def test_a_mount_that_is_handed_over_as_rw_is_still_read_only(machine):
    machine.run("chown -R ada /mnt/runs")
    machine.run("mount -t fuse.ckptfs -o setuid=ada,drop_privileges /mnt/runs /mnt/ckpt")
    changes = "rm", "tee -a", "chmod 600", "truncate -s 0", "mv -t ..", "ln -t ..", "ln -s -t .."
    for change in "touch new", "mkdir new", *(f"{each} params.yaml" for each in changes):
        result = machine.attempt(f"{AS_ADA} env -C /mnt/ckpt/exp1 {change}")
        assert "Read-only file system" in result.stderr, change
    assert latest(machine, AS_ADA) == "000300"


def test_modes_count_on_a_mount_that_is_handed_over(machine):
    machine.run(
        "chown -R ada /mnt/runs; cd /mnt/runs/exp1; chmod 700 000200; chmod 600 params.yaml"
    )
    machine.run(
        "mount -t fuse.ckptfs -o setuid=ada,drop_privileges,allow_other /mnt/runs /mnt/ckpt"
    )
    for name in "params.yaml", "000200/model.safetensors", "fp32/200/model.safetensors":
        machine.run(f"{AS_ADA} cat /mnt/ckpt/exp1/{name} >/dev/null")
        assert "denied" in machine.attempt(f"{AS_NOBODY} cat /mnt/ckpt/exp1/{name}").stderr
    assert "denied" in machine.attempt(f"{AS_NOBODY} ls /mnt/ckpt/exp1/000200").stderr
    machine.run(f"{AS_NOBODY} cat /mnt/ckpt/exp1/fp32/300/model.safetensors >/dev/null")


def test_a_mount_that_is_handed_over_cannot_be_open_to_every_writer(machine):
    """The kernel has its options by then, so the daemon cannot add default_permissions itself."""
    command = "mount -t fuse.ckptfs /home/ada /mnt/ckpt -o setuid=ada,drop_privileges,writable"
    result = machine.attempt(f"{command},allow_other")
    assert result.returncode > 0 and "default_permissions" in result.stderr
    machine.run(f"umount /mnt/ckpt; {command},allow_other,default_permissions")
    machine.run(f"{AS_ADA} touch /mnt/ckpt/mine")
    assert "Permission denied" in machine.attempt(f"{AS_NOBODY} touch /mnt/ckpt/theirs").stderr


def test_a_user_is_not_sent_to_roots_home(machine):
    """mount(8) drops HOME, and its FUSE helper then sets it to /root whoever runs it."""
    helper = "/sbin/mount.fuse3 /mnt/absent /mnt/ckpt -t fuse.ckptfs -o 'log-file=~/log'"
    assert "/mnt/absent" in machine.attempt(f"{AS_ADA} env -u PATH {helper}").stderr
    assert (machine / "home/ada/log").exists()


def test_a_user_who_may_not_open_the_device_is_told_so(machine):
    machine.run("install -m 600 /dev/null /mnt/closed; mount --bind /mnt/closed /dev/fuse")
    assert_refused(machine, f"{AS_ADA} ckptfs /mnt/runs /mnt/ckpt", "/dev/fuse", "denied")


def test_a_refusal_by_fusermount_is_one_line(machine):
    refusal = "option allow_other only allowed if 'user_allow_other' is set in /etc/fuse.conf"
    write(
        machine / "usr/bin/fusermount3", f'#!/bin/sh\necho "fusermount3: {refusal}" >&2\nexit 1\n'
    )
    assert_refused(machine, "ckptfs -o auto_unmount /mnt/runs /mnt/ckpt", refusal)


def test_descriptor_as_the_mountpoint(s3, bucket):
    arguments = [f"--s3-endpoint={s3.endpoint}", bucket.upload(SAMPLES)]
    with mounted_unprivileged(arguments, CREDENTIALS) as tree:
        assert os.readlink(tree / "exp1/avg/last-3") == "100+200+300"
        assert run_ckptfs("resolve", tree / "exp1/best").stdout == f"{tree / 'exp1/000200'}\n"
        assert (tree / "exp1/params.yaml").read_text() == (SAMPLES / "exp1/params.yaml").read_text()
        with raises_errno(errno.EROFS):
            (tree / "new").touch()
        assert tree.stop() == 0


@pytest.mark.parametrize("descriptor", ["/dev/fd/0", "/dev/fd/77", "/dev/fd/x"])
def test_descriptor_that_is_not_fuse(machine, descriptor):
    assert_refused(machine, f"ckptfs /mnt/runs {descriptor}", descriptor, "/dev/fuse")


@pytest.mark.parametrize("mountpoint", [None, "/mnt/elsewhere"])
def test_the_commands_of_the_systemd_unit(machine, s3, bucket, mountpoint):
    """They are run as systemd would run them; systemd itself only checks the file."""
    unit = (ROOT / "packaging/ckptfs.service.in").read_text().replace("@bindir@", "/usr/local/bin")
    write(machine / "etc/systemd/system/ckptfs@.service", unit)
    verdict = machine.attempt("systemd-analyze verify --man=no ckptfs@lab.service")
    assert verdict.returncode == 0 and "ckptfs" not in verdict.stderr, verdict.stderr

    sources = f"source = {bucket.upload(SAMPLES)}\ns3-endpoint = {s3.endpoint}\n"
    write(machine / "etc/ckptfs/lab.conf", sources)
    variables = {**CREDENTIALS, **({"MOUNTPOINT": mountpoint} if mountpoint else {})}
    write(machine / "etc/ckptfs/lab.env", "".join(f"{k}={v}\n" for k, v in variables.items()))
    keys = dict(row.split("=", 1) for row in unit.replace("%i", "lab").splitlines() if "=" in row)
    machine.run(f"""
        set -a
        {keys["Environment"]}
        . {shlex.quote(keys["EnvironmentFile"].removeprefix("-"))}
        {keys["ExecStartPre"]}
        {keys["ExecStart"]}
    """)
    assert latest(machine, mountpoint=mountpoint or "/mnt/lab") == "000300"
    assert names(machine / "var/cache/ckptfs") == {"lab"}
    os.kill(daemon(machine), signal.SIGTERM)
    wait_until(lambda: not machine.mounts() and not daemon(machine), 30)
