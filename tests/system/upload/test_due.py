"""What is due to the store, and that `sync` tells the truth about it."""

import os
import shutil
import stat
import subprocess

import numpy as np
import pytest

from support.faults import Only, Unavailable
from support.mount import run_ckptfs, wait_until
from support.runs import (
    MB,
    assert_view,
    names,
    save,
    save_checkpoint,
    save_files,
    save_folder,
    weights,
    write,
)
from support.uploads import (
    PATIENCE,
    Node,
    all_names,
    contents,
    puts,
    stored,
    stored_names,
    unpacked,
)


def test_all_that_is_written_through_the_mount(node, reader):
    run = node.mount("--upload-exclude=*.cache", "--upload-exclude=run/wandb") / "run"
    save_files(run / "checkpoints", [1])
    for name in ".hydra/config.yaml", "hparams.yaml", "export/model.onnx", "wandb/x", "a/b.cache":
        write(run / name, name)
    write(run / "half.tmp", "never")
    np.savez(run / "step-5.npz", w=np.ones(3))
    (run / "step_7").mkdir()
    np.savez(run / "step_7/arrays.npz", w=np.ones(3))
    with (run / "events.out.tfevents.1").open("wb", 0) as log:
        for line in b"one", b"two":
            log.write(line)
            node.sync()
            want = contents(node.local)
            del want["run/wandb/x"], want["run/a/b.cache"], want["run/half.tmp"]
            assert stored(node.store) == want
    assert {path: (reader / path).read_bytes() for path in want} == want


def test_a_file_added_to_a_freed_checkpoint(node, reader):
    folder = save_checkpoint(node.mount("--keep-local=0") / "run", 1)
    node.sync()
    assert names(node.local / "run") == set()
    for text in "{}", "[1]":
        write(folder / "eval.json", text)
        node.sync()
        assert (reader / "run/checkpoint-1/eval.json").read_text() == text
    assert len(names(reader / "run/checkpoint-1")) == 4
    assert names(node.local / "run") == set()


def test_a_link_out_of_the_local_folder_fails_sync(node):
    folder = node.mount() / "run/checkpoint-1"
    save(folder / "model.safetensors", weights(1))
    (folder / "optimizer.pt").symlink_to(save(node.home / "optimizer.pt", {}))
    done = node.try_sync()
    assert (done.returncode, "optimizer.pt: is a link" in done.stderr) == (1, True)
    assert stored(node.store) == {}
    (folder / "optimizer.pt").unlink()
    node.sync()


def test_a_checkpoint_that_is_linked_to_is_not_freed(node, reader):
    run = node.mount("--keep-local=1") / "run"
    save_checkpoint(run, 100)
    save_checkpoint(node.local / "run", 300).joinpath("optimizer.pt").unlink()
    (run / "checkpoint-300/optimizer.pt").symlink_to("../checkpoint-100/optimizer.pt")
    save_checkpoint(run, 200)
    node.sync()
    assert names(node.local / "run") == {"checkpoint-100", "checkpoint-300"}
    assert os.readlink(run / "@latest") == os.readlink(reader / "run/latest") == "checkpoint-300"


def test_a_store_that_was_emptied(node):
    run = node.mount("--keep-local=1") / "run"
    for step in 1, 2:
        save_checkpoint(run, step)
    write(run / "params.yaml", "lr: 1")
    node.sync()
    for name in all_names(node.store.files):
        node.store.files.delete(name)
    done = node.try_sync()
    assert (done.returncode, "run/checkpoint-1: is no longer in" in done.stderr) == (1, True)
    assert stored(node.store) == contents(node.local)
    node.sync()


def test_sync_asks_the_store_and_knows_its_path(node):
    save_files(node.mount("--timeout=2") / "run", [1])
    wait_until(lambda: node.try_sync().returncode == 0, PATIENCE)
    done = run_ckptfs("sync", node.tree / "rnu")
    assert (done.returncode != 0, "rnu" in done.stderr) == (True, True)
    node.store.inject(Unavailable())
    assert node.try_sync().returncode == 1
    node.store.inject(None)


def test_a_file_takes_the_name_of_a_stored_folder(node, reader):
    run = node.mount() / "run"
    old = contents(save_folder(run / "last.ckpt", weights(1)))
    node.sync()
    shutil.rmtree(run / "last.ckpt")
    save(run / "new.tmp", weights(2)).rename(run / "last.ckpt")
    node.sync()
    assert stored(node.store) == contents(node.local)
    assert (reader / "run/last.ckpt").read_bytes() == (run / "last.ckpt").read_bytes()
    kept = [name for name in all_names(node.store.files) if "/kept/" in name]
    assert {name.rsplit("/", 1)[1]: node.store.files.get(name) for name in kept} == old

    (run / "last.ckpt").unlink()
    save_folder(run / "last.ckpt", weights(3))
    node.sync()
    assert_view(reader / "run/latest", weights(3))


@pytest.mark.parametrize("waits", [False, True])
def test_a_script_packs_a_folder_and_removes_both(node, waits):
    run = node.mount("--upload-format=tar") / "run"
    want = contents(save_checkpoint(run, 1), run)
    if waits:
        node.sync()
    save_checkpoint(run, 2)
    script = "tar -cf checkpoint-1.tar checkpoint-1; rm -rf checkpoint-1.tar checkpoint-1"
    subprocess.run(script, shell=True, cwd=run, check=True)
    node.sync()
    with_folders = unpacked(node.store.files.get("run/checkpoint-1.tar"))
    assert with_folders == want


def test_removed_names_on_another_node(node, reader):
    run = node.mount() / "run"
    for step in 100, 200, 300:
        save_checkpoint(run, step)
    save_folder(run / "best", weights(1))
    node.sync()
    shutil.rmtree(run / "checkpoint-300")
    script = f"rm -rf best; cp -r {save_folder(node.home / 'new', weights(2))} best"
    subprocess.run(script, shell=True, cwd=run, check=True)
    node.sync()
    assert os.readlink(run / "@latest") == os.readlink(reader / "run/latest") == "checkpoint-200"
    assert_view(reader / "run/best", weights(2))

    shutil.rmtree(run)
    save_checkpoint(run, 50)
    node.sync()
    for each in run, reader / "run":
        assert {name for name in names(each) if name.startswith("check")} == {"checkpoint-50"}


def test_a_removed_checkpoint_that_another_tool_stores_again(node, reader):
    folder = save_checkpoint(node.mount() / "run", 1)
    node.sync()
    shutil.rmtree(folder)
    node.sync()
    assert names(reader / "run") == set()
    for name, data in contents(save_checkpoint(node.home, 2)).items():
        node.store.files.put(f"run/checkpoint-1/{name}", data)
    assert_view(reader / "run/checkpoint-1", weights(2))


def test_modes_and_times_are_those_of_the_saver(node, reader):
    run = node.mount("--keep-local=0") / "run"
    folder = save_checkpoint(run, 1)
    file = save(run / "checkpoint-2.pt", weights(2))
    paths = folder / "optimizer.pt", folder, file
    for path in paths:
        path.chmod(0o700 if path == folder else 0o600)
        os.chown(path, 1234, 5678) if os.geteuid() == 0 else None
        os.utime(path, ns=(5, 1234567891))
    owner = file.stat().st_uid, file.stat().st_gid
    node.sync()
    assert names(node.local / "run") == set()
    for top in run, reader / "run":
        for path in paths:
            status = (top / path.relative_to(run)).stat()
            assert stat.S_IMODE(status.st_mode) & 0o077 == 0
            assert (status.st_uid, status.st_gid, status.st_mtime_ns) == (*owner, 1234567891)


def test_a_chmod_of_a_freed_checkpoints_subfolder(node, reader):
    folder = save_checkpoint(node.mount("--keep-local=0") / "run", 1)
    write(folder / "samples/one.txt", "text")
    node.sync()
    assert names(node.local / "run") == set()
    for mode in 0o700, 0o755:
        (folder / "samples").chmod(mode)
        node.sync()
        assert (
            stat.S_IMODE((reader / "run/checkpoint-1/samples").stat().st_mode) & 0o77 == mode & 0o77
        )
    assert (reader / "run/checkpoint-1/samples/one.txt").read_text() == "text"
    assert_view(reader / "run/latest", weights(1))


def test_saves_rotated_straight_in_a_crowded_folder(node):
    crowd = node.local / "data"
    crowd.mkdir(parents=True)
    for number in range(5000):
        (crowd / str(number)).touch()
    node.mount()
    node.store.inject(Only(Unavailable(), "/run/"))
    want = {}
    for step in range(1, 5):
        folder = save_checkpoint(node.local / "run", step)
        want |= contents(folder, node.local)
        held = (folder / "trainer_state.json").stat
        wait_until(lambda held=held: held().st_nlink == 2, PATIENCE)
        shutil.rmtree(folder)
    node.store.inject(None)
    node.sync()
    assert stored(node.store) == want


def test_the_awaited_and_the_newest_go_first(s3_node):
    node = s3_node
    data = save(node.home / "any.pt", weights(1)).read_bytes()
    for step in range(40):
        os.utime(write(node.local / f"old/step-{step}.pt", data), (step + 1, step + 1))
    os.utime(write(node.local / "live/step-1.pt", data), (0, 0))
    node.store.inject(Only(Unavailable(), "old"))
    node.mount("--timeout=600")
    assert run_ckptfs("sync", node.tree / "live").returncode == 0
    assert stored_names(node.store.files) == {"live/step-1.pt"}
    node.store.proxy.reset()
    node.store.inject(None)
    node.sync()
    order = [int(name.strip("step-.")) for name, _ in puts(node)]
    assert sorted(order) == list(range(40))
    assert sum(order[:20]) > sum(order[20:])


def test_a_large_file_is_kept_aside_in_parts(s3_node, tmp_path):
    path = write(s3_node.mount() / "run/table.dat", b"old")
    os.truncate(path, 70 * MB)
    s3_node.sync()
    other = Node(s3_node.store, tmp_path / "other")
    write(other.mount() / "run/table.dat", b"new")
    other.sync()
    (kept,) = (name for name in all_names(other.store.files) if "/kept/" in name)
    assert other.store.files.get(kept) == b"old".ljust(70 * MB, b"\0")


def test_listing_a_run_reads_no_record(s3_node):
    node = s3_node
    for step in range(30):
        save_folder(node.local / f"run/checkpoint-{step}", weights(1))
        save(node.local / f"files/step-{step}.pt", weights(1))
    node.mount()
    node.sync()
    reader = node.store.mount("--hide-views", "--refresh=1000", node.store.files.url())
    names(reader.path)
    node.store.proxy.reset()
    assert [len(names(reader / run)) for run in ("run", "files")] == [30, 30]
    assert len(node.store.proxy.traffic().exchanges) == 4
