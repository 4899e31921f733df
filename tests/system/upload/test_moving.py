"""A job that moves between nodes gets the newest save, and what it replaces is kept."""

import errno
import os
import shutil

import torch

from support.faults import Canned, Only, WritesUnavailable
from support.jobs import step_of
from support.mount import wait_until
from support.runs import (
    assert_view,
    names,
    raises_errno,
    save,
    save_folder,
    weights,
    write,
)
from support.uploads import PATIENCE, Withheld, all_names, contents, stored


def test_a_job_that_returns_resumes_from_the_other_nodes_save(nodes):
    a, b = nodes(2)
    save(a.tree / "run/last.ckpt", weights(100))
    a.sync()
    first = a.store.files.get("run/last.ckpt")
    assert step_of(b.tree / "run/last.ckpt") == 100
    save(b.tree / "run/last.ckpt", weights(500))
    b.sync()
    assert step_of(a.tree / "run/last.ckpt") == 500
    second = a.store.files.get("run/last.ckpt")
    for step in 510, 520:
        save(a.tree / "run/last.ckpt", weights(step))
        a.sync()
    assert step_of(b.tree / "run/last.ckpt") == 520
    kept = [a.store.files.get(name) for name in all_names(a.store.files) if "/kept/" in name]
    assert sorted(kept) == sorted([first, second])


def test_a_removed_file_outlasts_an_overwrite_that_was_under_way(nodes):
    a, b = nodes(2)
    save(a.tree / "run/last.ckpt", weights(1))
    a.sync()
    files = a.store.files
    first = files.get("run/last.ckpt")
    (b.tree / "run/last.ckpt").unlink()
    b.sync()
    files.put("run/last.ckpt", b"what a sends, having read the records before")
    assert [files.get(name) for name in all_names(files) if "/kept/" in name] == [first]


def test_a_job_that_returns_appends_to_the_other_nodes_log(nodes, reader):
    def log(node, line):
        with (node.tree / "run/train.log").open("a") as file:
            file.write(line)

    a, b = nodes(2)
    (a.tree / "run").mkdir()
    log(a, "1")
    a.sync()
    a.store.inject(WritesUnavailable())
    log(a, "2")
    a.die()
    a.store.inject(None)
    log(b, "3")
    b.sync()
    a.mount("--refresh=0")
    wait_until(lambda: (a.tree / "run/train.log").read_text() == "13", PATIENCE)
    log(a, "4")
    a.sync()
    assert (reader / "run/train.log").read_text() == "134"
    assert (a.state_dir / "upload/set-aside/run/train.log").read_text() == "12"


def test_a_job_that_returns_saves_over_what_it_never_uploaded(nodes, reader):
    a, b = nodes(2)
    save(a.tree / "run/last.ckpt", weights(1))
    a.sync()
    a.store.inject(WritesUnavailable())
    save(a.tree / "run/last.ckpt", weights(2))
    a.die()
    a.store.inject(None)
    save(b.tree / "run/last.ckpt", weights(3))
    b.sync()
    a.mount("--refresh=0")
    aside = a.state_dir / "upload/set-aside/run/last.ckpt"
    wait_until(lambda: step_of(a.tree / "run/last.ckpt") == 3 and not a.states(), PATIENCE)
    save(a.tree / "run/last.ckpt", weights(4))
    a.sync()
    assert (step_of(reader / "run/last.ckpt"), step_of(aside)) == (4, 2)


def test_a_run_that_is_removed_and_begun_anew_on_another_node(nodes, reader):
    a, b = nodes(2)
    for step in 1, 2:
        save_folder(a.tree / f"run/checkpoint-{step}", weights(step))
    write(a.tree / "run/train.log")
    a.sync()
    for _ in range(2):
        shutil.rmtree(a.tree / "run/checkpoint-1")
        listed = names(a.tree / "run")
    assert "checkpoint-1" not in listed
    shutil.rmtree(b.tree / "run")
    b.sync()
    assert "run" not in {*names(reader.path), *names(b.tree.path)}
    want = contents(save_folder(b.tree / "run/checkpoint-1", weights(3)))
    b.sync()
    assert os.readlink(a.tree / "run/@latest") == "checkpoint-1"
    assert contents(a.tree / "run/checkpoint-1") == want


def test_any_name_passes_to_the_node_that_resumes(nodes, reader):
    files = "ckpt.pt", "checkpoint.pth", "final_model/model.safetensors", "model.safetensors"
    for step, node in enumerate(nodes(2)):
        for name in files:
            save(node.tree / "run" / name, weights(step))
        write(node.tree / "run/final_model/config.json", str(step))
        node.sync()
    want = contents(node.local)
    assert stored(node.store) == want
    assert {path: (reader / path).read_bytes() for path in want} == want


def test_a_late_upload_neither_blocks_nor_replaces_the_next_jobs_save(nodes, reader, tmp_path):
    (old,) = nodes(1)
    save(old.tree / "run/last.ckpt", weights(1))
    old.sync()
    old.store.inject(Withheld("last.ckpt"))
    save(old.tree / "run/last.ckpt", weights(2))
    old.die()
    old.store.inject(None)
    (new,) = nodes(1)
    assert step_of(new.tree / "run/last.ckpt") == 1
    with (new.tree / "run/last.ckpt").open("wb") as file:
        old.mount("--refresh=0")
        old.sync()
        assert step_of(reader / "run/last.ckpt") == 2
        torch.save(weights(3), file)
    new.sync()
    assert step_of(reader / "run/last.ckpt") == step_of(old.tree / "run/last.ckpt") == 3


def test_a_slow_reader_never_gets_files_of_two_saves(nodes, reader):
    (node,) = nodes(1)
    save_folder(node.tree / "run/last", weights(1))
    node.sync()
    assert_view(reader / "run/latest", weights(1))
    want = contents(save_folder(node.tree / "run/last", weights(2)))
    node.sync()
    with raises_errno(errno.ESTALE):
        (reader / "run/latest/optimizer.pt").read_bytes()
    assert_view(reader / "run/latest", weights(2))
    assert contents(reader / "run/last") == want


def test_a_rolling_folder_takes_one_slot_and_no_right_to_delete(s3_node):
    node = s3_node
    node.store.inject(NoDeletes())
    node.mount()
    counts = set()
    for step in range(4):
        save_folder(node.tree / "run/last", weights(step))
        save(node.tree / "run/last.ckpt", weights(step))
        node.sync()
        counts |= {len(all_names(node.store.files))} if step else set()
    assert len(counts) == 1
    assert sum("/kept/" in name for name in all_names(node.store.files)) == 2
    assert stored(node.store) == contents(node.local)


class NoDeletes(Only):
    def __init__(self):
        super().__init__(Canned(403, "<Error><Code>AccessDenied</Code></Error>"))

    def on_request(self, request):
        return self.fault.on_request(request) if request.method == "DELETE" else None
