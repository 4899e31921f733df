"""Real trainers are killed ten times, and move between three nodes that have default options."""

import contextlib
import itertools
import multiprocessing
import random
import time

import pytest
import torch

from support import preempted_jobs
from support.hdfs import hdfs_server
from support.mount import mounted, run_ckptfs
from support.preempted_jobs import Pace, run_rank
from support.s3 import CREDENTIALS
from support.tensors import assert_same

KILLS = 10
# Between two saves, so that each has been left alone for long enough to be uploaded.
PAUSE = 3

processes = multiprocessing.get_context("spawn")


class Cluster:
    """A node's folders outlast its mounts."""

    def __init__(self, work, stack, url, options):
        self.work, self.stack, self.options = work, stack, [*options, f"--upload={url}"]
        self.mounts, self.numbers = {}, itertools.count()

    def scratch(self):
        path = self.work / f"scratch{next(self.numbers)}"
        path.mkdir()
        return path

    def mount(self, node):
        if node not in self.mounts:
            home = self.work / f"node{node}"
            (home / "local").mkdir(parents=True, exist_ok=True)
            env = {**CREDENTIALS, "XDG_STATE_HOME": str(home / "state")}
            starting = mounted(self.scratch(), [*self.options, home / "local"], env, home / "cache")
            self.mounts[node] = self.stack.enter_context(starting)
        return self.mounts[node]

    def end(self, node, how):
        """The daemon is killed with the job, is told to end, or outlives it."""
        if how != "job alone":
            daemon = self.mounts.pop(node).process
            daemon.kill() if how == "node" else daemon.terminate()
            daemon.wait(120)


@pytest.fixture(params=["s3", "hdfs"])
def cluster(request, tmp_path):
    with contextlib.ExitStack() as stack:
        if request.param == "s3":
            s3 = request.getfixturevalue("s3")
            yield Cluster(tmp_path, stack, s3.bucket().url(), [f"--s3-endpoint={s3.endpoint}"])
        else:
            yield Cluster(tmp_path, stack, request.getfixturevalue("hdfs").folder().url(), [])


@pytest.fixture(scope="session")
def hdfs(tmp_path_factory):
    with hdfs_server(tmp_path_factory.mktemp("hdfs")) as server:
        yield server


class Attempt:
    """The job, with a rank for each of `runs`."""

    def __init__(self, job, runs, scratch, pause):
        self.scratch, self.ranks, self.events = scratch, [], []
        for rank, run in enumerate(runs):
            events, sender = processes.Pipe(duplex=False)
            arguments = job, run, Pace(sender, pause), rank, len(runs), scratch
            self.ranks.append(processes.Process(target=run_rank, args=arguments, daemon=True))
            self.ranks[-1].start()
            self.events.append(events)
            sender.close()

    def await_save(self):
        """The step. Fails with EOFError if the job has crashed."""
        assert self.events[0].poll(120)
        return self.events[0].recv()

    def kill(self):
        assert all(rank.is_alive() for rank in self.ranks)
        for rank in self.ranks:
            rank.kill()
        for rank in self.ranks:
            rank.join()

    def finish(self):
        for rank in self.ranks:
            rank.join(240)
            assert rank.exitcode == 0
        return torch.load(self.scratch / "weights-0.pt")


@pytest.mark.parametrize(
    ("name", "ranks"), [("rolling_file", 1), ("hf_trainer", 1), ("lightning_last", 1), ("fsdp", 2)]
)
def test_the_job_ends_as_if_it_had_never_been_killed(cluster, name, ranks):
    job, chance = getattr(preempted_jobs, name), random.Random(name)
    plain = cluster.scratch()
    unbroken = Attempt(job, [plain / "run"] * ranks, plain, 0).finish()

    def start(nodes, pause):
        return Attempt(job, [cluster.mount(n) / "run" for n in nodes], cluster.scratch(), pause)

    nodes, resumed = [], []
    for _ in range(KILLS):
        nodes = chance.choice([n for n in itertools.permutations(range(3), ranks) if n != nodes])
        attempt = start(nodes, PAUSE)
        steps = [attempt.await_save() for _ in range(chance.randint(1, 4))]
        resumed.append(steps[0] - 1)
        time.sleep(chance.uniform(0, chance.choice([0.01, 0.1, PAUSE])))
        attempt.kill()
        how = chance.choice(["job alone", "node", "signal"])
        print(f"on {nodes}: saved {steps}, then ended: {how}")
        for node in nodes:
            cluster.end(node, how)

    nodes = [(node + 1) % 3 for node in nodes]
    attempt = start(nodes, 0)
    resumed.append(attempt.await_save() - 1)
    assert_same(attempt.finish(), unbroken)
    assert resumed[-1] >= KILLS // 2, resumed
    for node in nodes:
        done = run_ckptfs("sync", cluster.mount(node).path)
        assert done.returncode == 0, done.stderr

    # A node that the job has never been on finds the last save, and has nothing left to train.
    attempt = start(range(3, 3 + ranks), 0)
    with pytest.raises(EOFError):
        attempt.await_save()
    assert_same(attempt.finish(), unbroken)
