"""--upload and `ckptfs sync`: what goes, when, and in which order."""

import contextlib
import json
import os
import pty
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp

from support.faults import Canned, Only, Unavailable, WritesUnavailable
from support.mount import MEMORY_LIMIT, environment, program, run_ckptfs, wait_until
from support.runs import (
    MB,
    assert_absent,
    assert_logged,
    assert_view,
    cut,
    names,
    save,
    save_checkpoint,
    save_files,
    save_folder,
    weights,
    write,
)
from support.s3 import CREDENTIALS
from support.stores import assert_bytes, noise
from support.uploads import (
    PATIENCE,
    Node,
    Withheld,
    contents,
    leftovers,
    puts,
    stored,
    stored_names,
    unpacked,
)
from support.zero import rank_name, save_tag, zero_files


def test_a_run_is_uploaded_and_read_on_another_node(node):
    tree = node.mount()
    run = tree / "exp 1+é=%41"
    save_checkpoint(run, 1)
    write(save_checkpoint(run, 2) / "extra/deep/empty")
    write(run / "checkpoint-2/extra/large.dat", noise(1, 20 * MB))
    write(run / "params.yaml", "lr: 1")
    save_files(node.local / "direct", [5])
    write(node.local / "data/notes.txt", "in no run")
    write(node.local / run.name / ".env", "hidden")
    assert "2 files in the local folder stay there" in node.try_sync().stdout
    node.sync()
    want = contents(node.local)
    del want["data/notes.txt"], want[f"{run.name}/.env"]
    assert stored(node.store) == want
    assert (node.held(), leftovers(node.store)) == ([], [])
    assert node.uploads()["uploaded_bytes"] == sum(map(len, want.values()))
    other = node.store.mount(f"{node.store.files.url()}/")
    assert_view(other / run.name / "latest", weights(2))


def test_uploads_need_no_sync_and_do_not_repeat(s3_node):
    node = s3_node
    save_checkpoint(node.mount() / "run", 1)
    wait_until(lambda: stored(node.store) == contents(node.local) and not node.held(), PATIENCE)
    node.tree.stop()
    assert "pending" not in node.tree.log()
    node.store.proxy.reset()
    node.mount()
    node.sync()
    assert {each.request.method for each in node.store.proxy.traffic().exchanges} == {"GET"}


def test_a_folder_goes_as_a_tar(node):
    tree = node.mount("--upload-format=TAR")
    folder = save_checkpoint(tree / "run", 1)
    write(folder / ("lång" * 40) / "large.dat", noise(2, 20 * MB + 1))
    save_files(tree / "files", [3])
    node.sync()
    there = stored(node.store)
    assert set(there) == {"run/checkpoint-1.tar", "files/checkpoint-3.pth"}
    assert unpacked(there["run/checkpoint-1.tar"]) == contents(node.local / "run")
    listed = subprocess.run(["tar", "-t"], input=there["run/checkpoint-1.tar"], capture_output=True)
    assert listed.returncode == 0
    assert b"checkpoint-1/optimizer.pt\n" in listed.stdout
    shutil.rmtree(node.local / "run/checkpoint-1")
    other = node.store.mount(f"{node.store.files.url()}/")
    assert_view(other / "run/latest", weights(1))
    assert len(contents(other / "run/checkpoint-1")) == 4


def test_a_tar_is_not_replaced_by_one_with_fewer_files(s3_node):
    node = s3_node
    save_checkpoint(node.mount("--upload-format=tar") / "run", 1)
    node.sync()
    folder = node.local / "run/checkpoint-1"
    write(folder / "eval.json", "{}")
    node.sync()
    whole = unpacked(stored(node.store)["run/checkpoint-1.tar"])
    assert whole == contents(node.local / "run")
    (folder / "optimizer.pt").unlink()
    node.sync()
    write(folder / "eval.json", "[1]")
    node.sync()
    whole["checkpoint-1/eval.json"] = b"[1]"
    assert unpacked(stored(node.store)["run/checkpoint-1.tar"]) == whole
    save(folder / "model.safetensors", weights(2))
    assert "is incomplete" in node.try_sync().stderr
    assert unpacked(stored(node.store)["run/checkpoint-1.tar"]) == whole


def test_the_weights_and_then_the_markers_go_last(s3_node):
    node = s3_node
    run = node.local / "hf"
    write(save_checkpoint(run, 1) / "config.json", "{}")
    write(run / "latest", "checkpoint-1")
    os.utime(run / "latest", (1, 1))
    node.mount()
    node.sync()
    order = [name for name, _ in puts(node)]
    assert order[2:] == ["model.safetensors", "trainer_state.json", "latest"]

    node.store.proxy.reset()
    with pytest.warns(UserWarning):
        dcp.save(weights(1), checkpoint_id=node.tree / "dcp/step-1", no_dist=True)
    node.sync()
    assert [name for name, _ in puts(node)] == ["__0_0.distcp", ".metadata"]


def test_one_of_two_models_never_passes_for_the_checkpoint(s3_node):
    node = s3_node
    folder = node.local / "run/checkpoint-1"
    save(folder / "critic.pt", weights(1))
    save(folder / "generator.pt", weights(2, torch.float64))
    node.store.inject(Withheld("generator.pt"))
    node.mount()
    wait_until(lambda: stored_names(node.store.files), PATIENCE)
    reader = node.store.mount("--refresh=0", node.store.files.url())
    assert names(reader / "run") == set()
    node.store.inject(None)
    node.sync()
    assert names(reader / "run/checkpoint-1") == {"critic.pt", "generator.pt"}


@pytest.mark.parametrize("through_mount", [True, False])
def test_closed_parts_go_while_another_file_is_open(s3_node, through_mount):
    node = s3_node
    tree = node.mount("--timeout=3")
    run = (tree.path if through_mount else node.local) / "run"
    (run / "checkpoint-1").mkdir(parents=True)
    with (run / "checkpoint-1/extra.dat").open("wb", 0) as file, (run / "log").open("w") as log:
        file.write(b"half")
        save_checkpoint(run, 1)
        print("a log that stays open goes as it is", file=log, flush=True)
        done = node.try_sync()
        assert done.returncode == 1
        assert re.fullmatch(r"ckptfs: .*extra\.dat: is still open for writing.*\n", done.stderr)
        assert stored_names(node.store.files) == {"run/checkpoint-1/optimizer.pt", "run/log"}
        file.write(b" and the rest")
    node.sync()
    assert stored(node.store) == contents(node.local)


@pytest.mark.parametrize("form", ["files", "tar"])
def test_an_incomplete_checkpoint_is_reported_and_stays(s3_node, form):
    node = s3_node
    run = node.local / "run"
    save_checkpoint(run, 1)
    cut(save_checkpoint(run, 2) / "optimizer.pt")
    write(save_checkpoint(run, 3) / ".tmpAbCdEf")
    cut(save(run / "last.ckpt", weights(4)))
    node.mount(f"--upload-format={form}")
    done = node.try_sync("--json")
    assert done.returncode == 1
    pending = {each["path"]: each["state"] for each in json.loads(done.stdout)["pending"]}
    stuck = "run/checkpoint-2", "run/checkpoint-3", "run/last.ckpt"
    assert pending == dict.fromkeys(stuck, "incomplete")
    assert "optimizer.pt" in done.stderr
    assert ".tmpAbCdEf" in done.stderr
    assert run_ckptfs("sync", node.tree / "run/checkpoint-1").returncode == 0

    shutil.rmtree(node.tree / "run/checkpoint-2")
    (node.tree / "run/last.ckpt").unlink()
    (node.tree / "run/checkpoint-3/.tmpAbCdEf").unlink()
    node.sync()
    steps = {re.match(r"run/checkpoint-(\d)", name)[1] for name in stored(node.store)}
    assert steps == {"1", "3"}


def test_a_file_that_changes_during_its_upload_goes_again(node):
    tree = node.mount()
    node.store.proxy.shape(rate=2 * MB)
    path = write(tree / "run/checkpoint-1.pt", noise(1, 30 * MB))
    wait_until(lambda: node.uploads()["uploaded_bytes"] > 0, PATIENCE)
    with path.open("r+b") as file:
        file.write(b"a new start")
    node.store.proxy.shape()
    node.sync()
    assert_bytes(node.store.files.get("run/checkpoint-1.pt"), path.read_bytes())
    assert leftovers(node.store) == []


def test_its_own_upload_is_replaced_even_after_a_remount(node):
    for seed in 1, 2:
        tree = node.mount()
        save_folder(tree / "run/last", weights(seed))
        save(tree / "run/model.pt", weights(seed))
        node.sync()
        assert stored(node.store) == contents(node.local)
        tree.stop()


def test_what_someone_else_wrote_is_a_conflict(node):
    files = node.store.files
    run = node.local / "run"
    for step in 1, 2, 3:
        save_checkpoint(run, step)
    write(run / "latest", "checkpoint-2")
    theirs = bytearray((run / "checkpoint-2/optimizer.pt").read_bytes())
    theirs[-100] ^= 1
    files.put("run/checkpoint-2/optimizer.pt", bytes(theirs))
    files.put("run/checkpoint-3/optimizer.pt", (run / "checkpoint-3/optimizer.pt").read_bytes())
    tree = node.mount("--keep-local=1")
    done = node.try_sync()
    assert done.returncode == 1
    assert "checkpoint-2/optimizer.pt: conflict" in done.stderr
    assert node.states() == {"run/checkpoint-2": "conflict", "run/latest": "failed"}
    assert "conflict" in run_ckptfs("status", tree.path).stdout
    metrics = run_ckptfs("status", "--prometheus", tree.path).stdout
    assert re.search(r"^ckptfs_uploads_failing\S* 2$", metrics, re.M)
    assert_logged(tree, "conflict")
    there = {name: data for name, data in stored(node.store).items() if "checkpoint-2" in name}
    assert there == {"run/checkpoint-2/optimizer.pt": theirs}
    assert names(run) == {"checkpoint-2", "checkpoint-3", "latest"}

    files.delete("run/checkpoint-2/optimizer.pt")
    node.sync()
    assert files.get("run/latest") == b"checkpoint-2"
    with (tree / "run/latest").open("w") as pointer:
        files.put("run/latest", b"by hand")
        pointer.write("checkpoint-3")
    assert "run/latest: conflict" in node.try_sync().stderr
    assert files.get("run/latest") == b"by hand"


@pytest.mark.parametrize("size", [1000, 9 * MB])
def test_an_object_that_appears_during_the_upload_is_not_overwritten(node, size):
    node.store.inject(WritesUnavailable())
    write(node.local / "run/checkpoint-1.pt", noise(1, size))
    node.mount()
    proxy = getattr(node.store.proxy, "namenode", node.store.proxy)

    def has_begun():
        return any(each.request.method in ("PUT", "POST") for each in proxy.traffic(0).exchanges)

    wait_until(has_begun, PATIENCE)
    node.store.files.put("run/checkpoint-1.pt", b"theirs")
    node.store.inject(None)
    assert "conflict" in node.try_sync().stderr
    assert stored(node.store) == {"run/checkpoint-1.pt": b"theirs"}
    assert leftovers(node.store) == []


def test_a_node_replaces_only_what_it_was_showing(store, tmp_path):
    first, beside, later = (Node(store, tmp_path / name) for name in ("first", "beside", "later"))

    def save_as(node, step):
        save(node.tree / "run/last.ckpt", weights(step))
        write(node.tree / "run/latest", f"step {step}")

    first.mount()
    run = beside.mount() / "run"
    run.mkdir()
    with (run / "last.ckpt").open("wb") as file, (run / "latest").open("w") as pointer:
        save_as(first, 1)
        save_files(first.tree / "run", [1])
        first.sync()
        torch.save(weights(2), file)
        pointer.write("step 2")
    assert beside.try_sync().stderr.count("conflict") == 2
    later.mount()
    save_as(later, 3)
    save(later.tree / "run/checkpoint-1.pth", weights(3))
    later.sync()
    assert stored(store) == contents(later.local)


@pytest.mark.parametrize("form", ["files", "tar"])
@pytest.mark.parametrize("then", ["files", "tar"])
def test_files_added_to_a_stored_checkpoint_join_it(s3_node, tmp_path, form, then):
    node = s3_node
    want = contents(save_checkpoint(node.mount(f"--upload-format={form}") / "run", 1))
    node.sync()
    other = Node(node.store, tmp_path / "other")
    folder = other.mount(f"--upload-format={then}") / "run/checkpoint-1"
    write(folder / "eval.json", "{}")
    other.sync()
    save(folder / "quantized.safetensors", weights(2))
    other.sync()
    want |= contents(other.local / "run/checkpoint-1")
    assert len(want) == 5
    assert contents(node.store.mount(node.store.files.url()) / "run/checkpoint-1") == want


def test_a_renamed_checkpoint_goes_under_its_new_name_only(s3_node):
    node = s3_node
    run = node.mount() / "run"
    node.store.inject(Only(Unavailable(), "/run/"))
    save_checkpoint(run, 1).rename(run / "checkpoint-2")
    save(run / "new.pt", weights(1)).rename(run / "model.pt")
    save_folder(run / "tmp-checkpoint-3", weights(3)).rename(run / "checkpoint-3")
    (run / "last.pt").symlink_to("model.pt")
    (run / "best.pt").symlink_to(write(node.home / "outside.pt", noise(1, 100)))
    renamed = "checkpoint-2", "checkpoint-3", "model.pt", "last.pt"
    # A try that began under the old name has to fail first.
    wait_until(lambda: set(node.states()) == {f"run/{name}" for name in renamed}, 3 * PATIENCE)
    node.store.inject(None)
    node.sync()
    want = contents(node.local)
    del want["run/best.pt"]
    assert stored(node.store) == want


@contextlib.contextmanager
def other_filesystem():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.mark.parametrize(("form", "apart"), [("files", False), ("tar", True)])
def test_an_outage_throughout_saving_and_rotation_loses_nothing(node, form, apart):
    with other_filesystem() as elsewhere:
        node.state = elsewhere if apart else None
        options = f"--upload-format={form}", "--timeout=1", "--keep-local=1"
        node.store.inject(Unavailable())
        run = node.mount(*options) / "run"
        want = {}
        for step in 1, 2, 3:
            save_checkpoint(run, step)
            want |= contents(node.local / "run", node.local)
            if step > 1:
                shutil.rmtree(run / f"checkpoint-{step - 1}")
        assert names(node.local / "run") == {"checkpoint-3"}
        done = node.try_sync()
        assert (done.returncode, done.stderr.count("checkpoint-")) == (1, 3)
        assert node.tree.abort() == 1
        assert "unmounted with 3 uploads" in node.tree.log()
        assert all(path.is_relative_to(node.local) == apart for path in node.held())

        tree = node.mount(*options)
        wait_until(lambda: "retrying" in node.states().values(), PATIENCE)
        node.store.inject(None)
        wait_until(lambda: not node.states(), PATIENCE)
        there = stored(node.store)
        if form == "tar":
            tars = map(unpacked, there.values())
            there = {f"run/{name}": data for tar in tars for name, data in tar.items()}
        assert there == want
        assert node.held() == []
        assert {name for name in names(tree.path) if name[0] != "@"} == {"run"}
        tree.stop()
        assert names(node.local) == {"run"}


def test_it_mounts_while_nothing_listens(tmp_path, mount):
    url = "webhdfs://127.0.0.1:9/runs"
    (tmp_path / "local").mkdir()
    tree = mount("--writable", f"--upload={url}", "--timeout=1", tmp_path / "local", url)
    save_checkpoint(tree / "run", 1)
    done = run_ckptfs("sync", "--timeout=0.2", tree.path)
    assert done.returncode == 1
    assert "run/checkpoint-1" in done.stderr


def test_failures_of_single_requests_are_retried(node):
    tree = node.mount()
    write(save_checkpoint(tree / "run", 1) / "large.dat", noise(1, 30 * MB))
    node.store.inject(Unavailable(period=4))
    node.sync()
    assert stored(node.store) == contents(node.local)
    assert leftovers(node.store) == []


def test_a_refused_upload_is_aborted_and_reported(s3_node):
    node = s3_node
    write(node.mount() / "run/checkpoint-1.pt", noise(1, 20 * MB))
    refusal = Canned(200, "<Error><Code>InternalError</Code></Error>")
    node.store.inject(Only(Canned(403, "<Error><Code>AccessDenied</Code></Error>"), "uploads=$"))
    done = node.try_sync()
    assert done.returncode == 1
    assert "s3:PutObject" in done.stderr
    node.store.inject(Only(refusal, r"\?uploadId=", times=2))
    node.sync()
    assert stored(node.store) == contents(node.local)


def test_a_second_signal_aborts_the_upload_under_way(node):
    node.store.proxy.shape(rate=MB / 5)
    write(node.local / "run/checkpoint-1.pt", noise(1, 20 * MB))
    tree = node.mount()
    wait_until(lambda: leftovers(node.store), PATIENCE)
    assert tree.abort() == 1
    assert "unmounted with 1 upload to" in tree.log()
    proxy = getattr(node.store.proxy, "namenode", node.store.proxy)
    wait_until(lambda: "DELETE" in {each.request.method for each in proxy.traffic(0).exchanges})
    node.store.proxy.shape()
    node.mount()
    node.sync()
    assert (stored(node.store), leftovers(node.store)) == (contents(node.local), [])


def test_two_nodes_build_one_checkpoint_from_their_ranks(store, tmp_path):
    nodes = [Node(store, tmp_path / name) for name in ("one", "two")]
    for each in nodes:
        each.mount("--keep-local=1")
    reader = store.mount("--refresh=0", f"{store.files.url()}/")
    floats = {step: {k: v for k, v in weights(step).items() if v.dim()} for step in (1, 2)}
    for step, order in (1, nodes), (2, nodes[::-1]):
        files = zero_files(floats[step], ranks=4, stage=3)
        assert rank_name(3) in files
        for each in order:
            latest = reader / "run/@latest"
            if step == 1:
                assert_absent(latest)
            else:
                assert os.readlink(latest) == "global_step1"
            ranks = "[01]" if each is nodes[0] else "[23]"
            own = {k: v for k, v in files.items() if re.search(f"pp_rank_{ranks}_", k)}
            save_tag(each.tree / f"run/global_step{step}", own)
            each.sync()
        assert os.readlink(latest) == f"global_step{step}"
        assert_view((reader / "run/fp32/latest").resolve(), floats[step])
    for each in nodes:
        assert names(each.local / "run") == {"global_step2"}
        assert_view(each.tree / "run/@fp32/global_step1", floats[1])


def test_sync_draws_a_bar_only_on_a_terminal(s3_node):
    node = s3_node
    node.store.proxy.shape(rate=4 * MB)
    write(node.mount() / "run/checkpoint-1.pt", noise(1, 20 * MB))
    master, terminal = pty.openpty()
    command, env = [program(), "sync", node.tree.path], environment({"TERM": "xterm"})
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=env) as process:
        os.close(terminal)
        node.sync()
        shown = b""
        with contextlib.suppress(OSError), open(master, "rb", 0) as screen:
            while piece := screen.read(4096):
                shown += piece
    assert process.returncode == 0
    assert b"%" in shown
    assert b"everything is in s3://" in shown


def test_an_upload_stays_within_the_memory_limit(s3, bucket, tmp_path, mount):
    local = tmp_path / "local"
    folder = save_checkpoint(local / "run", 1)
    for number in range(20):
        os.truncate(write(folder / f"{number}.dat"), 17 * MB)
    options = f"--s3-endpoint={s3.endpoint}", "--writable", f"--upload={bucket.url()}"
    tree = mount(*options, local, bucket.url(), env=CREDENTIALS)
    assert run_ckptfs("sync", tree.path).returncode == 0
    assert len(stored_names(bucket)) == 23
    assert tree.peak_memory() < MEMORY_LIMIT / 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-oro", "--upload=s3://b"], "ro contradicts --upload"),
        (["--writable", "--keep-local=2"], "--keep-local has no meaning alone"),
        (["--writable", "--upload-format=tar"], "add --upload=SOURCE"),
        (["--writable", "--upload=s3://b", "--upload-format=zip"], "use files or tar"),
        (["--writable", "--upload=s3://b", "--keep-local=-1"], "whole number"),
        (["--writable", "--upload=SOURCE"], "name a source on S3 or HDFS"),
    ],
)
def test_options_that_do_not_go_together(source, tmp_path, options, words):
    (tmp_path / "mnt").mkdir()
    options = [each.replace("=SOURCE", f"={source}") for each in options]
    folders = f"--state-dir={tmp_path / 'state'}", f"--cache-dir={tmp_path / 'cache'}"
    done = run_ckptfs(*options, *folders, source, tmp_path / "mnt")
    assert done.returncode == 2
    assert words in done.stderr
    assert done.stderr.count("\n") == 1


def test_sync_fails_on_a_mount_that_uploads_nothing(mount, source):
    done = run_ckptfs("sync", mount("--writable", source).path)
    assert done.returncode == 2
    assert "--upload=SOURCE" in done.stderr


def test_sources_under_one_name(mount_s3, bucket, source):
    options = "--writable", f"--upload={bucket.url('deep/er')}", "--keep-local=0"
    tree = mount_s3(*options, f"a/b={source}", f"a/b={bucket.url('deep/er')}")
    save_files(tree / "a/b/run", [1])
    assert run_ckptfs("sync", tree / "a").returncode == 0
    assert stored_names(bucket) == {"deep/er/run/checkpoint-1.pth"}
    assert names(source / "run") == set()
    assert_view(tree / "a/b/run/@fp32/latest", weights(1))


def test_a_trainers_first_checkpoint_is_not_latest_before_its_marker(s3_node):
    node = s3_node
    folder = save_checkpoint(node.local / "run", 1)
    for name in "training_args.bin", "rng_state.pth":
        save(folder / name, {})
    marker = (folder / "trainer_state.json").rename(node.home / "marker")
    reader = node.store.mount("--refresh=0", node.store.files.url())
    node.mount()
    done = node.try_sync()
    assert (done.returncode, "lacks trainer_state.json" in done.stdout) == (0, True)
    assert [each["path"] for each in node.uploads()["unfinished"]] == ["run/checkpoint-1"]
    assert len(stored_names(node.store.files)) == 4
    assert names(reader / "run") == set()
    assert_absent(reader / "run/@latest")
    marker.rename(folder / "trainer_state.json")
    node.sync()
    assert_view(reader / "run/@latest", weights(1))


def test_a_file_that_came_after_the_last_look_survives_the_removal(s3_node):
    node = s3_node
    node.store.inject(Only(Unavailable(), "/run/"))
    folder = save_folder(node.mount() / "run/checkpoint-1", weights(1))
    assert set(node.states()) == {"run/checkpoint-1"}
    write(folder / "trainer_state.json", "{}")
    want = contents(node.local)
    shutil.rmtree(folder)
    node.store.inject(None)
    node.sync()
    assert stored(node.store) == want
