"""A store that stops answering.

Where something must not wait for the store, the timeout is ten minutes and the test allows 20 s.
"""

import errno
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.faults import Break, Canned, Only, Stall
from support.files import into_tar, pack
from support.mount import is_mounted, wait_until
from support.runs import (
    MB,
    assert_logged,
    assert_view,
    names,
    raises_errno,
    save_files,
    save_folder,
    weights,
    write,
)
from support.stores import READS, assert_bytes, noise, running
from support.tensors import mean

FOREVER, SOON = "--timeout=600", 20
DATA = noise(1, 2 * MB)
SILENCE = Break(Stall)


@pytest.fixture
def sources(store, source, tmp_path):
    """One run, with step 1 on the local disk and steps 2 and 3 in the store."""
    save_files(source / "run", [1])
    write(source / "run/local", DATA)
    save_files(tmp_path / "remote/run", [2, 3])
    for name in "cached", "cold":
        write(tmp_path / "remote/run" / name, DATA)
    return source, store.files.upload(tmp_path / "remote")


@pytest.fixture
def side_by_side():
    """A thread that a broken daemon holds is freed when the mount ends, so none is awaited."""
    pool = ThreadPoolExecutor(16)
    yield lambda calls: [pool.submit(call) for call in calls]
    pool.shutdown(wait=False)


def await_requests(store, count=1):
    wait_until(lambda: store.proxy.traffic().requests >= count, SOON)


def begin(store, fault):
    """Returns once every answer that a mount with --refresh=0.1 has kept is out of date."""
    store.inject(fault)
    time.sleep(0.15)
    store.proxy.reset()


def questions(run):
    """What only the store can answer."""
    return [
        lambda: names(run),
        lambda: os.readlink(run / "latest"),
        lambda: os.readlink(run / "avg/last-2"),
        lambda: os.lstat(run / "checkpoint-4.pth"),
        (run / "cold").read_bytes,
    ]


@pytest.mark.parametrize(
    ("outage", "seen"),
    [(SILENCE, True), (Break(ConnectionResetError), False), (Canned(503), True)],
    ids=["silence", "resets before the first listing", "503"],
)
def test_it_is_an_error_until_it_ends(store, sources, side_by_side, outage, seen):
    tree = store.mount("--timeout=1", "--refresh=0.1", *sources)
    run = tree / "run"
    if seen:
        assert os.readlink(run / "latest") == "checkpoint-3.pth"
    begin(store, outage)
    for answer in side_by_side(questions(run)):
        with raises_errno(errno.EIO):
            answer.result(60)
    assert_logged(tree, "without progress")
    store.inject(None)
    wait_until(lambda: os.path.islink(run / "latest"))
    assert os.readlink(run / "latest") == "checkpoint-3.pth"
    assert {"local", "cold", "checkpoint-1.pth", "checkpoint-2.pth"} <= names(run)
    assert_bytes((run / "cold").read_bytes(), DATA)


@pytest.mark.parametrize(
    "reply",
    [Canned(503), Canned(404, "<html>"), Canned(404, "<Error><Code>NoSuchBucket</Code></Error>")],
    ids=["503", "a gateway's 404", "no bucket"],
)
def test_newest_checkpoint_that_cannot_be_read_is_not_passed_over(store, sources, reply):
    tree = store.mount("--timeout=1", *sources)
    store.inject(Only(reply, READS))
    with raises_errno(errno.EIO):
        os.readlink(tree / "run/latest")
    store.inject(None)
    assert os.readlink(tree / "run/latest") == "checkpoint-3.pth"


def test_error_comes_after_one_timeout_however_many_wait(store, sources, side_by_side):
    """The kernel asks again after a failure, once for each reader, and requests queue."""
    timeout = 8
    store.files.put("run/large", noise(2, 20 * MB))
    tree = store.mount(f"--timeout={timeout}", "--refresh=0.1", *sources)
    assert os.readlink(tree / "run/latest") == "checkpoint-3.pth"
    with (tree / "run/large").open("rb") as file:
        begin(store, SILENCE)
        start = time.monotonic()
        reads = [lambda at=at: os.pread(file.fileno(), 8 * MB, at) for at in (0, 0, 0, 10 * MB)]
        for answer in side_by_side([*reads, *questions(tree / "run")]):
            with raises_errno(errno.EIO):
                answer.result(60)
            assert timeout - 1 < time.monotonic() - start < 2 * timeout


def test_outage_shorter_than_the_timeout_is_not_noticed(store, sources, side_by_side):
    run = store.mount(*sources) / "run"
    begin(store, Break(ConnectionResetError))
    answers = side_by_side([lambda: os.readlink(run / "latest"), (run / "cold").read_bytes])
    await_requests(store, 4)
    store.inject(None)
    assert [each.result(SOON) for each in answers] == ["checkpoint-3.pth", DATA]


def test_local_and_cached_files_stay_readable(store, sources, side_by_side):
    """While other processes wait for the store in the same folder."""
    earlier = store.mount(*sources)
    assert (earlier / "run/cached").read_bytes() == DATA
    assert_view(earlier / "run/avg/2+3", mean([weights(2), weights(3)]))
    run = store.mount(FOREVER, "--refresh=0.1", *sources, cache=earlier.cache) / "run"
    assert os.readlink(run / "latest") == "checkpoint-3.pth"
    begin(store, SILENCE)
    with running([["stat", run / "absent"], ["ls", run], ["cat", run / "cold"]]) as waiting:
        await_requests(store, 3)
        write(sources[0] / "run/new", DATA)
        files = [(run / name).read_bytes for name in ("local", "new", "cached")]
        for answer in side_by_side(files):
            assert_bytes(answer.result(SOON), DATA)
        (view,) = side_by_side([(run / "avg/2+3/model.safetensors").read_bytes])
        view.result(SOON)
        assert_view(run / "avg/2+3", mean([weights(2), weights(3)]))
        assert [each.poll() for each in waiting] == [None] * 3


@pytest.mark.parametrize("listed", [True, False], ids=["listed before", "never listed"])
def test_local_files_stay_readable_beside_archives_that_only_list(
    store, source, tmp_path, side_by_side, listed
):
    """As when HDFS has lost its datanodes. The store has a copy of the local checkpoint."""
    write(source / "run/local", DATA)
    model = save_folder(source / "run/000100", weights(1)) / "model.safetensors"
    pack(model.parent, tmp_path / "remote/run/000100.tar")
    into_tar(save_folder(tmp_path / "remote/run/000050", weights(2)))
    remote = store.files.upload(tmp_path / "remote")
    run = store.mount(FOREVER, "--hide-views", source, remote) / "run"
    if listed:
        assert names(run) == {"000050", "000100", "local"}
    begin(store, Only(SILENCE, READS))
    with running([["ls", run / "000050"], ["readlink", run / "latest"]]):
        await_requests(store)
        files = [(run / name).read_bytes for name in ("local", "000100/model.safetensors")]
        assert [each.result(SOON) for each in side_by_side(files)] == [DATA, model.read_bytes()]


def test_one_stalled_source_does_not_hold_up_another(mount_s3, bucket, proxy, side_by_side):
    down = {f"down/{number}": b"text" for number in range(100)}
    bucket.put_many({**down, "up/data": DATA})
    tree = mount_s3(FOREVER, f"a={bucket.url('down')}", f"b={bucket.url('up')}")
    assert len(names(tree / "a")) == len(down)
    proxy.inject(Only(SILENCE, "/down/"))
    proxy.reset()
    with running(["cat", path] for path in (tree / "a").iterdir()):
        wait_until(lambda: proxy.traffic().requests >= 48, SOON)
        (answer,) = side_by_side([(tree / "b/data").read_bytes])
        assert_bytes(answer.result(SOON), DATA)


def test_allow_stale_goes_by_what_was_last_seen(store, sources):
    tree = store.mount("--allow-stale", "--timeout=1", "--refresh=0.1", *sources)
    run = tree / "run"
    listed = names(run)
    assert os.readlink(run / "latest") == "checkpoint-3.pth"
    begin(store, Canned(503))
    store.files.put("run/checkpoint-4.pth", store.files.get("run/checkpoint-2.pth"))
    assert (names(run), os.readlink(run / "latest")) == (listed, "checkpoint-3.pth")
    assert_logged(tree, "--allow-stale")
    with raises_errno(errno.EIO):
        (run / "cold").read_bytes()
    store.inject(None)
    wait_until(lambda: os.readlink(run / "latest") == "checkpoint-4.pth")


def test_allow_stale_takes_a_source_that_was_never_listed_for_empty(store, sources):
    run = store.mount("--allow-stale", "--timeout=1", *sources) / "run"
    store.inject(Canned(503))
    assert os.readlink(run / "latest") == "checkpoint-1.pth"
    store.inject(None)
    wait_until(lambda: os.readlink(run / "latest") == "checkpoint-3.pth")


MAP = "import mmap, sys; f = open(sys.argv[1], 'rb'); mmap.mmap(f.fileno(), 0, prot=1)[:]"


def waiters(run):
    """Commands that each wait in another way."""
    return [
        ["ls", run],
        ["ls", run],
        ["readlink", run / "latest"],
        ["cat", run / "avg/2+3/model.safetensors"],
        ["cat", run / "weights/2/model.safetensors"],
        ["cat", run / "cold"],
        ["dd", "iflag=direct", f"if={run / 'cached'}"],
        [sys.executable, "-S", "-c", MAP, run / "cold"],
    ]


@pytest.mark.parametrize("fault", [SILENCE, Only(SILENCE, READS)], ids=["all", "reads"])
def test_waiting_process_can_be_killed(store, sources, fault):
    run = store.mount(FOREVER, "--refresh=600", "--hide-incomplete", *sources) / "run"
    assert run.is_dir()
    begin(store, fault)
    with running(waiters(run)) as processes:
        await_requests(store)
        time.sleep(0.5)
        for process in processes:
            process.kill()
        assert {process.wait(SOON) for process in processes} == {-signal.SIGKILL}


HANDLER = """
import os, signal, sys
signal.signal(signal.SIGUSR1, lambda *_: None)
signal.signal(signal.SIGINT, signal.default_int_handler)
print(flush=True)
os.readlink(sys.argv[1])
"""


def test_ctrl_c_ends_a_wait_and_a_handled_signal_does_not(mount_s3, bucket, proxy, run):
    save_files(run, [1])
    tree = mount_s3(FOREVER, bucket.upload(run))
    proxy.inject(Canned(503))
    proxy.reset()
    command, pipe = [sys.executable, "-S", "-c", HANDLER], subprocess.PIPE
    patient, impatient = (
        subprocess.Popen([*command, tree / name], stdout=pipe, stderr=pipe)
        for name in ("latest", "@latest")
    )
    for process in patient, impatient:
        process.stdout.readline()
    wait_until(lambda: proxy.traffic(0).requests >= 4, SOON)
    patient.send_signal(signal.SIGUSR1)
    impatient.send_signal(signal.SIGUSR1)
    time.sleep(0.3)
    impatient.send_signal(signal.SIGINT)
    assert b"KeyboardInterrupt" in impatient.communicate(timeout=SOON)[1]
    proxy.inject(None)
    assert (patient.communicate(timeout=SOON)[1], patient.returncode) == (b"", 0)


@pytest.mark.parametrize("fault", [SILENCE, Only(SILENCE, READS)], ids=["all", "reads"])
@pytest.mark.parametrize("how", ["SIGTERM", "unmount"])
def test_daemon_ends_without_waiting_for_the_store(store, sources, fault, how):
    tree = store.mount(FOREVER, "--hide-incomplete", *sources)
    assert (tree / "run").is_dir()
    begin(store, fault)
    with running(waiters(tree / "run")) as processes:
        await_requests(store)
        if how == "SIGTERM":
            tree.process.terminate()
        else:
            for process in processes:
                process.kill()
        for process in processes:
            process.wait(SOON)
    if how == "unmount":
        unmounting = ["fusermount3", "-uq", tree.path]
        wait_until(lambda: subprocess.run(unmounting, timeout=SOON).returncode == 0, SOON)
    assert tree.process.wait(SOON) == 0
    assert not is_mounted(tree.path)
