"""ckptfs prune, the one command that deletes from the store."""

import json
import shutil

import pytest

from support.faults import Canned
from support.mount import run_ckptfs, wait_until
from support.runs import assert_view, names, save, save_checkpoint, save_folder, weights, write
from support.uploads import Node, Withheld, all_names, stored_names

LOSSES = {10: 0.9, 20: 0.2, 30: 0.5, 40: 0.1, 50: 0.6, 60: 0.7, 70: 0.8}


def stored(store):
    return {name: store.files.get(name) for name in all_names(store.files)}


def prune(*arguments):
    done = run_ckptfs("prune", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def doomed(*arguments):
    return [int(each["path"].split("-")[1].split(".")[0]) for each in prune(*arguments)["saves"]]


def save_scored(node):
    run = node.mount() / "run"
    for step, loss in LOSSES.items():
        save(run / f"step-{step}.pt", {"model": weights(step), "val_loss": loss})
    node.sync()
    return run


def test_what_each_option_keeps(s3_node):
    run = save_scored(s3_node)
    before = stored(s3_node.store)
    assert doomed("--keep-last=0", run) == [10, 20, 30, 50, 60]
    assert doomed("--keep-last=3", run) == [10, 20, 30]
    assert doomed("--keep-best=3", run) == [10, 50, 60]
    assert doomed("--keep-every=30", run) == [10, 20, 50]
    assert doomed("--keep-last=2", "--keep-best=2", "--keep-every=50", run) == [10, 30]
    assert doomed("--keep-last=99", run) == doomed("--removed", run) == []
    plan = prune("--keep-last=6", run)
    assert (plan["deleted"], plan["bytes"]) == (False, len(before["run/step-10.pt"]))
    told = run_ckptfs("prune", "--keep-last=3", run).stdout
    assert "run/step-20.pt" in told and "Would delete 3 saves" in told and "--yes" in told
    assert stored(s3_node.store) == before


@pytest.mark.parametrize("form", ["files", "tar"])
def test_it_deletes_for_good_also_what_is_hidden_here(node, form):
    run = node.mount(f"--upload-format={form}") / "run"
    for step in 1, 2, 3, 4:
        save_checkpoint(run, step)
    node.sync()
    for _ in range(2):
        shutil.rmtree(run / "checkpoint-1")
        names(run)
    assert doomed("--keep-last=2", "--yes", run) == [1, 2]
    node.sync()
    assert names(run) == names(node.local / "run") == {"checkpoint-3", "checkpoint-4"}
    plain = stored_names(node.store.files)
    assert {name.split("/")[1].removesuffix(".tar") for name in plain} == names(run)
    assert_view(node.store.mount(node.store.files.url()) / "run/latest", weights(4))


def test_links_pointers_and_unfinished_saves_stay(s3_node):
    run = s3_node.mount() / "run"
    for step in range(1, 7):
        save_checkpoint(run, step)
    (run / "checkpoint-6/frozen.json").symlink_to("../checkpoint-2/frozen.json")
    (run / "checkpoint-2/frozen.json").symlink_to("../checkpoint-1/trainer_state.json")
    write(run / "latest", "checkpoint-4\n")
    s3_node.sync()
    write(run / "checkpoint-7/model.safetensors", "short")
    assert doomed("--keep-last=1", run) == [3, 5]


def test_removed_saves(node):
    run = node.mount() / "run"
    for step in 1, 2:
        save_checkpoint(run, step)
    node.sync()
    content = (run / "checkpoint-2/model.safetensors").read_bytes()
    shutil.rmtree(run / "checkpoint-2")
    node.sync()
    assert content in stored(node.store).values()
    (gone,) = prune("--removed", "--yes", node.tree.path)["saves"]
    assert (gone["path"], gone["reason"]) == ("run/checkpoint-2", "removed")
    assert content not in stored(node.store).values()
    assert prune("--removed", run)["saves"] == []
    assert_view(run / "@latest", weights(1))


def test_a_chmod_on_another_node_leaves_no_folder_behind(s3_node, tmp_path):
    run = s3_node.mount() / "run"
    for step in 1, 2:
        save_checkpoint(run, step)
    s3_node.sync()
    other = Node(s3_node.store, tmp_path / "other")
    (other.mount("--refresh=0") / "run/checkpoint-1").chmod(0o700)
    other.sync()
    assert doomed("--keep-last=1", "--yes", run) == [1]
    assert names(other.tree / "run") == {"checkpoint-2"}
    other.sync()


def test_it_says_that_a_save_with_superseded_versions_stays(s3_node):
    run = s3_node.mount() / "run"
    for step in 1, 2:
        save_folder(run / "last", weights(step))
        s3_node.sync()
    assert "the current one stays" in run_ckptfs("prune", "--removed", "--yes", run).stdout
    assert_view(s3_node.store.mount(s3_node.store.files.url()) / "run/last", weights(2))


def test_it_spares_a_step_that_another_node_is_saving_again(s3_node, tmp_path):
    run = s3_node.mount() / "run"
    for step in 0, 1, 2:
        save_folder(run / f"checkpoint-{step}", weights(step))
    s3_node.sync()
    store, other = s3_node.store, Node(s3_node.store, tmp_path / "other")
    store.inject(Withheld("checkpoint-1/model.safetensors"))
    folder = save_folder(other.mount() / "run/checkpoint-1", weights(3))
    new = (folder / "optimizer.pt").read_bytes()
    wait_until(lambda: store.files.get("run/checkpoint-1/optimizer.pt") == new, 60)
    done = run_ckptfs("prune", "--keep-last=1", "--yes", run)
    assert done.returncode == 1 and "is being saved anew" in done.stderr
    assert "Deleted: run/checkpoint-0. " in done.stderr
    assert "Not deleted, or only in part: run/checkpoint-1" in done.stderr
    store.inject(None)
    other.sync()
    assert_view(store.mount(store.files.url()) / "run/checkpoint-1", weights(3))


@pytest.mark.parametrize("pending", [3, 4], ids=["one that goes", "the one that stays"])
def test_it_deletes_nothing_if_one_checkpoint_is_still_to_be_uploaded(s3_node, pending):
    run = s3_node.mount() / "run"
    for step in sorted({1, 2, 3, 4} - {pending}):
        save(run / f"step-{step}.pt", weights(step))
    s3_node.sync()
    before = stored_names(s3_node.store.files)
    s3_node.store.inject(Withheld(f"step-{pending}.pt"))
    save(run / f"step-{pending}.pt", weights(pending))
    wait_until(lambda: doomed("--keep-last=1", run) == [1, 2, 3], 60)
    done = run_ckptfs("prune", "--keep-last=1", "--yes", run)
    assert done.returncode == 1
    assert "run 'ckptfs sync' first. Nothing was deleted" in done.stderr
    assert stored_names(s3_node.store.files) == before
    s3_node.store.inject(None)
    s3_node.sync()
    assert doomed("--keep-last=1", "--yes", run) == [1, 2, 3]


def test_it_refuses(s3_node, mount, source):
    tree = s3_node.mount("--timeout=1", "--allow-stale")
    for step in 1, 2:
        save_checkpoint(tree / "run", step)
    s3_node.sync()
    before = stored(s3_node.store)

    def refusal(*arguments):
        done = run_ckptfs("prune", "--yes", *arguments)
        assert done.stderr.count("\n") == 1
        return done.returncode

    assert refusal(tree / "run") == refusal("--keep-every=0", tree / "run") == 2
    assert refusal("--keep-last=1", mount("--writable", source).path) == 2
    assert refusal("--keep-last=1", tree / "typo") == refusal("--keep-last=1", tree.path) == 5
    assert refusal("--keep-best=1", tree / "run") == 1
    s3_node.store.inject(Canned(503))
    assert refusal("--keep-last=1", tree / "run") == refusal("--removed", tree / "run") == 1
    s3_node.store.inject(None)
    assert stored(s3_node.store) == before
    assert len(names(s3_node.local / "run")) == 2
