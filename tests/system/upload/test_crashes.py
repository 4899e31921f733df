"""The daemon is killed while it saves, uploads and frees, and nothing is lost."""

import collections
import contextlib
import json
import os
import random
import time

import pytest

from support.mount import program, unmount, wait_until
from support.runs import MB, assert_view, names, save_checkpoint, weights, write
from support.stores import noise, running
from support.uploads import contents, leftovers, puts, stored, unpacked

KILLS = 100
KILLS_PER_RUN = 10


class Job:
    """Saves as HF Trainer does, and goes back to a save that was cut short."""

    def __init__(self, node, name, form):
        self.node, self.name, self.form = node, name, form
        self.saved = {}
        self.checked = set()

    def files(self, step):
        folder = save_checkpoint(self.node.home / "scratch", step)
        files = {"training_args.bin": (folder / "optimizer.pt").read_bytes(), **contents(folder)}
        files["rng_state.pth"] = files["training_args.bin"]
        # Now and then one that is large enough to go in parts.
        files["cache.dat"] = noise(step, 1000) * (9000 if step % 6 == 2 else 1)
        files["trainer_state.json"] = files.pop("trainer_state.json")
        return files

    def save(self, stop_after=None):
        """Kills the daemon after that many writes, with a file still open."""
        step = len(self.saved) + 1
        files, writes = self.files(step), 0
        folder = self.node.tree / f"{self.name}/checkpoint-{step}"
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            with (folder / name).open("wb", 0) as file:
                for half in data[: len(data) // 2], data[len(data) // 2 :]:
                    if writes == stop_after:
                        kill(self.node)
                    file.write(half)
                    writes += 1
        self.saved[folder.name] = files

    def check_remote(self, checkpoint):
        """Once for each, as the end of the run checks them all again."""
        if checkpoint not in self.checked:
            assert self.remote(checkpoint) == self.saved[checkpoint]
        self.checked.add(checkpoint)

    def remote(self, checkpoint):
        get, path = self.node.store.files.get, f"{self.name}/{checkpoint}"
        if self.form == "tar":
            members = unpacked(get(f"{path}.tar"))
            return {name.split("/", 1)[1]: data for name, data in members.items()}
        return {name: get(f"{path}/{name}") for name in self.saved[checkpoint]}


def kill(node):
    node.tree.process.kill()
    node.tree.process.wait()


def kill_when(node, has_come, delay):
    """While `sync` runs. If that ends first, the kill comes then."""
    with running([[program(), "sync", node.tree.path]]) as (sync,):
        while not has_come() and sync.poll() is None:
            time.sleep(0.002)
        time.sleep(delay)
        kill(node)
        sync.wait()


def crash(job, phase, chance):
    node = job.node
    if phase == "saving":
        with pytest.raises(OSError):
            job.save(stop_after=chance.randrange(12))
        return
    job.save()
    if phase == "uploading":
        # Each step of an upload is a line of the journal.
        journal = node.state_dir / "upload/journal"
        goal = journal.read_bytes().count(b"\n") + chance.randint(1, 4 if job.form == "tar" else 18)
        kill_when(node, lambda: journal.read_bytes().count(b"\n") >= goal, chance.random() / 200)
    else:
        uploaded = f"{job.name}/checkpoint-{len(job.saved)}: uploaded"
        kill_when(node, lambda: uploaded in node.tree.log(), chance.random() ** 2 / 50)


def test_a_hundred_kills(node):
    chance = random.Random(8)
    reader = node.store.mount("--refresh=0", f"{node.store.files.url()}/")
    found = collections.Counter()
    for number in range(KILLS):
        if number % KILLS_PER_RUN == 0:
            job = Job(node, f"run{number}", "files" if number < 0.7 * KILLS else "tar")
        options = f"--upload-format={job.form}", "--keep-local=1"
        node.mount(*options)
        crash(job, chance.choice(["saving", "uploading", "uploading", "freeing"]), chance)
        unmount(node.tree.path)

        for checkpoint, files in job.saved.items():
            local = node.local / job.name / checkpoint
            if local.exists():
                assert contents(local) == files
            else:
                job.check_remote(checkpoint)
                found["freed"] += 1
        found["pending"] += bool(node.held())
        with contextlib.suppress(FileNotFoundError):
            job.check_remote(os.readlink(reader / job.name / "@latest"))
            found["latest"] += 1

        if (number + 1) % KILLS_PER_RUN == 0:
            node.mount(*options)
            job.save()
            node.sync()
            assert {name: job.remote(name) for name in job.saved} == job.saved
            assert names(node.local / job.name) == {f"checkpoint-{len(job.saved)}"}
            assert (node.held(), leftovers(node.store)) == ([], [])
            assert node.tree.stop() == 0
    assert all(found[each] for each in ("freed", "pending", "latest")), found


def test_a_killed_upload_is_cleared_away_even_if_its_file_is_gone(node):
    node.store.proxy.shape(rate=MB / 5)
    path = write(node.local / "run/checkpoint-1.pt", noise(1, 20 * MB))
    node.mount()
    kill_when(node, lambda: leftovers(node.store), 0)
    assert leftovers(node.store)
    path.write_bytes(b"")
    path.unlink()
    node.store.proxy.shape()
    node.mount()
    node.sync()
    wait_until(lambda: not leftovers(node.store), 60)
    assert stored(node.store) == {}


def test_a_damaged_journal_costs_only_a_comparison(s3_node):
    node = s3_node
    save_checkpoint(node.mount() / "run", 1)
    node.sync()
    node.tree.stop()
    journal = node.state_dir / "upload/journal"
    header = journal.read_bytes().splitlines(keepends=True)[0]
    journal.write_bytes(header + b"\0\0\xff\n" + b'{"path": "run/checkp')
    node.store.proxy.reset()
    tree = node.mount("--keep-local=0")
    node.sync()
    assert "dropped 1 damaged line" in tree.log()
    assert puts(node) == []
    assert names(node.local / "run") == set()
    assert_view(tree / "run/@latest", weights(1))
    tree.stop()

    journal.write_text(json.dumps({**json.loads(header), "version": 3}) + "\n")
    with pytest.raises(RuntimeError, match="journal of version 3; mount with the newer"):
        node.mount()
