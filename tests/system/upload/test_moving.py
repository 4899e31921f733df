"""A job that is preempted and moves between nodes never loses a save, or gets a mix of two."""

import contextlib
import errno
import io
import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
import torch.distributed.checkpoint as dcp

from support.dcp import save_sparse
from support.faults import Canned, Late, Only, Unavailable, WritesUnavailable
from support.mount import run_ckptfs, wait_until
from support.runs import (
    assert_absent,
    assert_view,
    cut,
    names,
    raises_errno,
    save,
    save_folder,
    weights,
    write,
)
from support.uploads import Node, Withheld, all_names, contents, stored, stored_names

PATIENCE = 60
RANKS = ["__0_0.distcp", ".metadata"], ["__1_0.distcp"]
COPY = """import pathlib, shutil, sys
pathlib.Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
for name in sys.argv[3:]:
    shutil.copyfile(f"{sys.argv[1]}/{name}", f"{sys.argv[2]}/{name}")"""
# Its fork trains for a while, saves and ends. It lives until its input is closed.
LAUNCHER = """import os, shutil, sys, time
if os.fork() == 0:
    time.sleep(5.5)
    shutil.copyfile(sys.argv[1], sys.argv[2])
    os._exit(0)
print(os.wait()[1], flush=True)
sys.stdin.read()"""
QUICK_LAUNCHER = LAUNCHER.replace("5.5", "0")


@pytest.fixture
def nodes(store, tmp_path):
    """nodes(count) mounts that many new nodes, which see each change at once."""
    made = []

    def mount(count, *options):
        for _ in range(count):
            made.append(Node(store, tmp_path / f"node{len(made)}"))
            made[-1].mount("--refresh=0", *options)
        return made[-count:]

    return mount


@pytest.fixture
def reader(store):
    return store.mount("--refresh=0", f"{store.files.url()}/")


@pytest.fixture
def sharded(tmp_path):
    """sharded(seed) is a distributed checkpoint of two ranks, each value of which is `seed`."""

    def make(seed):
        folder = tmp_path / f"sharded{seed}"
        save_sparse(folder, {"w": (4, 3)}, {"w": torch.full((4, 3), float(seed))}, ranks=2)
        return folder

    return make


def copy(source, folder, files):
    """By this process, which lives on as a rank does."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in files:
        shutil.copyfile(source / name, folder / name)


def job(source, folder, files):
    """By a process that has ended by the time this returns."""
    subprocess.run([sys.executable, "-S", "-c", COPY, source, folder, *files], check=True)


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


def step_of(path):
    return int(torch.load(path)["norm.count"])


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


@pytest.mark.parametrize("name", ["last.ckpt", "last/model.ckpt", "link.ckpt"])
def test_an_older_copy_is_not_opened_while_the_store_cannot_be_asked(store, nodes, name):
    def save_step(node, step):
        path = node.tree / "run" / name
        if name == "link.ckpt":
            save(node.tree / f"run/step{step}.ckpt", weights(step))
            path.unlink(missing_ok=True)
            path.symlink_to(f"step{step}.ckpt")
        else:
            save(path, weights(step))

    a, b = nodes(2)
    save_step(a, 100)
    a.sync()
    a.die()
    save_step(b, 500)
    b.sync()
    store.inject(Unavailable())
    a.mount("--refresh=0", "--timeout=1")
    assert (a.tree / "run" / name).is_file()
    resolved = (a.tree / "run" / name).resolve()
    for mode in "rb", "r+b":
        with raises_errno(errno.EIO):
            (a.tree / "run" / name).open(mode)
    store.inject(None)

    def read():
        with contextlib.suppress(OSError):
            return step_of(resolved)

    wait_until(read, PATIENCE)
    assert read() == step_of(a.tree / "run" / name) == 500


@pytest.mark.parametrize("fault", [Unavailable(), Canned(403)], ids=["down", "refusing"])
def test_links_exist_and_can_be_replaced_while_the_store_cannot_be_asked(s3_node, fault):
    run = s3_node.mount() / "run"
    save(run / "step1.ckpt", weights(1))
    save_folder(run / "folder1", weights(1))
    links = {"last.ckpt": "step1.ckpt", "best.ckpt": "step1.ckpt", "folder.ckpt": "folder1"}
    for name, target in links.items():
        (run / name).symlink_to(target)
    s3_node.sync()
    s3_node.die()
    s3_node.store.inject(Unavailable())
    run = s3_node.mount("--timeout=1") / "run"
    s3_node.store.inject(fault)
    assert (run / "folder.ckpt").is_dir()
    assert (run / "best.ckpt").stat().st_size == (s3_node.local / "run/step1.ckpt").stat().st_size
    (run / "last.ckpt").unlink()
    (run / "last.ckpt").symlink_to("folder1")
    s3_node.store.inject(None)
    wait_until((run / "best.ckpt").is_symlink, PATIENCE)
    assert step_of(run / "best.ckpt") == 1


def test_a_launcher_that_lives_on_does_not_vouch_for_its_forks_save(s3_node, tmp_path):
    a, b = s3_node, Node(s3_node.store, tmp_path / "b")
    path = a.mount("--refresh=0", "--timeout=60") / "run/last.ckpt"
    path.parent.mkdir()
    first = save(tmp_path / "1.ckpt", weights(1))
    command = [sys.executable, "-S", "-c", QUICK_LAUNCHER, first, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as launcher:
        assert launcher.stdout.readline() == b"0\n"
        a.sync()
        save(b.mount() / "run/last.ckpt", weights(2))
        b.sync()
        a.store.inject(Only(Late(8), "list-type", times=1))
        assert step_of(path) == 2


def test_sync_sets_aside_what_a_later_job_has_superseded(store, nodes):
    a, b = nodes(2)
    save(a.tree / "run/last.ckpt", weights(1))
    a.sync()
    store.inject(WritesUnavailable())
    save(a.tree / "run/last.ckpt", weights(2))
    a.die()
    store.inject(None)
    save(b.tree / "run/last.ckpt", weights(3))
    b.sync()
    store.inject(Unavailable())
    a.mount("--timeout=1")
    store.inject(None)
    wait_until(lambda: a.try_sync().returncode == 0, PATIENCE)
    assert step_of(a.state_dir / "upload/set-aside/run/last.ckpt") == 2
    assert step_of(a.tree / "run/last.ckpt") == 3


def test_a_node_that_returns_in_an_outage_saves_and_may_allow_its_older_copy(store, nodes):
    (a,) = nodes(1)
    save(a.tree / "run/last.ckpt", weights(1))
    a.sync()
    a.die()
    store.inject(Unavailable())
    a.mount("--timeout=1")
    save(a.tree / "run/last.ckpt", weights(2))
    assert step_of(a.tree / "run/last.ckpt") == 2
    a.die()
    a.mount("--timeout=1", "--allow-stale")
    assert step_of(a.tree / "run/last.ckpt") == 2
    store.inject(None)
    wait_until(lambda: a.try_sync().returncode == 0, PATIENCE)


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


def test_a_save_begun_in_an_outage_replaces_nothing(store, nodes, reader):
    (a,) = nodes(1)
    save(a.tree / "run/last.ckpt", weights(9000))
    a.sync()
    store.inject(Unavailable())
    (b,) = nodes(1, "--timeout=2")
    assert run_ckptfs("resolve", b.tree / "run/@latest").returncode not in (0, 5)
    save(b.tree / "run/last.ckpt", weights(10))
    store.inject(None)
    for step in 20, 30:
        wait_until(lambda: "conflict" in b.try_sync().stderr, PATIENCE)
        save(b.tree / "run/last.ckpt", weights(step))
    assert step_of(reader / "run/last.ckpt") == 9000

    (b.tree / "run/last.ckpt").rename(b.tree / "run/mine.ckpt")
    wait_until(lambda: b.try_sync().returncode == 0, PATIENCE)
    assert [step_of(b.tree / f"run/{name}.ckpt") for name in ("last", "mine")] == [9000, 30]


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


def test_a_trainer_that_dies_between_two_files(nodes, reader, tmp_path):
    (node,) = nodes(1)
    old, new = (save_folder(tmp_path / str(step), weights(step)) for step in (1, 2))
    job(old, node.tree / "run/last", ["model.safetensors", "optimizer.pt"])
    node.sync()
    job(new, node.tree / "run/last", ["model.safetensors"])
    assert "optimizer.pt is still of an earlier save" in node.try_sync().stderr
    assert contents(reader / "run/last") == contents(old)
    assert contents(node.tree / "run/last") == contents(old)
    node.sync()
    assert contents(node.state_dir / "upload/set-aside/run/last").keys() == contents(old).keys()


def test_half_a_save_is_not_latest_on_its_own_node(nodes):
    (node,) = nodes(1)
    node.store.inject(Withheld("/last/"))
    for step in 1, 2:
        save_folder(node.tree / "run/last", weights(step))
    save(node.tree / "run/last/model.safetensors", weights(3))
    node.store.inject(None)
    assert "is incomplete" in node.try_sync().stderr
    assert_absent(node.tree / "run/@latest")
    save(node.tree / "run/last/optimizer.pt", {})
    node.sync()
    assert_view(node.tree / "run/@latest", weights(3))


def test_what_a_killed_rm_leaves_is_not_joined_with_the_stored_save(s3_node, tmp_path):
    old, new = (save_folder(tmp_path / str(step), weights(step)) for step in (1, 2))
    last = s3_node.mount() / "run/last"
    job(old, last, ["model.safetensors"])
    s3_node.sync()
    s3_node.store.inject(WritesUnavailable())
    job(new, last, ["model.safetensors", "optimizer.pt"])
    with os.scandir(last):
        (last / "model.safetensors").unlink()
    s3_node.die()
    last = s3_node.mount() / "run/last"
    assert contents(last) == {"model.safetensors": (old / "model.safetensors").read_bytes()}
    s3_node.store.inject(None)
    s3_node.sync()
    assert contents(last) == contents(new)


def test_an_unsent_optimizer_is_not_joined_with_another_jobs_weights(s3_node, tmp_path):
    old, new = (save_folder(tmp_path / str(step), weights(step)) for step in (1, 2))
    s3_node.store.inject(WritesUnavailable())
    job(old, s3_node.mount() / "run/last", ["optimizer.pt"])
    s3_node.die()
    s3_node.store.inject(None)
    second = Node(s3_node.store, tmp_path / "second")
    job(new, second.mount("--refresh=0") / "run/last", ["model.safetensors"])
    second.sync()
    assert names(s3_node.mount() / "run/last") == {"model.safetensors"}
    s3_node.sync()
    assert names(second.tree / "run/last") == {"model.safetensors"}
    assert contents(s3_node.state_dir / "upload/set-aside/run/last").keys() == {"optimizer.pt"}


def test_a_file_that_its_job_left_cut_short_yields(nodes, tmp_path):
    (node,) = nodes(1)
    save(node.tree / "run/ckpt.pt", weights(1))
    node.sync()
    cut(save(tmp_path / "ckpt.pt", weights(2)))
    job(tmp_path, node.tree / "run", ["ckpt.pt"])
    cut_size = (tmp_path / "ckpt.pt").stat().st_size
    # The kernel tells the mount of the last close a moment after the process has gone.
    wait_until(lambda: (node.tree / "run/ckpt.pt").stat().st_size > cut_size, PATIENCE)
    assert step_of(node.tree / "run/ckpt.pt") == 1
    node.sync()


def test_a_job_that_a_launcher_forked_ends_before_the_launcher(s3_node, tmp_path):
    path = save(s3_node.mount("--refresh=0") / "run/ckpt.pt", weights(1))
    s3_node.sync()
    half = tmp_path / "ckpt.pt"
    cut(save(half, weights(2)))
    command = [sys.executable, "-S", "-c", LAUNCHER, half, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as launcher:
        assert launcher.stdout.readline() == b"0\n"
        wait_until(lambda: path.stat().st_size > half.stat().st_size, PATIENCE)
        assert step_of(path) == 1
        assert launcher.poll() is None
    s3_node.sync()


@pytest.mark.parametrize("by", ["ckptfs", "another tool"])
def test_a_node_that_dies_in_a_replacement(store, nodes, reader, tmp_path, by):
    (node,) = nodes(1)
    old = contents(
        save_folder(node.tree / "run/last" if by == "ckptfs" else tmp_path / "old", weights(1))
    )
    for name in old if by != "ckptfs" else ():
        store.files.put(f"run/last/{name}", old[name])
    node.sync()
    store.inject(Withheld("last/model.safetensors"))
    new = contents(save_folder(node.tree / "run/last", weights(2)))

    def is_replaced():
        with contextlib.suppress(OSError):  # On HDFS the name is absent for a moment.
            return store.files.get("run/last/optimizer.pt") == new["optimizer.pt"]

    wait_until(is_replaced, PATIENCE)
    node.die()
    store.inject(None)
    assert contents(reader / "run/last") == old
    assert_view(reader / "run/latest", weights(1))

    node.mount()
    node.sync()
    assert contents(reader / "run/last") == new
    assert stored(store) == contents(node.local)


def test_a_fragment_is_not_listed_and_is_saved_over(store, nodes, reader):
    (gone,) = nodes(1)
    save_folder(gone.tree / "run/checkpoint-100", weights(100))
    gone.sync()
    store.inject(Withheld("200/model.safetensors"))
    save_folder(gone.tree / "run/checkpoint-200", weights(200))
    wait_until(lambda: "run/checkpoint-200/optimizer.pt" in stored_names(store.files), PATIENCE)
    gone.die()
    store.inject(None)

    (node,) = nodes(1)
    assert names(node.tree / "run") == {"checkpoint-100"}
    want = contents(save_folder(node.tree / "run/checkpoint-200", weights(201)))
    node.sync()
    assert contents(reader / "run/checkpoint-200") == want
    assert contents(gone.mount() / "run/checkpoint-200") == want
    gone.sync()
    assert contents(reader / "run/checkpoint-200") == want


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
