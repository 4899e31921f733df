"""Threads that each repeat one job."""

import collections
import random
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence

from load.world import PATIENCE

type Job = Callable[[random.Random], None]


class Crowd:
    def __init__(self, jobs: Mapping[str, Sequence[Job]], seed: int) -> None:
        self.over = threading.Event()
        self.failures: list[str] = []
        self.rounds = {(kind, n): 0 for kind in jobs for n in range(len(jobs[kind]))}
        self.threads = [
            threading.Thread(target=self.repeat, args=(jobs[kind][n], (kind, n), seed), daemon=True)
            for kind, n in self.rounds
        ]

    def repeat(self, job: Job, key: tuple[str, int], seed: int) -> None:
        rng = random.Random(f"{seed} {key}")
        try:
            while not self.over.is_set():
                job(rng)
                self.rounds[key] += 1
        except Exception:
            self.failures.append(traceback.format_exc(limit=-3))
            self.over.set()

    def run(self, seconds: float, each_second: Callable[[], None]) -> None:
        """Goes on for longer if a thread has not yet done its job twice. A failure ends it."""
        end = time.monotonic() + seconds
        for thread in self.threads:
            thread.start()
        try:
            while not self.over.wait(1):
                each_second()
                late = time.monotonic() - end
                if late > 2 * PATIENCE or (late > 0 and min(self.rounds.values()) >= 2):
                    break
        finally:
            self.over.set()
            end = time.monotonic() + PATIENCE
            for key, thread in zip(self.rounds, self.threads, strict=True):
                thread.join(max(0, end - time.monotonic()))
                if thread.is_alive():
                    self.failures.append(f"thread {key} hangs")

    def summary(self) -> str:
        totals: collections.Counter[str] = collections.Counter()
        for (kind, _), rounds in self.rounds.items():
            totals[kind] += rounds
        return ", ".join(f"{rounds} {kind}" for kind, rounds in totals.items())
