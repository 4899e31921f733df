"""prefetch, refresh and status, and who may use them."""

import errno
import fcntl
import gzip
import json
import os
import re
import shutil
import signal
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import ROOT
from support.commands import (
    ABSENT,
    DENIED,
    ODD,
    assert_fails,
    on_terminal,
    refused,
    report,
    started,
    text,
)
from support.faults import Break, Canned, Only, Stall
from support.files import into_tar
from support.mount import mounted, program, run_ckptfs, wait_until
from support.runs import (
    MB,
    assert_view,
    large_weights,
    names,
    save,
    save_files,
    save_folder,
    size_of,
    write,
)
from support.stores import READS, noise
from support.unprivileged import NOBODY


def reads(proxy):
    return [each for each in proxy.traffic().exchanges if re.search(READS, each.request.target)]


def shares(run):
    return [each["cached"] for each in report("ls", run)["checkpoints"]]


def test_prefetched_checkpoints_need_no_store(mount_s3, bucket, proxy, source, run):
    for step in 1, 2, 3:
        save_folder(run / f"step{step}", large_weights(step, MB))
    want = (run / "step3/optimizer.pt").read_bytes()
    into_tar(run / "step2")
    tree = mount_s3(bucket.upload(source))
    assert max(shares(tree / "run")) < 0.5
    paths = report("prefetch", tree / "run/latest", tree / "run/step2")["paths"]
    assert [(each["resolved"], each["files"]) for each in paths] == [
        ("run/step3", 2),
        ("run/step2", 2),
    ]
    assert all(MB < each["fetched"] <= each["bytes"] for each in paths)
    first, *others = shares(tree / "run")
    assert first < 0.5
    assert others == [1, 1]
    assert "100%" in text("ls", tree / "run")
    assert "cached already" in text("prefetch", tree / "run/latest")
    proxy.reset()
    assert (tree / "run/latest/optimizer.pt").read_bytes() == want
    assert_view(tree / "run/step2", large_weights(2, MB))
    assert reads(proxy) == []


def test_prefetch_of_a_view_leaves_the_optimizer(mount_s3, bucket, proxy, source, run):
    state = large_weights(1, 3 * MB)
    for step in 1, 2:
        moments = {"state": large_weights(9, 9 * MB), "param_groups": []}
        save(run / f"checkpoint-{step}.pth", {"model": state, "optimizer": moments})
    tree = mount_s3(bucket.upload(source))
    text("prefetch", tree / "run/avg/last-2")
    assert 2 * size_of(state) < proxy.traffic().fetched < 3 * size_of(state)
    assert report("explain", tree / "run/avg/last-2")["cached"] == 1
    proxy.reset()
    assert_view(tree / "run/avg/last-2", state)
    assert reads(proxy) == []


def test_prefetch_decodes_what_the_cache_has_lost(mount_s3, bucket, proxy, source):
    data = noise(1, MB)
    archive = into_tar(write(source / "logs/a.bin", data).parent)
    bucket.put("logs.tar.gz", gzip.compress(archive.read_bytes(), 1))
    tree = mount_s3(bucket.url())
    assert names(tree / "logs") == {"a.bin"}
    shutil.rmtree(tree.cache)
    assert report("prefetch", tree / "logs")["paths"][0]["fetched"] >= MB
    proxy.reset()
    assert (tree / "logs/a.bin").read_bytes() == data
    assert reads(proxy) == []


def test_prefetch_failures(mount_s3, bucket, proxy):
    bucket.put_many({"large": bytes(48 * MB), "small": b"text", "other": b"text"})
    tree = mount_s3("--cache-size=4M", bucket.url())
    refused(1, "--cache-size", "prefetch", tree / "large")
    assert reads(proxy) == []
    result = run_ckptfs("prefetch", tree / "nothing", tree / "small")
    assert result.returncode == ABSENT
    assert "has no nothing" in result.stderr
    assert "fetched 4 B" in result.stdout
    proxy.inject(Only(Canned(403), READS))
    refused(DENIED, "other", "prefetch", tree / "other")


def test_progress_bar_shows_rate_and_time_left(mount_s3, bucket, proxy):
    bucket.put("file", bytes(3 * MB))
    tree = mount_s3(bucket.url())
    proxy.shape(rate=MB)
    seen = on_terminal("prefetch", tree / "file")
    assert re.search(r"\d+% \[#+-+\] [\d.]+ .iB of 2.9 MiB, [\d.]+ .?i?B/s, \d+s left", seen)
    assert "2.9 MiB cached" in seen.rpartition("\x1b[K")[2]


def test_stalled_prefetch_can_be_interrupted_and_holds_up_nothing(mount_s3, bucket, proxy):
    bucket.put("file", bytes(MB))
    tree = mount_s3(bucket.url())
    proxy.inject(Only(Break(Stall), READS))
    with started("prefetch", tree / "file") as process:
        wait_until(lambda: report("status", tree.path)["transfers"]["running"], 30)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == -signal.SIGTERM
    with started("prefetch", tree / "file", stderr=subprocess.PIPE) as process:
        assert names(tree.path) == {"file"}
        assert tree.stop() == 0
        assert process.wait(30) != 0


def test_refresh_shows_a_new_checkpoint_at_once(mount_s3, bucket, source, run):
    save_files(run, [1])
    bucket.put("other/a", b"")
    tree = mount_s3("--refresh=3600", bucket.upload(source))
    assert names(tree / "other") == {"a"}
    save_files(run, [2])
    assert os.readlink(tree / "run/latest") == "checkpoint-1.pth"
    bucket.upload(source)
    bucket.put("other/b", b"")
    assert os.readlink(tree / "run/latest") == "checkpoint-1.pth"
    assert text("refresh", tree / "run").endswith("latest is checkpoint-2.pth\n")
    assert os.readlink(tree / "run/latest") == "checkpoint-2.pth"
    assert names(tree / "other") == {"a", "b"}
    bucket.put("new/c", b"")
    assert report("refresh", tree / "new/c")["folder"] == "new"
    refused(ABSENT, "has no d", "refresh", tree / "new/d")


def test_refresh_that_could_only_go_by_old_listings_fails(mount_s3, bucket, proxy):
    bucket.put("a", b"")
    tree = mount_s3("--allow-stale", bucket.url())
    assert names(tree.path) == {"a"}
    proxy.inject(Canned(403))
    refused(DENIED, "403", "refresh", tree.path)


def samples(exposition):
    """Each sample's value by its name, once its lines have been checked."""
    label = r'\w+="(?:[^"\\\n]|\\[\\"n])*"'
    values, declared = {}, None
    for line in exposition.split("\n")[:-1]:
        if found := re.fullmatch(r"# TYPE (\w+) (counter|gauge)", line):
            declared = found[1]
        elif not line.startswith("# HELP "):
            found = re.fullmatch(rf"(\w+)\{{{label}(?:,{label})*\}} (\d+)", line)
            assert found[1] == declared
            values.setdefault(declared, []).append(int(found[2]))
    return values


def test_status_counts_reads(mount_s3, bucket, source):
    bucket.put_many({"cold": bytes(1000), "warm": bytes(3000)})
    (source / ODD).mkdir()
    tree = mount_s3("--cache-size=64M", source / ODD, bucket.url())
    assert report("status", tree.path)["cache"]["hit_rate"] is None
    text("prefetch", tree / "warm")
    before = report("status", tree.path)["cache"]
    assert (tree / "warm").read_bytes() == bytes(3000)
    status = report("status", tree / "any/path")
    assert status["pid"] == tree.pid
    assert status["cache"]["hit_bytes"] - before["hit_bytes"] == 3000
    assert status["cache"]["missed_bytes"] == before["missed_bytes"]
    assert (
        3000 <= status["cache"]["used_bytes"] < MB < status["cache"]["capacity_bytes"] <= 64 << 20
    )
    assert [(each["source"], each["state"]) for each in status["sources"]] == [
        (str(source / ODD), "ok"),
        (bucket.url(), "ok"),
    ]
    assert "hit rate" in text("status", tree.path)
    metrics = samples(run_ckptfs("status", "--prometheus", tree.path).stdout)
    assert metrics["ckptfs_source_up"] == [1, 1]
    assert metrics["ckptfs_fetched_bytes_total"] == [3000]


def test_status_in_an_outage(mount_s3, bucket, proxy, source):
    bucket.put("file", b"text")
    tree = mount_s3("--refresh=0", source, bucket.url())

    def states():
        return [each["state"] for each in report("status", tree.path)["sources"]]

    assert names(tree.path) == {"file"}
    proxy.inject(Canned(403, "<Error><Code>AccessDenied</Code></Error>"))
    with pytest.raises(PermissionError):
        (tree / "file").read_bytes()
    wait_until(lambda: states() == ["ok", "failing"], 30)
    told = text("status", tree.path)
    assert "access denied" in told.partition("Recent problems")[2]
    metrics = samples(text("status", "--prometheus", tree.path))
    assert metrics["ckptfs_source_up"] == [1, 0]
    assert metrics["ckptfs_errors_total"][0] >= 1
    assert metrics["ckptfs_transfers_failed_total"][0] >= 1
    proxy.inject(None)
    wait_until(lambda: states() == ["ok", "ok"], 30)
    proxy.inject(Break(Stall))
    source.rmdir()
    assert states() == ["failing", "silent"]


@pytest.fixture
def public():
    """A folder that any user may enter, with a copy of the program in it."""
    with tempfile.TemporaryDirectory(prefix="ckptfs-", dir="/var/tmp") as name:
        os.chmod(name, 0o755)
        shutil.copy(program(), Path(name) / "ckptfs")
        yield Path(name)


def as_nobody(public, *arguments):
    command = [public / "ckptfs", *arguments]
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    return subprocess.run(command, **user, capture_output=True, text=True, timeout=60)


def test_other_users_may_look_but_not_change(public):
    if os.geteuid() != 0:
        pytest.skip("only root can act as another user")
    runs = ROOT / "tests/samples/runs"
    with mounted(public / "shared", ["-o", "allow_other", runs]) as tree:
        for command in "ls", "explain", "resolve", "status":
            assert as_nobody(public, command, tree / "exp1").returncode == 0
        for command in "prefetch", "refresh":
            assert_fails(as_nobody(public, command, tree / "exp1"), DENIED, "another user's")
    with mounted(public / "modes", ["-o", "allow_other,default_permissions", runs]) as tree:
        assert as_nobody(public, "ls", tree / "exp1").returncode == 0
    with mounted(public / "private", [runs]) as tree:
        assert_fails(as_nobody(public, "ls", tree / "exp1"), DENIED, "allow_other")


def test_bind_mount_of_one_run(mount, source, run, tmp_path):
    save_files(run, [1, 2])
    (run / "up").symlink_to("../secret")
    write(source / "secret")
    tree, bound = mount(source), tmp_path / "bound"
    bound.mkdir()
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    script = 'mount --bind "$1" "$2" && cd "$2" && shift 2 && exec "$@"'

    def inside(*arguments):
        command = [*unshare, "sh", "-c", script, "sh", tree / "run", bound, program(), *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert inside("resolve", "avg/all").stdout == f"{bound}/avg/1+2\n"
    assert inside("explain", "latest").stdout.startswith("latest -> checkpoint-2.pth\n")
    assert "2 checkpoints" in inside("ls").stdout
    assert_fails(inside("resolve", "up"), 1, "leads above")


PACKET = struct.Struct("II8176s")
SEND, RECEIVE = (way << 30 | PACKET.size << 16 | 0xCF70 + way for way in (1, 2))
MORE, END = 0, 1


def test_daemon_survives_bad_requests(mount, source):
    tree = mount(source)
    folder = os.open(tree.path, os.O_RDONLY)

    def call(number, state=END, data=b"", length=None):
        packet = bytearray(PACKET.pack(state, len(data) if length is None else length, data))
        fcntl.ioctl(folder, number, packet)
        return PACKET.unpack(packet)

    def complaint(request):
        call(SEND, data=request)
        while (packet := call(RECEIVE))[0] != END:
            pass
        return json.loads(packet[2][: packet[1]])["error"]["message"]

    def errno_of(*arguments, **options):
        with pytest.raises(OSError) as raised:
            call(*arguments, **options)
        return raised.value.errno

    assert "not valid JSON" in complaint(b"")
    assert "not a JSON object" in complaint(b"[]")
    assert "does not know the command" in complaint(b'{"command": 3}')
    assert "names no path" in complaint(b'{"command": "explain"}')
    assert "not a plain path" in complaint(b'{"command": "ls", "path": "a/../.."}')
    assert errno_of(RECEIVE) == errno.ENOMSG
    assert errno_of(SEND, length=1 << 30) == errno.EINVAL
    assert errno_of(SEND + 9) == errno.ENOTTY
    for _ in range(128):
        call(SEND, MORE, bytes(8176))
    assert errno_of(SEND, MORE, bytes(8176)) == errno.EMSGSIZE
    call(SEND, data=b"{}")
    assert errno_of(SEND) == errno.EBUSY
    os.close(folder)
    assert report("status", tree.path)["pid"] == tree.pid
