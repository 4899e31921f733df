"""Writing over, beside and away from what only a remote source has."""

import errno
import json
import os
import shutil
import subprocess
import time

import pytest
import torch

from support.faults import Unavailable
from support.files import into_tar
from support.mount import run_ckptfs, wait_until
from support.runs import (
    assert_absent,
    assert_view,
    cut,
    names,
    raises_errno,
    save,
    save_files,
    save_folder,
    set_time,
    weights,
    write,
)
from support.tensors import assert_same, load

FILES = {"model.safetensors", "optimizer.pt"}


@pytest.fixture
def writable(mount_s3, bucket, source, tmp_path):
    """Mounts over a bucket whose run has the folder 000100, the tar 000200 and a text file."""
    remote = tmp_path / "remote"
    save_folder(remote / "run/000100", weights(1))
    set_time(save_folder(remote / "run/000200", weights(2)), 1_000_000)
    into_tar(remote / "run/000200")
    write(remote / "run/log.txt", "first\n")
    url = bucket.upload(remote)
    before = {key: bucket.get(key) for key in bucket.keys()}  # noqa: SIM118
    state = f"--state-dir={tmp_path / 'state'}"
    yield lambda *options: mount_s3("--writable", state, *options, source, url)
    assert {key: bucket.get(key) for key in before} == before


def unhide(*arguments):
    ran = run_ckptfs("unhide", "--json", *arguments)
    assert ran.returncode == 0, ran.stderr
    return [each["path"] for each in json.loads(ran.stdout)["hidden"]]


def test_the_first_source_must_be_local(mount_s3, bucket, source):
    with pytest.raises(RuntimeError, match="put a local folder before"):
        mount_s3("--writable", bucket.url(), source)


@pytest.mark.parametrize("step", [1, 2], ids=["folder", "tar"])
def test_a_file_added_to_a_remote_checkpoint_stays_beside_it(writable, source, step):
    name = f"run/000{step}00"
    tree = writable()
    write(tree / name / "eval/scores.json", "{}")
    save(tree / name / "pytorch_model.bin", weights(step))
    assert names(source / name) == {"eval", "pytorch_model.bin"}
    for _ in range(2):
        assert names(tree / name) == FILES | {"eval", "pytorch_model.bin"}
        assert_view(tree / name, weights(step))
        assert_view(tree / f"run/@fp32/{step}00", weights(step))
        assert os.readlink(tree / "run/@latest") == "000200"
        tree.stop()
        tree = writable()


def test_a_save_over_a_remote_checkpoint_is_never_chosen_half_way(writable):
    tree = writable()
    save(tree / "run/000200/model.safetensors", weights(7))
    assert_view(tree / "run/000200", weights(7))
    assert os.readlink(tree / "run/@latest") == "000100"
    save_folder(tree / "run/000200", weights(7))
    assert_view(tree / "run/@latest", weights(7))


def test_a_written_file_wins_even_if_it_is_cut(mount_s3, bucket, source, tmp_path):
    save_files(tmp_path / "remote", [1, 2])
    tree = mount_s3("--writable", source, bucket.upload(tmp_path / "remote"))
    cut(tree / "checkpoint-2.pth", 100)
    whole = (tmp_path / "remote/checkpoint-2.pth").read_bytes()
    assert (tree / "checkpoint-2.pth").read_bytes() == whole[:100]
    assert os.readlink(tree / "@latest") == "checkpoint-1.pth"
    (tree / "checkpoint-2.pth").unlink()
    assert (tree / "checkpoint-2.pth").read_bytes() == whole
    assert os.readlink(tree / "@latest") == "checkpoint-2.pth"


def test_changing_a_remote_file_copies_it_first(writable, source):
    tree = writable()
    with (tree / "run/log.txt").open() as reader:
        with (tree / "run/log.txt").open("a") as log:
            log.write("second\n")
        assert reader.read() == "first\n"
    assert (tree / "run/log.txt").read_text() == "first\nsecond\n"
    member = tree / "run/000200/model.safetensors"
    member.chmod(0o640)
    assert (member.stat().st_mode & 0o777, member.stat().st_mtime) == (0o640, 1_000_000)
    assert_view(source / "run/000200", weights(2))
    assert os.readlink(tree / "run/@latest") == "000200"


def test_overwriting_a_remote_file_fetches_none_of_it(mount_s3, bucket, proxy, source):
    bucket.put("big.dat", bytes(5_000_000))
    tree = mount_s3("--writable", source, bucket.url())
    write(tree / "big.dat", "small")
    assert (tree / "big.dat").read_text() == "small"
    assert proxy.traffic().fetched_data == 0


each_remover = pytest.mark.parametrize(
    "remove",
    [shutil.rmtree, lambda path: subprocess.check_call(["rm", "-r", path])],
    ids=["rmtree", "rm"],
)


@each_remover
@pytest.mark.parametrize("step", [1, 2], ids=["folder", "tar"])
def test_removing_uncovers_then_hides(writable, source, remove, step):
    name = f"000{step}00"
    tree = writable()
    save_folder(tree / "run" / name, weights(7))
    write(tree / "run" / name / "more/notes.txt")
    remove(tree / "run" / name)
    assert names(source / "run") == set()
    assert names(tree / "run" / name) == FILES
    assert_view(tree / "run" / name, weights(step))

    remove(tree / "run" / name)
    for _ in range(2):
        assert_absent(tree / "run" / name)
        assert os.readlink(tree / "run/@latest") == f"000{3 - step}00"
        tree.stop()
        tree = writable()
    assert unhide("--list", tree.path) == [f"run/{name}"]
    assert name not in names(tree / "run")
    assert unhide(tree / "run" / name) == [f"run/{name}"]
    assert_view(tree / "run" / name, weights(step))
    assert unhide(tree.path) == []


@each_remover
@pytest.mark.parametrize("options", [[], ["--show-views"]], ids=["plain", "views"])
def test_removing_whole_runs(writable, remove, options):
    tree = writable(*options)
    save_files(tree / "own", [1, 2])
    remove(tree / "own")
    assert names(tree.path) == {"run"}
    for step in 1, 2:
        save_folder(tree / f"run/000{step}00", weights(7))
    remove(tree / "run")
    assert_view(tree / "run/@latest", weights(2))
    remove(tree / "run")
    assert names(tree.path) == set()


def test_a_hidden_name_can_be_used_anew(writable):
    tree = writable("--hide-views")
    shutil.rmtree(tree / "run")
    assert names(tree.path) == set()
    save(tree / "run/000100/model.safetensors", weights(7))
    assert names(tree / "run") == {"000100"}
    assert names(tree / "run/000100") == {"model.safetensors"}
    assert unhide(tree / "run/000200") == ["run/000200"]
    assert names(tree / "run") == {"000100", "000200"}
    assert_view(tree / "run/@latest", weights(2))


def test_odd_names_stay_hidden(writable, bucket):
    odd = ["a b", "50%25", "line\nbreak", "é"]
    bucket.put_many({f"odd/{name}": b"x" for name in [*odd, "kept"]})
    tree = writable()
    for name in odd:
        (tree / "odd" / name).unlink()
    tree.stop()
    assert names(writable() / "odd") == {"kept"}


def test_state_of_format_1_opens(writable, source, tmp_path):
    save(source / "run/000200/model.safetensors", weights(7))
    write(
        tmp_path / "state/marks",
        "ckptfs marks 1\n2 run/000100\n2 run/log%2Etxt\n1 run/000200\n0 run/000100\n2 run",
    )
    tree = writable("--hide-views")
    assert names(tree / "run") == {"000100", "000200"}
    assert_view(tree / "run/000200", weights(7))


def test_renaming_remote_names(writable):
    tree = writable("--hide-views")
    (tree / "run/log.txt").rename(tree / "run/log.old")
    assert (tree / "run/log.old").read_text() == "first\n"
    write(tree / "run/000200/eval.json")
    for name in "000100", "000200":
        with raises_errno(errno.EXDEV):
            (tree / "run" / name).rename(tree / "run/000300")
        with raises_errno(errno.ENOTEMPTY):
            (tree / "run" / name).rmdir()
    (tree / "empty").mkdir()
    with raises_errno(errno.ENOTEMPTY):
        (tree / "empty").rename(tree / "run/000100")
    subprocess.run(["mv", tree / "run/000100", tree / "run/000300"], check=True)
    assert names(tree / "run") == {"000200", "000300", "log.old"}
    assert_view(tree / "run/@latest", weights(1))


@pytest.mark.parametrize("listed", [True, False], ids=["listed", "never-listed"])
def test_saving_during_an_outage(writable, proxy, source, listed):
    tree = writable("--timeout=1", "--refresh=0.1")
    if listed:
        assert os.readlink(tree / "run/@latest") == "000200"
    proxy.inject(Unavailable())
    time.sleep(0.1)  # Until then the last listing counts as fresh.
    folder = tree / "run/000300"
    assert not folder.exists()
    save_folder(folder, weights(3))
    assert names(folder) == FILES
    assert_same(load(folder / "model.safetensors"), weights(3))
    torch.save(weights(4), tree / "run/draft.tmp")
    (tree / "run/draft.tmp").rename(tree / "run/other.pt")
    shutil.rmtree(save_folder(tree / "run/000400", weights(4)))
    assert names(source / "run") == {"000300", "other.pt"}
    for look in os.listdir, lambda run: os.readlink(run / "@latest"):
        with raises_errno(errno.EIO):
            look(tree / "run")
    proxy.inject(None)
    assert os.readlink(tree / "run/@latest") == "000300"


def test_those_who_wait_for_the_store_do_not_hold_up_a_save(writable, proxy):
    run = writable("--timeout=600", "--refresh=0") / "run"
    save_folder(run / "000300", weights(3))
    assert os.readlink(run / "@latest") == "000300"
    proxy.inject(Unavailable())
    proxy.reset()
    commands = ["ls", run], ["readlink", run / "@latest"], ["ls", run / "@fp32"]
    watchers = [subprocess.Popen(each, stdout=subprocess.PIPE, text=True) for each in commands]
    wait_until(lambda: proxy.traffic(0).requests >= 4, 30)
    try:
        for step in range(4, 8):
            assert subprocess.Popen(["mkdir", run / f"000{step}00"]).wait(30) == 0
        assert [each.poll() for each in watchers] == [None] * 3
    finally:
        proxy.inject(None)
    listing, latest, views = (each.communicate(timeout=60)[0].split() for each in watchers)
    assert "000200" in listing and latest == ["000300"] and "latest" in views
