"""A store that misbehaves costs time; one that changes never mixes its versions."""

import contextlib
import errno
import mmap
import os

import pytest

from support.faults import (
    Break,
    Canned,
    Clipped,
    NoRange,
    Only,
    OtherRange,
    ResetEvery,
    Stall,
    Trickle,
)
from support.files import into_tar
from support.mount import wait_until
from support.runs import (
    MB,
    assert_view,
    large_weights,
    names,
    raises_errno,
    save,
    save_folder,
    weights,
)
from support.stores import LISTINGS, READS, assert_bytes, noise
from support.tensors import mean

DATA = noise(1, 9 * MB)

FAULTS = {
    "resets before the reply": Only(Break(ConnectionResetError), period=3),
    "resets in the body": Break(ConnectionResetError, 500_000),
    "closed without a reply": Only(Break(EOFError), period=3),
    "short bodies": Break(EOFError, 500_000),
    "empty bodies": Only(Break(EOFError, 0), period=3),
    "500": Only(Canned(500), period=3),
    "a gateway's 502": Only(Canned(502, "<html>Bad Gateway"), period=3),
    "a gateway's 404": Only(Canned(404, "404 page not found"), period=3),
    "throttling": Only(Canned(503, "<Error><Code>SlowDown</Code></Error>"), period=3),
    "429": Only(Canned(429), period=3),
    "another range": Only(OtherRange(), READS, period=3),
    "no range": Only(NoRange(), READS, period=3),
    "a clipped range": Only(Clipped(1000), READS, period=3),
    "a clipped listing": Only(Clipped(200), LISTINGS, period=2),
    "an empty reply": Only(Canned(200), period=3),
    "a portal's page": Only(Canned(200, "<html><p>Log in</p></html>"), period=3),
}


def test_each_fault_costs_only_time(store, run, subtests):
    """One mount meets them in turn, each in a folder that it has not seen."""
    into_tar(save_folder(run / "000100", weights(1)))
    save_folder(run / "000200", weights(2))
    (run / "data").write_bytes(DATA[: 3 * MB])
    for number in range(len(FAULTS)):
        store.files.upload(run, f"run{number}x")
    tree = store.mount("--hide-views", store.files.url())
    for number, (name, fault) in enumerate(FAULTS.items()):
        with subtests.test(name):
            store.inject(fault)
            folder = tree / f"run{number}x"
            assert names(folder) == {"000100", "000200", "data"}
            assert_bytes((folder / "data").read_bytes(), DATA[: 3 * MB])
            assert os.readlink(folder / "latest") == "000200"
            assert_view(folder / "avg/all", mean([weights(1), weights(2)]))


def test_mapped_file_outlasts_a_reset_every_8_mib(store):
    data = noise(2, 42 * MB)
    store.files.put("data", data)
    tree = store.mount(store.files.url())
    store.inject(ResetEvery(8 << 20))
    with (tree / "data").open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as m:
        assert_bytes(m[:], data)
    assert store.proxy.traffic().fetched_data < 1.2 * len(data), "transfers did not resume"


@pytest.mark.parametrize("after", [None, 0, 300_000], ids=["no reply", "no body", "half a body"])
def test_stalled_connection_is_replaced(store, after):
    store.files.put("data", DATA)
    tree = store.mount("--timeout=6", store.files.url())
    with (tree / "data").open("rb") as file:
        store.inject(Only(Break(Stall, after), READS, times=1))
        assert_bytes(file.read(), DATA)


def test_trickle_may_last_longer_than_the_timeout(store):
    store.files.put("data", DATA[:60_000])
    tree = store.mount("--timeout=2", store.files.url())
    store.inject(Trickle(20_000))
    assert_bytes((tree / "data").read_bytes(), DATA[:60_000])


@pytest.mark.parametrize(
    "fault", [OtherRange(), NoRange(), Clipped(1000)], ids=lambda f: type(f).__name__
)
def test_server_that_always_sends_the_wrong_range_is_an_error(store, fault):
    store.files.put("data", DATA[: 2 * MB])
    tree = store.mount("--timeout=1", store.files.url())
    with (tree / "data").open("rb") as file:
        store.inject(Only(fault, READS))
        with raises_errno(errno.EIO):
            os.pread(file.fileno(), 5000, MB)
        store.inject(None)
        assert_bytes(file.read(), DATA[: 2 * MB])


def test_listing_whose_second_page_fails_is_not_half_a_listing(mount_s3, bucket, proxy):
    files = {f"{number:04}": b"" for number in range(1001)}
    bucket.put_many(files)
    tree = mount_s3("--timeout=2", bucket.url())
    proxy.inject(Only(Clipped(200), "continuation-token"))
    with raises_errno(errno.EIO):
        names(tree.path)
    proxy.inject(None)
    assert names(tree.path) == set(files)


def assert_old_or_stale(file, old):
    """All of the file, of which some must be out of reach. A read may stop short of an error."""
    offset, refusals = 0, 0
    while offset < len(old):
        try:
            piece = os.pread(file.fileno(), MB, offset)
        except OSError as error:
            assert error.errno == errno.ESTALE
            refusals += 1
            offset += MB // 2
        else:
            assert piece, "the file ends early"
            assert_bytes(piece, old[offset : offset + len(piece)])
            offset += len(piece)
    assert refusals, "all of it was fetched before the change"


def holds(path, content):
    """With None, whether it is gone."""
    with contextlib.suppress(FileNotFoundError):
        try:
            return path.read_bytes() == content
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            return False
    return content is None


@pytest.mark.parametrize(
    "new",
    [DATA[::-1], DATA[:MB], DATA[::-1] + b"more", None],
    ids=["same size", "shorter", "longer", "deleted"],
)
def test_object_that_changes_while_it_is_open(store, new):
    store.files.put_many({"data": DATA, "other": b""})
    tree = store.mount("--refresh=0.2", store.files.url())
    with (tree / "data").open("rb") as file:
        assert os.pread(file.fileno(), 100, 0) == DATA[:100]
        store.files.delete("data") if new is None else store.files.put("data", new)
        assert_old_or_stale(file, DATA)
        wait_until(lambda: holds(tree / "data", new))
        assert_old_or_stale(file, DATA)
        assert os.fstat(file.fileno()).st_size == len(DATA)


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_input_that_changes_while_its_view_is_open(store, mount, run, change):
    for step in 1, 2:
        save(run / f"step_{step}.safetensors", large_weights(step, 6 * MB))
    view = "avg/1+2/model.safetensors"
    old = (mount(run) / view).read_bytes()
    tree = store.mount("--refresh=0.2", store.files.upload(run, "run"))
    with (tree / view).open("rb") as file:
        assert os.pread(file.fileno(), 100, 0) == old[:100]
        if change == "deleted":
            new = None
            store.files.delete("run/step_1.safetensors")
        else:
            saved = save(run / "step_1.safetensors", large_weights(3, 6 * MB))
            new = (mount(run) / view).read_bytes()
            store.files.put("run/step_1.safetensors", saved.read_bytes())
        assert_old_or_stale(file, old)
        wait_until(lambda: holds(tree / view, new))
        assert_old_or_stale(file, old)
