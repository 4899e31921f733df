"""What the daemon holds over time, and whether it stays flat."""

import os
import statistics
from dataclasses import dataclass, field
from pathlib import Path

from load.commands import ask
from support.mount import Mount

PERIODS = 10
# How far the last fifth of a soak may lie above its middle: a share of it, and an amount.
SLACK = {"MiB": (0.1, 4), "descriptors": (0.2, 16), "threads": (0.2, 16), "inodes": (0.2, 32)}


@dataclass
class Gauges:
    mount: Mount
    samples: list[dict[str, float]] = field(default_factory=list)

    def sample(self) -> None:
        process = Path(f"/proc/{self.mount.pid}")
        figures = {
            "MiB": int((process / "status").read_text().split("RssAnon:")[1].split()[0]) / 1024,
            "descriptors": len(os.listdir(process / "fd")),
            "threads": len(os.listdir(process / "task")),
            "inodes": ask("status", self.mount.path)["inodes"],
        }
        self.samples.append(figures)

    def medians(self, name: str) -> list[float]:
        size = max(1, len(self.samples) // PERIODS)
        values = [figures[name] for figures in self.samples][-size * PERIODS :]
        return [statistics.median(values[at : at + size]) for at in range(0, len(values), size)]

    def table(self) -> str:
        rows = (
            f"{name:12}" + "".join(f"{median:7.0f}" for median in self.medians(name))
            for name in SLACK
        )
        return "\n".join(["The median of each tenth of the time:", *rows])

    def growths(self) -> list[str]:
        found = []
        for name, (share, amount) in SLACK.items():
            medians = self.medians(name)
            middle, last = statistics.mean(medians[4:6]), statistics.mean(medians[-2:])
            if last > middle * (1 + share) + amount:
                found.append(f"{name} grew from {middle:.0f} to {last:.0f}")
        return found
