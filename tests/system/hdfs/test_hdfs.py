"""Hadoop's own HDFS as a source: listings, reads, changing files and faults."""

import errno
import os
import random
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.files import into_tar
from support.hdfs import Folder, hadoop_script
from support.hdfs_faults import Answer, Cut, Pause, Rewrite, exception
from support.mount import run_ckptfs, wait_until
from support.runs import (
    MB,
    assert_absent,
    assert_logged,
    assert_view,
    large_weights,
    names,
    raises_errno,
    save_files,
    save_folder,
    weights,
)
from support.tensors import mean

ODD = ["a b", "a+b", "a%20b", "e=1&f=2", "é日本", "<q>\"'", "what?#", "a;b,c", "~*(x){y}", " x "]
SIZE = 12 * MB


def data(seed, size=SIZE):
    return random.Random(seed).randbytes(size)


def content_or_none(path):
    try:
        return path.read_bytes()
    except OSError as error:
        assert error.errno in (errno.ESTALE, errno.ENOENT)
        return None


def operations(proxy, op):
    return [each for each in proxy.traffic().exchanges if f"op={op}" in each.request.target]


@pytest.fixture
def tree(mount_hdfs, hdfs_folder):
    """A mount, through the proxies, of a folder whose file "data" holds data(1)."""
    hdfs_folder.put("data", data(1))
    return mount_hdfs("--refresh=0.2", hdfs_folder.url())


def test_run_with_a_tar_and_a_file_being_copied(mount, hdfs_folder, run):
    save_folder(run / "000100", weights(1))
    into_tar(save_folder(run / "000200", weights(2)))
    into_tar(save_folder(run / "000300", weights(3))).rename(run / "000300.tar._COPYING_")
    tree = mount(hdfs_folder.upload(run))
    assert {"000100", "000200", "000300.tar._COPYING_"} <= names(tree.path)
    assert os.readlink(tree / "latest") == "000200"
    assert_view(tree / "weights/latest", weights(2))


def test_average_of_checkpoints_on_hdfs_on_s3_and_on_disk(mount_s3, hdfs_folder, bucket, tmp_path):
    states = [large_weights(step, 3 * MB) for step in (100, 200, 300)]
    into_tar(save_folder(tmp_path / "hdfs/run/000100", states[0]))
    tar = into_tar(save_folder(tmp_path / "s3/run/000200", states[1]))
    subprocess.run(["zstd", "-q", "--rm", tar], check=True)
    save_folder(tmp_path / "disk/run/000300", states[2])
    remote = hdfs_folder.upload(tmp_path / "hdfs"), bucket.upload(tmp_path / "s3")
    tree = mount_s3(*remote, tmp_path / "disk")
    assert os.readlink(tree / "run/latest") == "000300"
    assert_view(tree / "run/avg/last-3", mean(states))


def test_checkpoint_that_is_still_being_written_is_not_the_latest(mount, hdfs_folder, run):
    save_files(run, [1, 2])
    newest = (run / "checkpoint-2.pth").read_bytes()
    (run / "checkpoint-2.pth").unlink()
    tree = mount("--refresh=0.2", hdfs_folder.upload(run))

    def slowly():
        yield newest[: len(newest) // 2]
        wait_until(lambda: "checkpoint-2.pth" in names(tree.path))
        assert os.readlink(tree / "latest") == "checkpoint-1.pth"
        yield newest[len(newest) // 2 :]

    hdfs_folder.put("checkpoint-2.pth", slowly())
    wait_until(lambda: os.readlink(tree / "latest") == "checkpoint-2.pth")
    assert_view(tree / "weights/latest", weights(2))


def test_odd_names(mount, hdfs_folder):
    hdfs_folder.put_many({f"my runs+é/{name}/{name}": name.encode() for name in ODD})
    tree = mount(hdfs_folder.url("my runs+é") + "//")
    assert names(tree.path) == set(ODD)
    for name in ODD:
        assert names(tree / name) == {name}
        assert (tree / name / name).read_text() == name


def test_sizes_times_and_empty_things(mount, hdfs_folder):
    hdfs_folder.put_many({"five": b"12345", "nothing": b""})
    hdfs_folder.mkdir("empty")
    hdfs_folder.call("PUT", "SETTIMES", "five", modificationtime=1_700_000_000_123)
    tree = mount(hdfs_folder.url())
    status = (tree / "five").stat()
    assert (status.st_size, status.st_mtime_ns) == (5, 1_700_000_000_123_000_000)
    assert (tree / "nothing").read_bytes() == b""
    assert names(tree / "empty") == set()
    assert_absent(tree / "other")


def test_reads_at_any_offset_across_blocks(mount, hdfs_folder):
    rng, content = random.Random(1), data(1, SIZE + 1)
    hdfs_folder.put("data", content, blocksize=1 << 20)
    with (mount(hdfs_folder.url()) / "data").open("rb") as file:
        for _ in range(50):
            offset, size = rng.randrange(len(content)), rng.randrange(1, MB)
            assert os.pread(file.fileno(), size, offset) == content[offset : offset + size]


def test_readers_side_by_side_fetch_a_file_once(tree, hdfs_proxy):
    content = data(1)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: (tree / "data").read_bytes() == content, range(8)))
    assert hdfs_proxy.traffic().fetched < 1.05 * SIZE


def test_ranges_are_fetched_side_by_side(tree, hdfs_proxy, tmp_path):
    with (tree / "data").open("rb") as file, ThreadPoolExecutor() as pool:
        hdfs_proxy.inject(datanode=Pause(until=tmp_path / "go"))
        read = pool.submit(file.read)

        def offsets():
            exchanges = hdfs_proxy.datanode.traffic(0).exchanges
            return {re.search(r"offset=(\d+)", each.request.target)[1] for each in exchanges}

        try:
            wait_until(lambda: len(offsets()) > 1)
        finally:
            (tmp_path / "go").touch()
        assert read.result() == data(1)


def test_one_redirect_serves_many_ranges(tree, hdfs_proxy):
    with (tree / "data").open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        for offset in range(0, SIZE, 2 * MB):
            os.pread(file.fileno(), 1, offset)
    assert len(operations(hdfs_proxy.datanode, "OPEN")) >= 6
    assert len(operations(hdfs_proxy.namenode, "OPEN")) == 1


def test_snapshot_keeps_its_bytes(mount, hdfs_folder):
    hdfs_folder.put("data", b"old bytes")
    hdfs_folder.call("PUT", "ALLOWSNAPSHOT", "")
    hdfs_folder.call("PUT", "CREATESNAPSHOT", "", snapshotname="s")
    rewrite_in_place(hdfs_folder, b"new bytes")
    assert (mount(hdfs_folder.url(".snapshot/s")) / "data").read_bytes() == b"old bytes"


@pytest.mark.parametrize("cluster", ["loopback", ""])
def test_hdfs_scheme_is_resolved_from_the_settings(mount, hdfs, hdfs_folder, cluster):
    hdfs_folder.put("a", b"text")
    tree = mount(f"hdfs://{cluster}{hdfs_folder.path}", env={"HADOOP_CONF_DIR": str(hdfs.conf)})
    assert (tree / "a").read_bytes() == b"text"


def test_permissions_are_those_of_the_named_user(mount, hdfs_folder):
    hdfs_folder.put("private", b"text", permission="600")
    hdfs_folder.call("PUT", "SETOWNER", "private", owner="ada")
    tree = mount(hdfs_folder.url(), env={"HADOOP_USER_NAME": "bob"})
    with raises_errno(errno.EACCES):
        (tree / "private").read_bytes()
    assert_logged(tree, "Permission denied: user=bob", "HADOOP_USER_NAME")
    tree = mount(hdfs_folder.url().replace("//", "//ada@"), env={"HADOOP_USER_NAME": "bob"})
    assert (tree / "private").read_bytes() == b"text"


def test_bad_sources_are_refused_with_the_cause(hdfs, hdfs_folder, source):
    hdfs_folder.put("file", b"")
    rpc = (hdfs.conf / "hdfs-site.xml").read_text().split("rpc-address")[1].split("value>")[1][:-2]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address, words in [
            (hdfs_folder.url("missing"), "no such folder"),
            (hdfs_folder.url("file"), "name its folder"),
            (hdfs_folder.url("file/below"), "no such folder"),
            (f"webhdfs://127.0.0.1:{closed.getsockname()[1]}/", "cannot reach"),
            (f"webhdfs://{rpc}/", "HTTP port"),
            (hdfs_folder.url() + "?delegation=hunter2", "HADOOP_TOKEN_FILE_LOCATION"),
            (hdfs_folder.url().replace("//", "//ada:hunter2@"), "no password"),
        ]:
            result = run_ckptfs(f"--cache-dir={source}/../cache", address, source)
            assert result.returncode != 0
            assert words in result.stderr
            assert "hunter2" not in result.stderr


def overwrite(folder, content):
    folder.put("data", content)


def overwrite_and_keep_the_time(folder, content):
    time = folder.status("data")["modificationTime"]
    folder.put("data", content)
    folder.call("PUT", "SETTIMES", "data", modificationtime=time)


def rewrite_in_place(folder, content):
    folder.call("POST", "TRUNCATE", "data", newlength=0)
    folder.call("POST", "APPEND", "data", content)


def shrink(folder, content):
    rewrite_in_place(folder, content[:100])


def delete(folder, content):
    folder.delete("data")


@pytest.mark.parametrize(
    "change", [overwrite, overwrite_and_keep_the_time, rewrite_in_place, shrink, delete]
)
def test_open_file_never_mixes_two_versions(tree, hdfs_folder, change):
    with (tree / "data").open("rb") as file:
        assert os.pread(file.fileno(), 4, 0) == data(1)[:4]
        change(hdfs_folder, data(2))
        with raises_errno(errno.ESTALE):
            os.pread(file.fileno(), 4, SIZE - 4)
    now = None if change is delete else hdfs_folder.get("data")
    wait_until(lambda: content_or_none(tree / "data") == now)
    wait_until(lambda: (tree / "data").exists() == (now is not None))


def test_change_while_a_request_is_under_way_is_noticed(tree, hdfs_folder, hdfs_proxy, tmp_path):
    hdfs_proxy.inject(datanode=Pause(until=tmp_path / "go"))
    with (tree / "data").open("rb") as file, ThreadPoolExecutor() as pool:
        read = pool.submit(os.pread, file.fileno(), 4, 0)
        wait_until(lambda: hdfs_proxy.datanode.traffic(0).requests)
        rewrite_in_place(hdfs_folder, data(2))
        (tmp_path / "go").touch()
        with raises_errno(errno.ESTALE):
            read.result()


def test_open_file_outlives_a_rename(tree, hdfs_folder):
    with (tree / "data").open("rb") as file:
        hdfs_folder.rename("data", "moved")
        hdfs_folder.put("data", data(2))
        assert os.pread(file.fileno(), SIZE, 0) == data(1)


def test_server_without_inode_paths_is_read_by_name(tree, hdfs_folder, hdfs_proxy):
    hdfs_folder.put("other", data(2))
    hdfs_proxy.inject(Rewrite("/.reserved/", "/unknown/"))
    assert (tree / "data").read_bytes() == data(1)
    wait_until((tree / "other").exists)
    with (tree / "other").open("rb") as file:
        hdfs_folder.put("other", data(3))
        with raises_errno(errno.ESTALE):
            os.pread(file.fileno(), 4, 0)


def test_inode_number_that_leads_to_another_file(tree, hdfs_folder, hdfs_proxy):
    """Behind a router, each nameservice numbers its own inodes."""
    hdfs_folder.put("other", data(2))
    own, other = (hdfs_folder.status(name)["fileId"] for name in ("data", "other"))
    hdfs_proxy.inject(Rewrite(f".inodes/{own}", f".inodes/{other}"))
    assert (tree / "data").read_bytes() == data(1)


def test_server_without_paged_listings(mount_hdfs, hdfs_folder, hdfs_proxy):
    hdfs_folder.put("in/a", b"text")
    hdfs_proxy.inject(Rewrite("LISTSTATUS_BATCH", "UNHEARD_OF"))
    assert (mount_hdfs(hdfs_folder.url()) / "in/a").read_bytes() == b"text"
    assert len(operations(hdfs_proxy.namenode, "UNHEARD_OF")) == 1


FAULTS = {
    "503": {"namenode": Answer(503, "busy", 2), "datanode": Answer(503, "busy", 2)},
    "safe mode": {"namenode": Answer(403, exception("SafeModeException"), 2)},
    "broken JSON": {"namenode": Answer(200, '{"FileStatus": {"len', 2)},
    "empty JSON": {"namenode": Answer(200, "{}", 2)},
    "a proxy's 404": {"namenode": Answer(404, "<html>", 3), "datanode": Answer(404, "<html>", 3)},
    "wrong length": {"datanode": Answer(200, "wrong bytes", 2)},
    "resets": {"datanode": Cut(MB, ConnectionResetError)},
    "short bodies": {"datanode": Cut(MB, EOFError)},
    "short statuses": {"namenode": Cut(0, EOFError, 2)},
    "datanode stalls": {"datanode": Cut(300_000, None, 4)},
    "namenode stalls": {"namenode": Cut(0, None, 5)},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_cost_only_time(mount_hdfs, hdfs_folder, hdfs_proxy, fault):
    hdfs_folder.put("data", data(1))
    # A stalled request is given up after a quarter of the timeout.
    tree = mount_hdfs("--timeout=6" if "stalls" in fault else "--timeout=60", hdfs_folder.url())
    hdfs_proxy.inject(**FAULTS[fault])
    assert names(tree.path) == {"data"}
    assert (tree / "data").read_bytes() == data(1)


def test_namenode_is_asked_to_avoid_a_silent_datanode(
    mount_hdfs, hdfs_folder, hdfs_proxy, tmp_path
):
    hdfs_folder.put("data", b"text")
    tree = mount_hdfs("--timeout=8", hdfs_folder.url())
    hdfs_proxy.inject(datanode=Pause(until=tmp_path / "go"))
    with ThreadPoolExecutor() as pool:
        read = pool.submit((tree / "data").read_bytes)
        try:
            wait_until(lambda: operations(hdfs_proxy.namenode, "OPEN&excludedatanodes=127.0.0.1"))
        finally:
            (tmp_path / "go").touch()
        # It is the only one, so it is then tried again.
        assert read.result() == b"text"


@pytest.mark.parametrize("node", ["namenode", "datanode"])
def test_outage_is_an_error_and_then_passes(mount_hdfs, hdfs_folder, hdfs_proxy, node):
    hdfs_folder.put("data", data(1, MB))
    tree = mount_hdfs("--timeout=2", hdfs_folder.url())
    with (tree / "data").open("rb") as file:
        hdfs_proxy.inject(**{node: Answer(503, "down")})
        with raises_errno(errno.EIO):
            os.pread(file.fileno(), 4, 0)
        assert_logged(tree, f"{hdfs_folder.path}/data", "503")
        hdfs_proxy.inject()
        assert os.pread(file.fileno(), MB, 0) == data(1, MB)


def test_outage_never_makes_an_older_checkpoint_the_latest(
    mount_hdfs, hdfs_folder, hdfs_proxy, source, tmp_path
):
    save_files(source / "run", [1])
    save_files(tmp_path / "remote/run", [2])
    tree = mount_hdfs("--timeout=2", source, hdfs_folder.upload(tmp_path / "remote"))
    hdfs_proxy.inject(Answer(404, "<html>no such page</html>"))
    with raises_errno(errno.EIO):
        os.readlink(tree / "run/latest")
    hdfs_proxy.inject()
    assert os.readlink(tree / "run/latest") == "checkpoint-2.pth"


def test_httpfs_gateway(mount, hdfs, hdfs_folder, tmp_path):
    hdfs_folder.put("private", b"text", permission="600")
    hdfs_folder.put_many({"data": data(1), "other": data(2), **{f"{n}/{n}": b"x" for n in ODD}})
    with hadoop_script("httpfs-server", tmp_path / "httpfs", hdfs.conf) as (gateway, _):
        tree = mount(Folder(gateway, hdfs_folder.path).url())
        assert names(tree.path) == {"data", "other", "private", *ODD}
        assert all((tree / name / name).read_bytes() == b"x" for name in ODD)
        assert (tree / "data").read_bytes() == data(1)
        with (tree / "other").open("rb") as file:
            hdfs_folder.put("other", data(3))
            with raises_errno(errno.ESTALE):
                os.pread(file.fileno(), 4, 0)
        url, local = Folder(gateway, hdfs_folder.path).url(), tmp_path / "local"
        save_files(local / "run", [1])
        first = (local / "run/checkpoint-1.pth").read_bytes()
        (local / "run/last.pth").write_bytes(first)
        tree = mount("--writable", f"--upload={url}", local, url)
        assert run_ckptfs("sync", tree.path).stderr == ""
        (local / "run/checkpoint-1.pth").write_bytes(data(1))
        assert run_ckptfs("sync", tree.path).stderr == ""
        assert hdfs_folder.get("run/checkpoint-1.pth") == data(1)
        (local / "run/last.pth").write_bytes(data(1))
        assert "this gateway cannot replace a file" in run_ckptfs("sync", tree.path).stderr
        assert hdfs_folder.get("run/last.pth") == first
        tree = mount(url, env={"HADOOP_USER_NAME": "bob"})
        with raises_errno(errno.EACCES):
            (tree / "private").read_bytes()
