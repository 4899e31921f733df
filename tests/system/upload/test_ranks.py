"""A save that several nodes write is never a mix of two saves or attempts."""

import io
import json
import os
import shutil
import subprocess

import pytest
import torch
import torch.distributed.checkpoint as dcp

from support.dcp import save_sparse
from support.faults import WritesUnavailable
from support.jobs import copy, job, step_of
from support.runs import (
    names,
    save,
    weights,
    write,
)
from support.uploads import Withheld, contents, stored

RANKS = ["__0_0.distcp", ".metadata"], ["__1_0.distcp"]


@pytest.fixture
def sharded(tmp_path):
    """sharded(seed) is a distributed checkpoint of two ranks, each value of which is `seed`."""

    def make(seed):
        folder = tmp_path / f"sharded{seed}"
        save_sparse(folder, {"w": (4, 3)}, {"w": torch.full((4, 3), float(seed))}, ranks=2)
        return folder

    return make


def save_ranks(source, pair, path):
    for node, files in zip(pair, RANKS, strict=True):
        copy(source, node.tree / path, files)
    for node in pair:
        node.sync()


def loaded(folder):
    state = {"model": {"w": torch.zeros(4, 3)}}
    with pytest.warns(UserWarning):
        dcp.load(state, checkpoint_id=os.path.realpath(folder), no_dist=True)
    return set(state["model"]["w"].flatten().tolist())


def test_nodes_that_swap_their_state_files_show_no_mix(nodes, tmp_path):
    files = "model.pt", "optimizer.pt"
    for step in 1, 2:
        for name in files:
            save(tmp_path / f"{step}/{name}", weights(step))

    def steps(node):
        """Each by a process of its own, as one that has loaded an earlier save is refused."""
        paths = [node.tree / "run/@latest" / name for name in files]
        read = [subprocess.run(["cat", path], capture_output=True, check=False) for path in paths]
        return {step_of(io.BytesIO(each.stdout)) for each in read if each.returncode == 0}

    a, b = nodes(2)
    for node, name in zip((a, b), files, strict=True):
        job(tmp_path / "1", node.tree / "run/last", [name])
        node.sync()
    assert steps(a) == steps(b) == {1}
    copy(tmp_path / "2", a.tree / "run/last", files[1:])
    assert steps(a) <= {1}
    a.sync()
    assert steps(a) <= {1}
    assert steps(b) == {1}
    copy(tmp_path / "2", b.tree / "run/last", files[:1])
    b.sync()
    assert steps(a) == steps(b) == {2}


@pytest.mark.parametrize("first", [0, 1])
def test_a_requeued_job_is_not_joined_with_the_old_attempt(nodes, reader, sharded, first):
    old, new = sharded(1), sharded(2)
    (gone,) = nodes(1)
    copy(old, gone.tree / "run/step-200", RANKS[0])
    gone.sync()
    gone.die()
    assert names(reader / "run") == set()

    pair = nodes(2)
    copy(new, pair[first].tree / "run/step-200", RANKS[first])
    assert "only once it is whole" in pair[first].try_sync().stdout
    assert names(reader / "run") == set()
    copy(new, pair[1 - first].tree / "run/step-200", RANKS[1 - first])
    pair[1 - first].sync()
    for run in reader / "run/latest", *(node.tree / "run/@latest" for node in pair):
        assert loaded(run) == {2}
    assert loaded(gone.mount() / "run/step-200") == {2}


def test_a_restarted_process_is_a_new_attempt_on_the_same_mounts(nodes, reader, sharded):
    pair = nodes(2)
    job(sharded(1), pair[0].tree / "run/step-200", RANKS[0])
    pair[0].sync()
    job(sharded(2), pair[1].tree / "run/step-200", RANKS[1])
    pair[1].sync()
    assert names(reader / "run") == set()


def test_the_old_save_stays_while_only_one_rank_is_replaced(nodes, reader, sharded):
    pair = nodes(2)
    for seed in 1, 2:
        save_ranks(sharded(seed), pair, "run/last")
    for seed in 3, 4:
        copy(sharded(seed), pair[0].tree / "run/last", RANKS[0])
        pair[0].sync()
        assert loaded(reader / "run/latest") == {2}
        assert loaded(pair[1].tree / "run/@latest") == {2}
    # The other rank's save is the one before.
    copy(sharded(33), pair[1].tree / "run/last", RANKS[1])
    pair[1].sync()
    assert loaded(reader / "run/latest") == {2}

    for node in pair:
        node.die()
        node.mount("--refresh=0")
        assert loaded(node.tree / "run/last") == {2}
    save_ranks(sharded(5), pair[::-1], "run/last")
    for run in reader / "run/latest", *(node.tree / "run/@latest" for node in pair):
        assert loaded(run) == {5}


def test_a_job_with_fewer_ranks_replaces_the_save(nodes, reader, sharded, tmp_path):
    save_ranks(sharded(1), nodes(2), "run/last")
    save_sparse(tmp_path / "one", {"w": (4, 3)}, {"w": torch.full((4, 3), 7.0)}, ranks=1)
    (alone,) = nodes(1)
    copy(tmp_path / "one", alone.tree / "run/last", RANKS[0])
    alone.sync()
    assert contents(reader / "run/last") == contents(tmp_path / "one")


def test_a_rollback_while_another_rank_still_uploads(store, nodes, reader, sharded):
    pair = nodes(2)
    save_ranks(sharded(1), pair, "run/step-100")
    store.inject(Withheld("200/__1_0"))
    late = sharded(2)
    for node, files in zip(pair, RANKS, strict=True):
        copy(late, node.tree / "run/step-200", files)
    pair[0].sync()
    shutil.rmtree(pair[0].tree / "run/step-200")
    pair[0].sync()
    store.inject(None)
    pair[1].sync()
    assert names(pair[1].tree / "run") == {"step-100"}
    assert loaded(reader / "run/latest") == {1}
    assert stored(store).keys() >= {f"run/step-200/{name}" for name in contents(late)}


def test_side_files_of_two_nodes(nodes, reader, sharded):
    pair = nodes(2)
    for seed in 1, 2:
        source = sharded(seed)
        pair[0].store.inject(WritesUnavailable())
        for rank, node in enumerate(pair):
            copy(source, node.tree / "run/last", RANKS[rank])
            write(node.tree / "run/last/config.json", json.dumps({"seed": seed, "rank": rank}))
        pair[0].store.inject(None)
        for node in pair:
            node.sync()
        assert json.loads((reader / "run/last/config.json").read_text())["seed"] == seed
    for rank, node in enumerate(pair):
        write(node.tree / f"run/last/eval-{rank}.json", "{}")
        node.sync()
    assert len(names(reader / "run/last")) == 6
    for node in pair:
        assert contents(node.tree / "run/last") == contents(reader / "run/last")
